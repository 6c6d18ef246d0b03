"""The marks that each market has had, minute by minute, from which its candles are drawn."""

from bisect import bisect_left
from decimal import Decimal
from operator import attrgetter
from typing import NamedTuple

from venue.practice.wire import MINUTE_MS


class Minute(NamedTuple):
    """A minute in which the mark moved."""

    opens_ms: int
    first: Decimal
    low: Decimal
    high: Decimal


_OPENS_MS = attrgetter("opens_ms")


class MarkHistory:
    """A minute closes at the mark with which the next one opens, or at the present mark."""

    def __init__(self, since_ms: int) -> None:
        self.since_ms = since_ms  # The venue had no marks before this.
        self._minutes: dict[str, list[Minute]] = {}

    def note(self, coin: str, now_ms: int, old: Decimal, new: Decimal) -> None:
        minutes, opens_ms = self._minutes.setdefault(coin, []), now_ms - now_ms % MINUTE_MS
        if not minutes or minutes[-1].opens_ms < opens_ms:
            minutes.append(Minute(opens_ms, old, old, old))
        last = minutes[-1]
        if not last.low <= new <= last.high:
            minutes[-1] = Minute(last.opens_ms, last.first, min(last.low, new), max(last.high, new))

    def rewind(self, now_ms: int) -> None:
        """Forgets what the clock, which was set back, now puts in the future."""
        self.since_ms = min(self.since_ms, now_ms)
        for minutes in self._minutes.values():
            del minutes[bisect_left(minutes, now_ms + 1, key=_OPENS_MS) :]

    def during(self, coin: str, start_ms: int, end_ms: int, present: Decimal) -> list[Decimal]:
        """The first mark of these whole minutes, the extremes of each, and the last mark."""
        minutes = self._minutes.get(coin, [])
        start, end = (bisect_left(minutes, at, key=_OPENS_MS) for at in (start_ms, end_ms))
        first, last = (minutes[at].first if at < len(minutes) else present for at in (start, end))
        return [first, *(mark for each in minutes[start:end] for mark in each[2:]), last]
