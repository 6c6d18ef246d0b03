"""Counts each fill once, and checks that the known fills add up to ("explain") each position.

While they do not, a fill is missing and the loss is unknown. After five minutes the difference (a
"gap") is booked as one trade, at the worse of the marks before and after it. So one lost fill
cannot stop trading for good.
"""

from collections import Counter
from collections.abc import Iterable
from decimal import Decimal

import msgspec

from mandate.markets import Markets, dex_of
from mandate.terms import DAY_MS, MINUTE_MS
from venue.shapes import Fill, Position

GAP_MS = 5 * MINUTE_MS
# Fills are remembered by id this far back from where the next read begins, so none counts twice.
_REMEMBERED_MS = 15 * MINUTE_MS
_ZERO = Decimal(0)


class Explained(msgspec.Struct):
    """A market's last position that the fills explained, and the fills since."""

    at_ms: int
    size: Decimal | None  # None before the first reading of its dex.
    cost_usd: Decimal = _ZERO  # The size at its entry price.
    mark: Decimal | None = None
    later_fills: list[Fill] = []
    doubted_ms: int | None = None  # Since this reading, the fills have not explained it.


class Gap(msgspec.Struct):
    coin: str
    from_ms: int
    to_ms: int
    size: Decimal  # What the missing fills add up to; negative for sells.
    loss_usd: Decimal


