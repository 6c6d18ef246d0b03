"""What the journal adds to a report: who sent each order, the refusals, and each limit's use.

It is read one entry at a time. What is kept grows with the days, never with the entries.
"""

from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path

from account.shapes import itemise
from journal.entries import AnswerEntry, EventEntry, RequestEntry, UnjudgedEntry
from journal.reading import Row, entry_of, heading_of, stored_rows
from mandate.actions import orders_of
from mandate.errors import printable
from mandate.limits import LIMITS
from mandate.terms import DAY_MS, spell_time
from owner.audit.mandates import Mandates
from owner.audit.matching import Matching
from owner.audit.replay import MAX_UNANSWERED
from owner.journal import reason_of
from owner.report.limit_use import measure
from owner.report.result import LOSS_EVENTS, Approach, Refusals, Report, Sender, Use, day_of


class Activity:
    def __init__(self, report: Report, mandates: Mandates, matching: Matching) -> None:
        self._report, self._mandates, self._matching = report, mandates, matching
        self._unanswered: dict[int, RequestEntry] = {}
        self._peaks: dict[str, dict[int, Use]] = {name: {} for name in LIMITS}  # Then by day.
        self.began_ms: list[int] = []  # When the guardian began to count in some market.
        self.lost_ms: list[int] = []  # When a new ledger took the place of a lost one.

    def read(self, rows: Iterable[Row]) -> None:
        """Entries before the period are matched too, since their orders may fill in it."""
        for row in rows:
            match entry := entry_of(row):
                case RequestEntry():
                    self._request(row[0], entry)
                case AnswerEntry() if entry.outcome != "unknown":
                    self._match(entry.request_seq, entry)
                case UnjudgedEntry() if self._is_wanted(entry):
                    self._count_refusal(entry.code, entry.at_ms, entry.message)
                case EventEntry(event="new-ledger"):
                    self._note_new_ledger(entry.at_ms)
                case EventEntry(event="count-began"):
                    self.began_ms.append(entry.at_ms)
                case EventEntry() if entry.event in LOSS_EVENTS:
                    self._note_loss(entry)
        for seq in list(self._unanswered):
            self._match(seq, None)
        for name, peaks in self._peaks.items():
            if days := {day_of(use.time_ms): use for _, use in sorted(peaks.items())}:
                nearest = max(days.values(), key=lambda use: use.share)
                self._report.limits[LIMITS[name].flag] = Approach(nearest, days)

    def _note_new_ledger(self, at_ms: int) -> None:
        self.lost_ms.append(at_ms)
        if at_ms > self._report.since_ms:
            self._report.notes["new-ledger"] = (
                f"A ledger was lost, and this one took over at {spell_time(at_ms)}."
                " The guardian's earlier trades show as not in the journal."
            )

    def _note_loss(self, entry: EventEntry) -> None:
        """A price can reach a loss limit while no request is judged, so no reading shows it."""
        if self._report.since_ms <= entry.at_ms < self._report.until_ms:
            flag, when = LOSS_EVENTS[entry.event], spell_time(entry.at_ms)
            self._report.notes[entry.event] = (
                f"The account reached {flag}, most recently at {when}. The journal says:"
                f" {printable(entry.detail or entry.event)}."
            )

    def _is_wanted(self, entry: RequestEntry | UnjudgedEntry) -> bool:
        report = self._report
        in_period = report.since_ms <= entry.at_ms < report.until_ms
        return in_period and report.client in (None, entry.client)

    def _request(self, seq: int, entry: RequestEntry) -> None:
        if entry.approved and orders_of(entry.action):
            self._unanswered[seq] = entry
            if len(self._unanswered) > MAX_UNANSWERED:
                self._match(next(iter(self._unanswered)), None)
        if not self._is_wanted(entry):
            return
        if entry.refused:
            self._count_refusal(entry.refused.rule, entry.at_ms, entry.refused.message)
        if (mandate := self._mandates.by_nonce.get(entry.mandate)) is None:
            self._report.notes["unknown-mandate"] = (
                f"Entry {seq} cites a mandate that this home lacks, so its use of the limits is"
                " left out. Run `mandate audit`."
            )
            return
        day = entry.at_ms // DAY_MS
        for name, limit, source, used in measure(entry, mandate):
            peak = self._peaks[name].get(day)
            if limit and (peak is None or used / limit > peak.share):
                self._peaks[name][day] = Use(
                    used=used, limit=Decimal(limit), source=source, time_ms=entry.at_ms, entry=seq
                )

    def _match(self, seq: int, answer: AnswerEntry | None) -> None:
        if request := self._unanswered.pop(seq, None):
            count = len(orders_of(request.action))
            statuses = itemise(answer.answer, count) if answer else [None] * count
            answered = answer is not None and answer.outcome != "settled"
            self._matching.take(seq, request, statuses, answered=answered)

    def _count_refusal(self, rule: str, at_ms: int, message: str) -> None:
        refusals = self._report.refusals.setdefault(str(rule), Refusals())
        refusals.count += 1
        refusals.last_ms, refusals.last_message = at_ms, message


def senders_of(ledger: Path, entries: set[int]) -> dict[int, Sender]:
    """Who sent each of these entries, and why."""
    rows = stored_rows(ledger, min(entries) - 1) if entries else ()
    return {
        row[0]: Sender(heading_of(row).client, reason_of(entry_of(row)))
        for row in rows
        if row[0] in entries
    }
