"""Format 2's two running totals, as the venue's history shows them when each opening is placed.

Each is the least that a guardian could have counted. Of the orders in a total, the one that it
judged last saw all the others, whether they were in flight, open or filled.
"""

import heapq
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal

from account.shapes import Fill
from mandate.markets import Markets
from mandate.terms import DAY_MS, MINUTE_MS
from owner.audit.placed import Placed

_PRICE_LIFE_MS = MINUTE_MS  # An older fill says too little about its market's mark.
_ZERO = Decimal(0)


class Totals:
    """Of one account. Openings must be added oldest first."""

    def __init__(self, orders: Iterable[Placed]) -> None:
        self._fills: defaultdict[str, list[Fill]] = defaultdict(list)
        every = (fill for placed in orders for fill in placed.fills if fill.is_perp)
        # Fills of one millisecond come in any order, so the smallest position is put last.
        for fill in sorted(every, key=lambda fill: (fill.time, -abs(_position_after(fill)))):
            self._fills[fill.coin].append(fill)
        self._now_ms = 0
        self._filled_usd: defaultdict[int, Decimal] = defaultdict(Decimal)  # By UTC day.
        self._open_usd: defaultdict[tuple[str, bool], Decimal] = defaultdict(Decimal)  # By side.
        # What is still to come: its time, the side, the USD no longer open, and the USD filled.
        self._changes: list[tuple[int, tuple[str, bool], Decimal, Decimal]] = []

    def add(self, placed: Placed, value_usd: Decimal) -> None:
        self._now_ms, side = placed.seen_ms, (placed.coin, placed.is_buy)
        while self._changes and self._changes[0][0] <= self._now_ms:
            at_ms, changed, closed_usd, filled_usd = heapq.heappop(self._changes)
            self._open_usd[changed] -= closed_usd
            self._filled_usd[at_ms // DAY_MS] += filled_usd
        if not placed.size:
            return
        # Only these parts are known to have been open. The rest may have filled too long ago.
        unit_usd, row = value_usd / placed.size, placed.row
        parts = [(fill.time, fill.sz, min(fill.px, unit_usd)) for fill in placed.fills]
        if row:
            left = min(row.final_sz, placed.size - placed.filled_size)
            parts.append((row.open_until_ms, left, _ZERO))
        for at_ms, size, price in parts:
            self._open_usd[side] += size * unit_usd
            heapq.heappush(self._changes, (at_ms, side, size * unit_usd, size * price))

    def filled_or_open_usd(self) -> Decimal:
        return self._filled_usd[self._now_ms // DAY_MS] + sum(self._open_usd.values())

    def positions_usd(self, markets: Markets, mark_per_price: Decimal) -> Decimal:
        """The sum of each market's larger side. A position counts only while its price is known."""
        total = _ZERO
        for coin in {*self._fills, *(coin for coin, _ in self._open_usd)}:
            if coin in markets:
                held_usd = self._held_usd(coin) * mark_per_price
                long_usd = max(held_usd, _ZERO) + self._open_usd[coin, True]
                total += max(long_usd, max(-held_usd, _ZERO) + self._open_usd[coin, False])
        return total

    def _held_usd(self, coin: str) -> Decimal:
        """Negative when short. It is valued at the lower of the fills on either side of now."""
        fills = self._fills.get(coin, [])
        before = bisect_right(fills, self._now_ms - 1, key=_time)
        after = bisect_right(fills, self._now_ms, key=_time)
        if not before or self._now_ms - fills[before - 1].time > _PRICE_LIFE_MS:
            return _ZERO
        # This millisecond's fills may have closed it. What they opened still counts as open orders.
        sizes = [_position_after(fill) for fill in fills[before - 1 : after]]
        size = max(min(sizes), _ZERO) + min(max(sizes), _ZERO)
        return size * min(fill.px for fill in fills[before - 1 : after + 1])


def _time(fill: Fill) -> int:
    return fill.time


def _position_after(fill: Fill) -> Decimal:
    return _ZERO if fill.start_position is None else fill.start_position + fill.change