class FillHistory(msgspec.Struct):
    """The ledger stores this whole, since the venue keeps only the last 10,000 fills."""

    counted_from_ms: int | None = None  # Older fills were counted already, or do not matter.
    read_to_ms: dict[str, int] = {}  # For each kind of request, all older fills have been read.
    counted: dict[str, int] = {}  # The time of each newer fill, by its ids.
    loss_by_day: dict[int, Decimal] = {}  # Fees less closed PnL, of the whole account.
    realised_usd: dict[str, Decimal] = {}  # By market, as far as its position is explained.
    first_reading_ms: dict[str, int] = {}  # By dex.
    last_reading_ms: dict[str, int] = {}
    markets: dict[str, Explained] = {}  # Those with a position or a later fill.
    gaps: list[Gap] = []

    def read_from_ms(self, kind: str) -> int:
        """Where the next request for fills must begin, to bring all that may be missing."""
        read_ms = self.read_to_ms.setdefault(kind, 0)
        # A booked gap's fills may still arrive. Asking for them for long would use up the read
        # budget.
        booked = (g.from_ms for g in self.gaps if g.size and g.to_ms > read_ms - _REMEMBERED_MS)
        return max(min([read_ms, *self._doubts_ms(), *booked]), self.counted_from_ms or 0)

    def is_whole(self, markets: Markets | None = None) -> bool:
        return all(self.explains(c) for c in self.markets if markets is None or c in markets)

    def explains(self, coin: str) -> bool:
        return coin not in self.markets or not self.markets[coin].doubted_ms

    def overdue(self) -> list[str]:
        """The markets whose position has gone unexplained for too long."""
        return [
            coin
            for coin, market in self.markets.items()
            if market.doubted_ms
            and self.last_reading_ms[dex_of(coin)] - market.doubted_ms >= GAP_MS
        ]

    def size_by_fills(self, coin: str) -> Decimal | None:
        market = self.markets.get(coin)
        if market is None or market.size is None:
            return None
        return market.size + sum(fill.change for fill in market.later_fills)

    def later_fills(self) -> list[Fill]:
        return [fill for market in self.markets.values() for fill in market.later_fills]

    def take(self, fills: Iterable[Fill]) -> list[Fill]:
        """Returns those that are new."""
        new = []
        for fill in fills:
            key = f"{fill.oid} {fill.tid} {fill.time}"
            if key in self.counted or fill.time < (self.counted_from_ms or fill.time + 1):
                continue
            self.counted[key] = fill.time
            new.append(fill)
            self._book(fill.time, fill.loss_usd)
            if fill.is_perp and not self._predates_checks(fill) and not self._fills_gap(fill):
                self._market(fill.coin).later_fills.append(fill)
        return new

    def explain(self, dex: str, positions: dict[str, Position], reading_ms: int) -> None:
        """Checks a reading against the fills."""
        for coin in dict.fromkeys([*(c for c in self.markets if dex_of(c) == dex), *positions]):
            self._explain(coin, self._market(coin), positions.get(coin), reading_ms)
        self.first_reading_ms.setdefault(dex, reading_ms)
        self.last_reading_ms[dex] = reading_ms

    def close_gap(self, coin: str, position: Position | None, at_ms: int, mark: Decimal) -> Gap:
        """Books the missing fills of a market as one trade, at the worse of two marks."""
        market = self.markets[coin]
        fills = [fill for fill in market.later_fills if fill.time <= at_ms]
        if market.size is None:  # Begin where the oldest known fill began.
            first = min(fills, key=lambda fill: fill.time)
            market.size, market.mark = first.start_position or _ZERO, first.px
            market.cost_usd = market.size * first.px
        size = (position.szi if position else _ZERO) - market.size - sum(f.change for f in fills)
        paid = max(size * price for price in (mark, market.mark or mark))
        # A fill's closed PnL is the change that it makes in the position's cost, less what it paid.
        known = sum(fill.change * fill.px + fill.closed_pnl for fill in fills)
        loss = paid + known + market.cost_usd - (position.cost_usd if position else _ZERO)
        self.gaps.append(gap := Gap(coin, market.at_ms, at_ms, size, max(loss, _ZERO)))
        self._book(at_ms, gap.loss_usd)
        self._realise(coin, -gap.loss_usd)
        self._settle(coin, position, at_ms, fills)
        return gap

    def finish_read(self, kind: str, to_ms: int) -> None:
        """Notes how far a request reached. Fills that no request can bring again are forgotten."""
        self.read_to_ms[kind] = max(to_ms, self.read_to_ms[kind])
        self.gaps = [gap for gap in self.gaps if gap.to_ms > to_ms - 4 * _REMEMBERED_MS]
        starts = [*self.read_to_ms.values(), *self._doubts_ms(), *(g.from_ms for g in self.gaps)]
        from_ms = min(starts) - _REMEMBERED_MS
        self.counted_from_ms = from_ms = max(from_ms, self.counted_from_ms or 0)
        self.counted = {key: time for key, time in self.counted.items() if time >= from_ms}
        self.loss_by_day = {d: v for d, v in self.loss_by_day.items() if d >= from_ms // DAY_MS}

    def _doubts_ms(self) -> list[int]:
        return [market.at_ms for market in self.markets.values() if market.doubted_ms]

    def _market(self, coin: str) -> Explained:
        dex = dex_of(coin)
        if coin not in self.markets:
            size = _ZERO if dex in self.first_reading_ms else None
            self.markets[coin] = Explained(self.last_reading_ms.get(dex, 0), size)
        return self.markets[coin]

    def _explain(self, coin: str, market: Explained, position: Position | None, at_ms: int) -> None:
        size = position.szi if position else _ZERO
        # A fill in the reading's own millisecond may or may not be included in it.
        for before_ms in (at_ms + 1, at_ms):
            fills = [fill for fill in market.later_fills if fill.time < before_ms]
            if _lead_to(size, market.size, fills):
                return self._settle(coin, position, at_ms, fills)
        market.doubted_ms = market.doubted_ms or at_ms
        return None

    def _settle(self, coin: str, position: Position | None, at_ms: int, fills: list[Fill]) -> None:
        included = set(fills)
        self._realise(coin, -sum((fill.loss_usd for fill in fills), _ZERO))
        later = [fill for fill in self.markets.pop(coin).later_fills if fill not in included]
        if position:
            self.markets[coin] = Explained(
                at_ms, position.szi, position.cost_usd, position.mark, later
            )
        elif later:
            self.markets[coin] = Explained(at_ms, _ZERO, later_fills=later)

    def _predates_checks(self, fill: Fill) -> bool:
        """The first reading of a dex is taken as it is, unless known fills contradicted it."""
        market = self.markets.get(fill.coin)
        is_settled = market is None or market.size is not None
        return is_settled and fill.time < self.first_reading_ms.get(dex_of(fill.coin), 0)

    def _fills_gap(self, fill: Fill) -> bool:
        """Once a gap's fills have all turned up, they take the place of what was booked for it."""
        for gap in self.gaps:
            if gap.coin == fill.coin and gap.from_ms <= fill.time <= gap.to_ms:
                gap.size = _exact(gap.size - fill.change)
                self._realise(gap.coin, -fill.loss_usd)
                if not gap.size:
                    self._book(gap.to_ms, -gap.loss_usd)
                    self._realise(gap.coin, gap.loss_usd)
                    gap.loss_usd = _ZERO
                return True
        return False

    def _realise(self, coin: str, usd: Decimal) -> None:
        if usd:
            self.realised_usd[coin] = self.realised_usd.get(coin, _ZERO) + usd

    def _book(self, at_ms: int, loss_usd: Decimal) -> None:
        self.loss_by_day[at_ms // DAY_MS] = self.loss_by_day.get(at_ms // DAY_MS, _ZERO) + loss_usd


def _lead_to(end: Decimal, start: Decimal | None, fills: list[Fill]) -> bool:
    """Whether each fill begins where another ends, in any order, from `start` to `end`."""
    implied_start = end - sum(fill.change for fill in fills)
    if start is not None and _exact(start) != _exact(implied_start):
        return False
    steps = [(f.start_position, f.change) for f in fills if f.start_position is not None]
    begins = Counter(map(_exact, [end, *(begin for begin, _ in steps)]))
    ends = Counter(map(_exact, [implied_start, *(begin + change for begin, change in steps)]))
    return begins == ends or len(steps) < len(fills)


def _exact(size: Decimal) -> Decimal:
    """The venue can write 2364118.75164 as 2364118.7516399999. Perps have up to 6 decimals."""
    return round(size, 6)
