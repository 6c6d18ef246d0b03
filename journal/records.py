"""A request together with its answer. No other code pairs the two."""

from collections.abc import Callable, Iterable, Iterator

import msgspec

from account.shapes import NO_SUCH_ORDER, Answer
from account.statuses import statuses_of
from journal.entries import (
    AnswerEntry,
    Entry,
    RequestEntry,
    UnjudgedEntry,
    decode_entry,
    read_heading,
)
from mandate.actions import Cancel, CancelByCloid, targets_of
from mandate.refusal import Rule
from mandate.wall_rules import not_its_own

UNKNOWN = Answer(
    "err",
    "outcome-unknown: the venue's answer was lost and this may have been placed."
    " Repeat the very same request to learn the outcome; do not make a new one.",
)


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
    sent = iter(statuses_of(answer, len(targets_of(entry.action))))
    statuses = [
        {"error": f"{Rule.NOT_OWN_EXIT}: {not_its_own(name).message}. {NO_SUCH_ORDER}"}
        if name in entry.situation.foreign_orders
        else next(sent).raw
        for name in targets_of(entry.original or entry.action)
    ]
    return Answer("ok", {"type": "cancel", "data": {"statuses": statuses}})


def with_records(
    entries: Iterable[tuple[int, Entry]],
    earlier: Callable[[int], Record | None] = lambda seq: None,
) -> Iterator[tuple[int, Entry, Record | None]]:
    """Each entry, oldest first. A request or an answer comes with its record as it then stood.

    `earlier` finds a request from before these entries. An answer to no request has no record.
    """
    awaited: dict[int, Record] = {}
    for seq, entry in entries:
        record = None
        if isinstance(entry, RequestEntry):
            record = Record(seq, entry)
        elif isinstance(entry, AnswerEntry) and (
            asked := awaited.pop(entry.request_seq, None) or earlier(entry.request_seq)
        ):
            record = Record(asked.seq, asked.request, entry)
        if record and record.is_unsettled():
            awaited[record.seq] = record
        yield seq, entry, record


def requests_of(
    client: str, newest_first: Iterable[tuple[int, bytes]]
) -> Iterator[tuple[int, Record | UnjudgedEntry]]:
    """A client's requests among these stored entries, newest first, each with its last answer."""
    answers: dict[int, AnswerEntry] = {}
    for seq, body in newest_first:
        entry = decode_entry(body) if read_heading(body).client == client else None
        if isinstance(entry, AnswerEntry):
            answers.setdefault(entry.request_seq, entry)
        elif isinstance(entry, RequestEntry):
            yield seq, Record(seq, entry, answers.pop(seq, None))
        elif isinstance(entry, UnjudgedEntry):
            yield seq, entry
