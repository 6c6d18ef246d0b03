"""A ceremony under way, saved after every step so that it can go on after Ctrl-C or a crash."""

import uuid
from contextlib import AbstractContextManager
from typing import Annotated, Any, Literal, Self

import msgspec

from agentkey.home import Grant, Home
from agentkey.seal import SealedKey
from mandate.approvals import AGENT_SCHEMA, FEE_SCHEMA, Signed
from mandate.errors import MandateError
from mandate.ethereum import Address
from mandate.terms import Network, Terms, mandate_schema
from mandate.typed_data import Schema, TypedData

CEREMONY = "ceremony.json"
REVOCATION = "revocation.json"  # Its own file, so that a half-done rotation cannot delay it.
Kind = Literal["new", "amend", "rotate", "revoke"]
StepName = Literal["mandate", "approval", "fee", "revocation", "fee-withdrawal"]
_APPROVAL_SCHEMAS = {
    "approval": AGENT_SCHEMA,
    "fee": FEE_SCHEMA,
    "revocation": AGENT_SCHEMA,
    "fee-withdrawal": FEE_SCHEMA,
}


class Step(msgspec.Struct, rename="camel"):
    name: StepName
    request_id: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{32}\Z")]
    typed_data: dict[str, Any]
    signature: str | None = None

    @classmethod
    def of(cls, name: StepName, data: TypedData) -> Self:
        return cls(name, uuid.uuid4().hex, data.to_json())

    def data(self) -> TypedData:
        return TypedData.parse(self._schema(), self.typed_data)

    def signed(self) -> Signed:
        document = {"typedData": self.typed_data, "signature": self.signature}
        return Signed.parse(self._schema(), document)

    def take(self, signed: Signed) -> None:
        """A browser wallet signs for its own chain, so the data is replaced too."""
        self.typed_data, self.signature = signed.data.to_json(), signed.signature.hex()

    def _schema(self) -> Schema:
        return _APPROVAL_SCHEMAS.get(self.name) or mandate_schema(self.typed_data)


class Ceremony(msgspec.Struct, kw_only=True, rename="camel"):
    format: Literal["agent-mandate-ceremony/1"] = "agent-mandate-ceremony/1"
    kind: Kind
    owner: Address
    network: Network
    steps: list[Step]
    offline: bool = False
    key: SealedKey | None = None  # Sealed and saved before any request is shown.
    venue_url: str | None = None  # For a revocation, which may have no home to keep it.
    agent_name: str | None = None  # The agent being revoked.
    agent_address: str | None = None
    shares_markets: bool = False  # The owner gave the password to share the mandate's markets.
    notes: list[str] = []  # For the card: what the owner had in those markets at the draft.

    def save(self, home: Home) -> None:
        home.save(REVOCATION if self.kind == "revoke" else CEREMONY, self)

    def unsigned(self) -> list[Step]:
        return [step for step in self.steps if step.signature is None]

    def has_approvals(self) -> bool:
        """Whether anything in it is for the venue."""
        return any(step.name != "mandate" for step in self.steps)

    def signed(self, name: StepName) -> Signed | None:
        found = (step for step in self.steps if step.name == name and step.signature)
        return next((step.signed() for step in found), None)

    def terms(self) -> Terms:
        return Terms.from_message(self.steps[0].data().message)


def load(home: Home, file: str) -> Ceremony | None:
    return home.load(file, Ceremony)


def exclusive(home: Home, file: str) -> AbstractContextManager[None]:
    message = "another command is leading a ceremony in this home"
    busy = MandateError("home-busy", message, "finish or stop that one first")
    return home.lock(file.removesuffix(".json"), busy, 5)


def kind_of(home: Home, grant: Grant) -> Kind:
    """The ceremony that made a signed mandate, as far as this home can tell."""
    if home.is_current(grant) or not home.newest_nonce():
        return "new"
    return "amend" if home.is_current_agent(grant.mandate.terms.agent) else "rotate"
