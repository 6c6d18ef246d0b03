"""One market's position, checked against the known fills, and what missing fills may have made."""

from collections import Counter
from collections.abc import Iterable
from decimal import Decimal

import msgspec

from account.amounts import Range, value_usd
from account.shapes import Fill, Position

_ZERO = Decimal(0)
_COST_TOLERANCE = Decimal("0.001")  # The venue rounds entry prices.
# Between readings that are this far apart, the price may have gone this far beyond both.
_LONG_MS, _UNSEEN_MOVE = 120_000, Decimal("0.1")


class Reading(msgspec.Struct):
    """A position that the fills did not explain."""

    at_ms: int
    size: Decimal
    cost_usd: Decimal
    mark: Decimal
    # The trades that led here from the reading before were made between these prices.
    low: Decimal
    high: Decimal


class Explained(msgspec.Struct):
    """A market's last position that the fills explained, and what has been seen since."""

    at_ms: int
    size: Decimal | None  # None before the first reading of its dex.
    cost_usd: Decimal = _ZERO  # The size at its entry price.
    mark: Decimal | None = None
    later_fills: list[Fill] = []
    doubted_ms: int | None = None  # Since this reading, the fills have not explained it.
    unexplained: list[Reading] = []  # One for each change of the position since then.

    def fills_leading_to(self, position: Position | None, at_ms: int) -> list[Fill] | None:
        """The fills that explain a reading, or None if some are missing."""
        size, cost_usd = (position.szi, position.cost_usd) if position else (_ZERO, _ZERO)
        # A fill in the reading's own millisecond may or may not be included in it.
        for before_ms in (at_ms + 1, at_ms):
            fills = [fill for fill in self.later_fills if fill.time < before_ms]
            if _lead_to(size, self.size, fills) and self._pay_for(cost_usd, fills):
                return fills
        return None

    def doubt(self, position: Position | None, at_ms: int, prices: Iterable[Decimal]) -> None:
        """Notes a reading that the fills do not explain. It may have traded at these `prices`."""
        size, cost_usd = (position.szi, position.cost_usd) if position else (_ZERO, _ZERO)
        last = self.unexplained[-1] if self.unexplained else None
        self.doubted_ms = self.doubted_ms or at_ms
        mark_before = last.mark if last else self.mark
        mark = position.mark if position else mark_before
        # The range of prices stays as it was when the position changed. If it followed the mark,
        # a missing purchase could have been made at the bottom, and no fall would ever count.
        if last and last.size == size and _is_near(last.cost_usd, cost_usd):
            last.at_ms, last.cost_usd, last.mark = at_ms, cost_usd, mark or last.mark
            return
        known = [fill.px for fill in self.later_fills[-1:] if not mark]
        bounds = [price for price in (mark_before, mark, *known, *prices) if price] or [_ZERO]
        low, high = min(bounds), max(bounds)
        if at_ms - (last.at_ms if last else self.at_ms) > _LONG_MS:
            low, high = low * (1 - _UNSEEN_MOVE), high * (1 + _UNSEEN_MOVE)
        self.unexplained.append(Reading(at_ms, size, cost_usd, mark or min(bounds), low, high))

    def last_read(self) -> tuple[Decimal, Decimal]:
        """The size and the mark at the newest reading."""
        if self.unexplained:
            return self.unexplained[-1].size, self.unexplained[-1].mark
        return self.size or _ZERO, self.mark or _ZERO

    def best_unrealised_usd(self) -> Decimal:
        """What the newest reading adds to the realised result, if missing fills went well."""
        size, mark = self.last_read()
        if not self.unexplained:
            return value_usd(size, mark) - self.cost_usd
        last = self.unexplained[-1]
        until_ms = self._included_until_ms(last)
        known = sum(fill.loss_usd for fill in self.later_fills if fill.time <= until_ms)
        return value_usd(size, mark) - last.cost_usd - known + self.missing_pnl().best

    def missing_pnl(self) -> Range:
        """The closed PnL of the fills that are missing."""
        total, size, cost_usd = Range(), self.size or _ZERO, self.cost_usd
        waiting = sorted(self.later_fills, key=lambda fill: -fill.time)
        for read in self.unexplained:
            fills, until_ms = [], self._included_until_ms(read)
            while waiting and waiting[-1].time <= until_ms:
                fills.append(waiting.pop())
            missing = read.size - size - sum(fill.change for fill in fills)
            only_adds = missing and all(missing * x >= 0 for x in (size, *_changes(fills)))
            if not only_adds:  # Otherwise nothing was closed, and the reading shows the price.
                paid = read.cost_usd - cost_usd - _added_cost_usd(fills)
                total += Range(*sorted(paid - value_usd(missing, p) for p in (read.low, read.high)))
            size, cost_usd = read.size, read.cost_usd
        return total

    def unread_fills(self) -> list[Fill]:
        """Those that the newest reading does not include."""
        until_ms = self._included_until_ms(self.unexplained[-1]) if self.unexplained else -1
        return [fill for fill in self.later_fills if fill.time > until_ms]

    def _included_until_ms(self, read: Reading) -> int:
        """The fills of a reading's own millisecond came after it if they begin at its size."""
        same = [fill for fill in self.later_fills if fill.time == read.at_ms]
        change = sum(_changes(same), _ZERO)
        came_after = change and _lead_to(read.size + change, read.size, same)
        return read.at_ms - bool(came_after and not _lead_to(read.size, None, same))

    def _pay_for(self, cost_usd: Decimal, fills: list[Fill]) -> bool:
        """A position that was closed and opened again has its old size, but another cost."""
        turnover = sum((fill.sz * fill.px for fill in fills), _ZERO)
        expected = self.cost_usd + _added_cost_usd(fills)
        return self.size is None or _is_near(expected, cost_usd, turnover)


def exact(size: Decimal) -> Decimal:
    """The venue can write 2364118.75164 as 2364118.7516399999. Perps have up to 6 decimals."""
    return round(size, 6)


def _changes(fills: list[Fill]) -> list[Decimal]:
    return [fill.change for fill in fills]


def _added_cost_usd(fills: list[Fill]) -> Decimal:
    """A fill's closed PnL is the change that it makes in the position's cost, less what it paid."""
    return sum((fill.change * fill.px + fill.closed_pnl for fill in fills), _ZERO)


def _is_near(one: Decimal, other: Decimal, turnover: Decimal = _ZERO) -> bool:
    return abs(one - other) <= (max(abs(one), abs(other), turnover) + 10) * _COST_TOLERANCE


def _lead_to(end: Decimal, start: Decimal | None, fills: list[Fill]) -> bool:
    """Whether each fill begins where another ends, in any order, from `start` to `end`."""
    implied_start = end - sum(_changes(fills))
    if start is not None and exact(start) != exact(implied_start):
        return False
    steps = [(f.start_position, f.change) for f in fills if f.start_position is not None]
    begins = Counter(map(exact, [end, *(begin for begin, _ in steps)]))
    ends = Counter(map(exact, [implied_start, *(begin + change for begin, change in steps)]))
    return begins == ends or len(steps) < len(fills)
