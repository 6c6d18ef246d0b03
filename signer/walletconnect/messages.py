"""The parts of the relay's and the wallet's messages that we read. Other fields are ignored."""

from typing import Annotated, Any, TypeVar

import msgspec

from mandate.errors import MandateError, printable

T = TypeVar("T")
RUN_AGAIN = "try again, or reach the wallet another way with --via; what was signed is saved"
_Account = Annotated[str, msgspec.Meta(pattern=r"^eip155:[1-9][0-9]{0,14}:0x[0-9a-fA-F]{40}\Z")]


class Fault(msgspec.Struct):
    """Reown's own wallet library can send an error that has neither field."""

    code: int | None = None
    message: str = ""

    @property
    def reason(self) -> str:
        return printable(self.message, 120) or "it gave no reason"


class Rpc(msgspec.Struct):
    """A JSON-RPC call, which has a method, or the reply to one."""

    id: int | str
    method: str | None = None
    params: Any = None
    result: Any = None
    error: Fault | None = None


class Letter(msgspec.Struct):
    topic: str
    message: str


class Delivery(msgspec.Struct):
    data: Letter


class Approval(msgspec.Struct, rename="camel"):
    responder_public_key: str


class Ethereum(msgspec.Struct):
    accounts: list[_Account] = []
    methods: list[str] = []


class Namespaces(msgspec.Struct):
    eip155: Ethereum = msgspec.field(default_factory=Ethereum)


class Grant(msgspec.Struct):
    """What a wallet allows, when it settles the session or updates it."""

    namespaces: Namespaces


class Event(msgspec.Struct):
    name: str
    data: Any = None


class Notice(msgspec.Struct):
    event: Event


def decode(text: str | bytes) -> Rpc:
    try:
        return msgspec.json.decode(text, type=Rpc)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise malformed("that is not JSON-RPC") from None


def convert(value: object, shape: type[T]) -> T:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError:
        raise malformed("with a missing or malformed field") from None


def malformed(what: str) -> MandateError:
    message = f"the WalletConnect relay delivered a message {what}"
    return MandateError("bad-relay-message", message, RUN_AGAIN)
