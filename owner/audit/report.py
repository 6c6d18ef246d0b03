"""What an audit found, and what it could not see."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum

import msgspec

from mandate.errors import printable

LISTED_PER_CODE = 20  # The rest are only counted, so that a ruined journal cannot fill the memory.


class Code(StrEnum):
    UNREADABLE_JOURNAL = "unreadable-journal"
    EDITED_ENTRY = "edited-entry"
    MISSING_ENTRIES = "missing-entries"
    BAD_MANDATE = "bad-mandate"
    VERDICT_DIFFERS = "verdict-differs"
    USAGE_DIFFERS = "usage-differs"
    SETTINGS_DIFFER = "settings-differ"
    ANCHOR_MISMATCH = "anchor-mismatch"
    UNRECORDED_ORDER = "unrecorded-order"
    UNRECORDED_FILL = "unrecorded-fill"
    ORDER_DIFFERS = "order-differs"
    ORDER_NOT_AT_VENUE = "order-not-at-venue"
    LIMIT_PASSED = "limit-passed"
    MONEY_MOVED = "money-moved"
    UNKNOWN_AGENT = "unknown-agent"


class Finding(msgspec.Struct, frozen=True):
    code: Code
    message: str
    entry: int | None
    oid: int | None


@dataclass(frozen=True, slots=True)
class Period:
    """The part of the venue's history to compare. The journal is always checked whole."""

    since_ms: int
    until_ms: int

    def __contains__(self, time_ms: int) -> bool:
        return self.since_ms <= time_ms <= self.until_ms


@dataclass(slots=True)
class Report:
    findings: list[Finding] = field(default_factory=list)
    counts: Counter[Code] = field(default_factory=Counter)
    notes: dict[str, str] = field(default_factory=dict)  # By name.
    period: Period | None = None  # None if the venue was not asked.
    covered: bool = False  # Whether the venue's history reaches back over the whole period.
    entries: int = 0
    verdicts: int = 0
    anchored_through: int = 0
    orders: int = 0
    fills: int = 0

    def find(
        self, code: Code, message: str, *, entry: int | None = None, oid: int | None = None
    ) -> None:
        self.counts[code] += 1
        if self.counts[code] <= LISTED_PER_CODE:
            self.findings.append(Finding(code, printable(message), entry, oid))

    def note(self, name: str, text: str) -> None:
        self.notes[name] = printable(text)
