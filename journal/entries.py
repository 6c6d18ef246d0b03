"""The journal's entries, format 1, and the hashes that chain and anchor them."""

import hashlib
from decimal import Decimal
from typing import Annotated, Any, Literal

import msgspec

from account.shapes import Answer
from mandate.actions import BACKSTOP_CLOID_PREFIX, CLOID_PREFIX, Action, orders_of
from mandate.errors import MandateError
from mandate.old_rules import with_defaults
from mandate.refusal import Refused, Rule
from mandate.senders import BACKSTOP
from mandate.situation import NO_USAGE as NO_USAGE
from mandate.situation import Situation, Usage
from mandate.verdict import Approved

FORMAT = "agent-mandate-journal/1"
GENESIS = bytes(32)
Row = tuple[int, bytes, bytes]  # An entry as it is stored: its number, its hash and its bytes.


class _Entry(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind"):
    at_ms: int  # By the venue's clock.


class BeginEntry(_Entry, frozen=True, kw_only=True, tag="begin"):
    format: str
    ledger_id: str


class MandateEntry(_Entry, frozen=True, kw_only=True, tag="mandate"):
    nonce: int
    document: dict[str, Any]  # An exported file, without the key.


class EventEntry(_Entry, frozen=True, kw_only=True, tag="event"):
    event: str
    detail: str | None = None


class RequestEntry(_Entry, frozen=True, kw_only=True, tag="request"):
    """A request that was judged, with all that the verdict read."""

    client: str
    account: str  # The account whose daily totals it counts towards, in lower case.
    key: str | None  # The idempotency key, which identifies a repeat of this request.
    request: msgspec.Raw  # As the client asked, less its signature.
    action: Action  # As approved and sent, or as refused. Every order has its cloid.
    vault_address: str | None
    mandate: int
    limits: msgspec.Raw  # For people; a replay derives them from the mandate and the situation.
    situation: Situation
    approved: Approved | None  # Holds the action sent.
    refused: Refused | None
    nonce: int | None
    expires_after_ms: int | None
    rules: int = 1  # The version that judged it.
    original: Action | None = None  # As it came to the verdict, if that approved another action.

    @property
    def obstacle(self) -> Rule | None:
        """The rule that kept the request, or some of its cancels, from the venue."""
        if self.refused:
            return self.refused.rule
        return Rule.NOT_OWN_EXIT if self.situation.foreign_orders else None

    def usage(self, indexes: list[int] | None = None) -> Usage:
        """What its openings count for, or only those at `indexes`."""
        values = self.approved.openings_usd if self.approved else ()
        chosen = values if indexes is None else [values[index] for index in indexes]
        openings = [value for value in chosen if value is not None]
        return Usage(len(openings), sum(openings, Decimal(0)))


class UnjudgedEntry(_Entry, frozen=True, kw_only=True, tag="unjudged"):
    """A known client's request that was turned away before the verdict."""

    client: str
    request: str  # Cut short if long.
    code: str
    message: str


Outcome = Literal["answered", "not-sent", "unknown", "settled"]


class AnswerEntry(_Entry, frozen=True, kw_only=True, tag="answer"):
    client: str
    request_seq: int
    outcome: Outcome
    answer: Answer  # The venue's own if `answered`; else ours, in its shape.
    given_back: Usage


class Heading(msgspec.Struct):
    """As much of an entry as filtering needs."""

    kind: str
    at_ms: int
    client: str | None = None
    mandate: int | None = None
    nonce: int | None = None
    refused: msgspec.Raw = msgspec.Raw(b"null")


Entry = BeginEntry | MandateEntry | EventEntry | RequestEntry | UnjudgedEntry | AnswerEntry
encode_entry = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Entry).decode
read_heading = msgspec.json.Decoder(Heading).decode


class _OldRequest(msgspec.Struct):
    action: Action
    situation: dict[str, Any]
    rules: Annotated[int, msgspec.Meta(lt=4)] = 1


def decode_entry(body: bytes) -> Entry:
    """A request that was judged by earlier rules gets what they assumed for the fields it lacks."""
    try:
        entry: Entry = _decode(body)
    except msgspec.ValidationError:
        old = msgspec.json.decode(body, type=_OldRequest)
        cloids = [order.cloid for order in orders_of(old.action) if order.cloid]
        # The other fields keep their bytes, since a cloid is derived from those of `request`.
        fields = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
        entry = _decode(encode_entry(fields | {"situation": with_defaults(old.situation, cloids)}))
    return entry


def heading_of(row: Row) -> Heading:
    try:
        return read_heading(row[2])
    except (msgspec.DecodeError, ValueError):
        raise broken_chain(row[0], "is not an entry") from None


def entry_of(row: Row) -> Entry:
    try:
        return decode_entry(row[2])
    except (msgspec.DecodeError, ValueError):
        raise broken_chain(row[0], "is not an entry") from None


def broken_chain(seq: int, fault: str) -> MandateError:
    hint = "trust nothing from there on; `mandate audit` compares with the venue's own history"
    return MandateError("broken-chain", f"journal entry {seq} {fault}", hint)


def link(previous: bytes, body: bytes) -> bytes:
    return hashlib.sha256(previous + body).digest()


def anchor_cloid(head: bytes, request: bytes, client: str, index: int) -> str:
    """A cloid derived from the journal's latest hash. The venue keeps it, so edits show."""
    parts = head + hashlib.sha256(request).digest() + index.to_bytes(4) + client.encode()
    prefix = BACKSTOP_CLOID_PREFIX if client == BACKSTOP else CLOID_PREFIX
    return (prefix + hashlib.sha256(parts).hexdigest())[:34]


class CarriedUsage(msgspec.Struct):
    """The detail of a `usage-carried` event: openings that another home's guardian had placed."""

    account: str
    day: int
    client: str
    usage: Usage


def plus(usage: Usage, more: Usage, sign: int = 1) -> Usage:
    return Usage(usage.orders + sign * more.orders, usage.notional_usd + sign * more.notional_usd)
