"""What an HTTP handler passes to the signing pipeline, and what it gets back."""

from collections.abc import Awaitable, Callable

import msgspec

from account.shapes import Answer
from journal.records import Record
from mandate.actions import Action
from mandate.errors import MandateError

NEVER_ARRIVED = "not-placed: the venue shows no trace of this, and it has expired"
UNKNOWN_EXIT = Answer(
    "err",
    "outcome-unknown: the venue's answer was lost and this may have been done."
    " It opens nothing, so read the account and send a new request if one is still needed.",
)


class Request(msgspec.Struct, frozen=True, kw_only=True):
    client: str
    asked: bytes  # What the client sent, as JSON for the journal.
    build: Callable[[], Action]  # Called in the same step as the verdict, so both see one mark.
    vault_address: str | None
    idempotency_key: str | None = None  # A second request with this key gets the first's answer.
    nonce: int | None = None
    expires_ms: int | None = None
    is_optional: bool = False  # Though it is an exit, it must leave the reserve for exits alone.
    on_written: Callable[[], None] = lambda: None  # Called when it has left for the venue.


def refusal(error: MandateError) -> Answer:
    return Answer("err", f"{error.code}: {error.message}" + (error.hint and f"; {error.hint}"))


Submit = Callable[[Request], Awaitable[Record]]
