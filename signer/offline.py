"""The wallet's side, for an air-gapped computer: it signs our three messages and no other."""

import re
import secrets
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

import cbor2

from mandate import card
from mandate.approvals import AGENT_SCHEMA, FEE_SCHEMA, split_agent_name
from mandate.errors import MandateError, printable
from mandate.ethereum import ZERO_ADDRESS, Address, SecretKey, Signature, address_from_bytes
from mandate.loose import MAX_FEE_PERCENT
from mandate.strict_json import load_json
from mandate.terms import MANDATE_SCHEMAS, Network, Terms, mandate_schema, spell_time
from mandate.typed_data import TypedData
from signer import cbor, keypath, kinds
from signer.request import TYPED_DATA, UUID_TAG
from signer.ur import UR

MAX_REQUEST_BYTES = 16 * 1024
_APPROVALS = {schema.primary_type: schema for schema in (AGENT_SCHEMA, FEE_SCHEMA)}
_MAX_NAME = 64
_YEAR_10000_MS = 253_402_300_800_000
_HINT = "give a request that `mandate` wrote: its .gif, .ur or .json file"


@dataclass(frozen=True, slots=True)
class OfflineRequest:
    data: TypedData
    request_id: bytes | None
    address: Address | None


def read_request(item: kinds.Item) -> OfflineRequest:
    if isinstance(item, bytes):
        return OfflineRequest(_read_data(item), None, None)
    fields = kinds.fields_of(item, (kinds.REQUEST,), _HINT)
    if fields.get(3) != TYPED_DATA:
        raise _not_ours("the request is for a transaction or a plain message")
    request_id, address = cbor.optional(fields, 1, bytes), cbor.optional(fields, 6, bytes)
    if (request_id and len(request_id) != 16) or (address and len(address) != 20):
        raise cbor.damaged()
    data = _read_data(cbor.convert(fields.get(2), bytes))
    return OfflineRequest(data, request_id, address_from_bytes(address) if address else None)


def _read_data(text: bytes) -> TypedData:
    document = load_json(text, "the request", MAX_REQUEST_BYTES)
    kind = str(document.get("primaryType")) if isinstance(document, dict) else ""
    if not isinstance(document, dict) or (kind != "Mandate" and kind not in _APPROVALS):
        raise _not_ours("the request is not a mandate, an agent's approval or a fee's approval")
    try:
        data = TypedData.parse(_APPROVALS.get(kind) or mandate_schema(document), document)
        if _is_bounded(data) if kind in _APPROVALS else Terms.from_message(data.message):
            return data
    except MandateError:
        pass  # Its message quotes the source.
    raise _not_ours(f"the request is a {kind} that this version of `mandate` would not write")


def _is_bounded(approval: TypedData) -> bool:
    """Our approvals name a known network, and give an agent a term and a builder a low rate."""
    message = approval.message
    if message["hyperliquidChain"] not in [network.chain for network in Network]:
        return False
    if approval.schema == FEE_SCHEMA:
        rate = re.fullmatch(r"(0(?:\.[0-9]{1,3})?)%", message["maxFeeRate"])
        return rate is not None and Decimal(rate[1]) <= MAX_FEE_PERCENT
    name, valid_until = split_agent_name(message["agentName"])
    has_term = valid_until is not None and valid_until < _YEAR_10000_MS
    return len(name) <= _MAX_NAME and (has_term or message["agentAddress"] == ZERO_ADDRESS)


def _not_ours(message: str) -> MandateError:
    return MandateError("not-signable", message, f"nothing was signed; {_HINT}")


def describe(request: OfflineRequest) -> str:
    data = request.data
    if data.schema in MANDATE_SCHEMAS.values():
        return "A mandate with these terms:\n\n" + card.card(Terms.from_message(data.message))
    rows = (f"  {name:<17} {printable(str(value))}" for name, value in data.message.items())
    headline, *rest = map(card.wrap, _explain(data))
    return "\n\n".join([headline, "\n".join(rows), *rest])


def _explain(approval: TypedData) -> list[str]:
    message = approval.message
    where = f"on Hyperliquid {message['hyperliquidChain']}"
    if approval.schema == FEE_SCHEMA:
        if not Decimal(message["maxFeeRate"][:-1]):
            return [f"Withdraws this builder's approval to charge you fees {where}:"]
        return [
            f"Lets this builder charge up to {message['maxFeeRate']} of each order {where}:",
            "The approval has no end date. It outlives the mandate until you withdraw it.",
        ]
    name, valid_until = split_agent_name(message["agentName"])
    agent = f"the agent named '{printable(name)}'" if name else "the unnamed agent"
    if message["agentAddress"] == ZERO_ADDRESS or valid_until is None:
        return [f"Revokes {agent} {where}:"]
    return [
        f"Lets this key trade for you {where} until {spell_time(valid_until)}, as {agent}."
        " It replaces any key of that name:",
        "Check that agentAddress is the agent of the mandate you signed. " + card.STOLEN_KEY,
    ]


class SoftwareWallet:
    def __init__(self, secret: bytes) -> None:
        self._key = SecretKey(secret)
        self.address = self._key.address

    def __repr__(self) -> str:
        return f"SoftwareWallet({self.address})"

    @classmethod
    def random(cls) -> Self:
        return cls(secrets.token_bytes(32))

    def sync_ur(self) -> UR:
        origin = keypath.encode(keypath.STANDARD_PATH, int(self.address[2:10], 16))
        point = self._key.point
        fields = {3: bytes([2 + point[-1] % 2]) + point[:32], 6: origin}  # The compressed form.
        return UR(kinds.ONE_KEY[0], cbor2.dumps(fields))

    def sign(self, request: OfflineRequest) -> Signature:
        # Read again, so that a request built some other way meets the same refusals.
        data = _read_data(request.data.to_bytes())
        for wanted in (request.address, data.message.get("owner")):
            if wanted not in (None, self.address):
                raise MandateError(
                    "wrong-signer",
                    f"the request is for {wanted}, but this wallet is {self.address}",
                    "use the owner's keystore file",
                )
        return self._key.sign(data.digest())

    def answer(self, request: OfflineRequest) -> UR:
        named = {1: cbor2.CBORTag(UUID_TAG, request.request_id)} if request.request_id else {}
        return UR(kinds.ANSWER, cbor2.dumps({**named, 2: self.sign(request).to_bytes()}))
