"""The parts of the relay's and the wallet's messages that we read. Other fields are ignored."""

from typing import Annotated, Any, TypeVar

import msgspec

from mandate.errors import MandateError, printable
from mandate.ethereum import Address, parse_address

T = TypeVar("T")
RUN_AGAIN = "try again, or reach the wallet another way with --via; what was signed is saved"
_Account = Annotated[str, msgspec.Meta(pattern=r"^eip155:[0-9]{1,15}:0x[0-9a-fA-F]{40}\Z")]
_NO_CHAIN = "eip155:0"  # An account can be listed for it, but nothing can be signed on it.


class Fault(msgspec.Struct):
    """Reown's own wallet library can send an error that has neither field."""

    code: int | None = None
    message: str = ""

    @property
    def reason(self) -> str:
        return printable(self.message, 120).rstrip(". ") or "it gave no reason"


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
    chains: list[str] | None = None


class Grant(msgspec.Struct):
    """What a wallet allows, when it settles the session or updates it."""

    namespaces: dict[str, Any]

    def accounts_for(self, method: str) -> list[tuple[int, Address]]:
        """By chain. A wallet may grant chains together as `eip155`, or each as `eip155:1`."""
        accounts, chains = [], set()
        for key, value in self.namespaces.items():
            if key.partition(":")[0] == "eip155":
                part = convert(value, Ethereum)
                accounts += (held := [account.rpartition(":") for account in part.accounts])
                if method in part.methods:
                    chains |= {key, *(part.chains or ()), *(chain for chain, _, _ in held)}
        return [
            (int(chain.removeprefix("eip155:")), parse_address(address.lower()))
            for chain, _, address in accounts
            if chain in chains - {_NO_CHAIN}
        ]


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
