"""Walks the journal's chain. Unlike `verify_chain` it goes on past a break, to name them all."""

from collections.abc import Iterable, Iterator
from decimal import Decimal

import msgspec

from journal.entries import (
    FORMAT,
    GENESIS,
    AnswerEntry,
    BeginEntry,
    Entry,
    RequestEntry,
    Row,
    entry_of,
    link,
)
from mandate.errors import MandateError
from owner.audit.report import Code, Report

_LAST_MS = 10**14
_MAX_EXPONENT = 100


class Chain:
    def __init__(self, report: Report) -> None:
        self._report = report
        self.whole = True  # So far, no entry is missing or unreadable.
        self.sound = True  # So far, no entry is missing, unreadable or edited.
        self.end_ms = 0
        self._gaps = 0
        self._first_gap = 0

    def walk(self, rows: Iterable[Row]) -> Iterator[tuple[int, bytes | None, Entry]]:
        """Each entry with its number and the previous entry's hash, which is None after a gap."""
        last_seq, last_hash = 0, GENESIS
        for row in self._readable(rows):
            seq, stored_hash, body = row
            self._report.entries += 1
            previous = last_hash if seq == last_seq + 1 else None
            if previous is None:
                self._gap(last_seq + 1)
            elif link(previous, body) != stored_hash:
                self._edited(seq, "does not give its hash: it, or the hash before it, was changed")
            last_seq, last_hash = seq, stored_hash
            if (entry := read_entry(row)) is None or isinstance(entry, BeginEntry) != (seq == 1):
                self.whole = False
                self._edited(seq, "is not one that a guardian writes")
                continue
            if isinstance(entry, BeginEntry) and entry.format != FORMAT:
                message = f"the journal's format is not {FORMAT}"
                raise MandateError("malformed", message, "upgrade agent-mandate")
            self.end_ms = max(self.end_ms, entry.at_ms)
            yield seq, previous, entry
        if self.whole and not self._report.entries:
            self._gap(1)
        if self._gaps:
            self._report_gaps()
        if 2 * self._report.counts[Code.EDITED_ENTRY] > self._report.entries:
            text = "Most entries fail, as they do once a tool has reformatted the file's JSON."
            self._report.note("maybe-reformatted", f"{text} Audit the export as it was written.")

    def _readable(self, rows: Iterable[Row]) -> Iterator[Row]:
        try:
            yield from rows
        except MandateError as error:
            self.whole = self.sound = False
            self._report.find(Code.UNREADABLE_JOURNAL, f"{error.message}; {error.hint}")

    def _gap(self, seq: int) -> None:
        self.whole = self.sound = False
        self._gaps, self._first_gap = self._gaps + 1, self._first_gap or seq

    def _edited(self, seq: int, fault: str) -> None:
        self.sound = False
        self._report.find(Code.EDITED_ENTRY, f"entry {seq} {fault}", entry=seq)

    def _report_gaps(self) -> None:
        message = f"entry {self._first_gap} is missing or out of place (gaps in all: {self._gaps})"
        if not self._report.counts[Code.EDITED_ENTRY]:
            message += (
                ". Entries that follow each other still link, as in a filtered export,"
                " but removing entries looks the same: export again with no filter"
            )
        self._report.find(Code.MISSING_ENTRIES, message, entry=self._first_gap)


def read_entry(row: Row) -> Entry | None:
    """None unless it has an entry's shape, with times and numbers that are safe to work with."""
    try:
        entry = entry_of(row)
    except (MandateError, RecursionError):
        return None
    numbers: object = None
    if isinstance(entry, RequestEntry):
        numbers = entry.situation, entry.approved and entry.approved.openings_usd
    elif isinstance(entry, AnswerEntry):
        numbers = entry.given_back
    in_range = _in_range(msgspec.to_builtins(numbers, builtin_types=(Decimal,)))
    return entry if in_range and 0 <= entry.at_ms < _LAST_MS else None


def _in_range(value: object) -> bool:
    if isinstance(value, Decimal):
        return value.is_finite() and abs(value.adjusted()) < _MAX_EXPONENT
    if isinstance(value, dict):
        return all(map(_in_range, value.values()))
    return all(map(_in_range, value)) if isinstance(value, list | tuple) else True
