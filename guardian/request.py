"""What an HTTP handler passes to the signing pipeline, and what it gets back."""

from collections.abc import Awaitable, Callable

import msgspec

from account.shapes import Answer, itemise
from journal.entries import AnswerEntry, RequestEntry
from mandate.actions import Action, Cancel, CancelByCloid, targets_of
from mandate.errors import MandateError
from mandate.refusal import Rule
from mandate.terms import Terms
from mandate.wall_rules import not_its_own

DONE = Answer("ok", {"type": "default"})
# The venue's own words, by which bots know that there is nothing left for them to cancel.
NO_SUCH_ORDER = "Order was never placed, already canceled, or filled."
NEVER_ARRIVED = "not-placed: the venue shows no trace of this, and it has expired"
UNKNOWN = Answer(
    "err",
    "outcome-unknown: the venue's answer was lost and this may have been placed."
    " Repeat the very same request to learn the outcome; do not make a new one.",
)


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


class Record(msgspec.Struct, frozen=True):
    """A judged request, and what became of it if it was approved."""

    seq: int
    request: RequestEntry
    answer: AnswerEntry | None = None

    def is_unsettled(self) -> bool:
        unanswered = self.answer is None or self.answer.outcome == "unknown"
        return self.request.approved is not None and unanswered

    def reply(self) -> Answer:
        """What the client is told, in the venue's shape."""
        entry = self.request
        answer = self.answer.answer if self.answer else UNKNOWN
        cancels = isinstance(entry.action, Cancel | CancelByCloid)
        # An error for the whole batch stays one, so that a lost answer still reads as lost.
        is_known = entry.refused or answer.status == "ok"
        if cancels and is_known and entry.obstacle is Rule.NOT_OWN_EXIT:
            return _for_each_cancel(entry, answer)
        return Answer("err", str(entry.refused)) if entry.refused else answer


def _for_each_cancel(entry: RequestEntry, answer: Answer) -> Answer:
    """The venue's status for each cancel that was sent, and ours for each that was held back."""
    sent = iter(itemise(answer, len(targets_of(entry.action))))
    statuses = [
        {"error": f"{Rule.NOT_OWN_EXIT}: {not_its_own(name).message}. {NO_SUCH_ORDER}"}
        if name in entry.situation.foreign_orders
        else next(sent)
        for name in targets_of(entry.original or entry.action)
    ]
    return Answer("ok", {"type": "cancel", "data": {"statuses": statuses}})


def refusal(error: MandateError) -> Answer:
    return Answer("err", f"{error.code}: {error.message}" + (error.hint and f"; {error.hint}"))


Submit = Callable[[Request], Awaitable[Record]]


async def act(submit: Submit, terms: Terms, action: Action, reason: str) -> Answer:
    """Submits an action of the guardian's own. It is judged and journaled like any other."""
    asked = msgspec.json.encode({"reason": reason})
    request = Request(
        client="guardian", asked=asked, build=lambda: action, vault_address=terms.account
    )
    try:
        return (await submit(request)).reply()
    except MandateError as error:
        return refusal(error)
