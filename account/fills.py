"""Counts each fill once, and checks that the known fills add up to ("explain") each position.

While they do not, a fill is missing and the loss has no worse end. After five minutes the
difference (a "gap") is booked at the worst price that it can have had, and what it may have made
beyond that stays in doubt. So one lost fill cannot stop trading for good.
"""

from collections.abc import Iterable, Mapping
from decimal import Decimal

import msgspec

from account.amounts import Range, Trades
from account.explained import Explained, exact
from account.shapes import Fill, Position
from mandate.markets import Markets, dex_of
from mandate.terms import DAY_MS, MINUTE_MS

GAP_MS = 5 * MINUTE_MS
MIDNIGHT_MS = 15_000  # A reading this soon before midnight gives the price for midnight.
# Fills are remembered by id this far back from where the next read begins, so none counts twice.
_REMEMBERED_MS = 15 * MINUTE_MS
_ZERO = Decimal(0)


class Gap(msgspec.Struct):
    coin: str
    from_ms: int
    to_ms: int
    size: Decimal  # What the missing fills add up to; negative for sells.
    loss_usd: Decimal
    doubt_usd: Decimal = _ZERO  # How much less they may have lost.


class FillHistory(msgspec.Struct):
    """All of this is stored, since the venue keeps only the last 10,000 fills."""

    counted_from_ms: int | None = None  # Older fills were counted already, or do not matter.
    read_to_ms: dict[str, int] = {}  # For each kind of request, all older fills have been read.
    counted: dict[str, int] = {}  # The time of each newer fill, by its ids.
    loss_by_day: dict[int, Decimal] = {}  # Fees less closed PnL, of the whole account.
    realised_usd: dict[str, Decimal] = {}  # By market, as far as its position is explained.
    doubt_usd: dict[str, Decimal] = {}  # By market, how much more its gaps may have made.
    first_reading_ms: dict[str, int] = {}  # By dex.
    last_reading_ms: dict[str, int] = {}
    markets: dict[str, Explained] = {}  # Those with a position or a later fill.
    gaps: list[Gap] = []
    trades_by_day: dict[int, dict[str, Trades]] = {}  # Then by market.
    midnight_prices: dict[int, dict[str, Decimal]] = {}  # By the day that began, then by market.

    def read_from_ms(self, kind: str, *, goes_back: bool = True) -> int:
        """Where the next request for fills begins. It `goes_back` for those that are missing."""
        read_ms = self.read_to_ms.get(kind, 0)
        # A booked gap's fills may still arrive. Asking for them for long would use up the read
        # budget.
        booked = (g.from_ms for g in self.gaps if g.size and g.to_ms > read_ms - _REMEMBERED_MS)
        missing = [*self._doubts_ms(), *booked] if goes_back else []
        return max(min([read_ms, *missing]), self.counted_from_ms or 0)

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

    def traded(self, markets: Markets) -> list[str]:
        return [coin for coin in {**self.realised_usd, **self.markets} if coin in markets]

    def result(self, coin: str) -> Range:
        """What a market had made at its newest reading, without funding.

        Fills that are missing and not yet booked count at their best in both ends.
        """
        market = self.markets.get(coin)
        usd = self.realised_usd.get(coin, _ZERO) + (market.best_unrealised_usd() if market else 0)
        return Range(usd, usd + max(self.doubt_usd.get(coin, _ZERO), _ZERO))

    def trades(self, coin: str, before_day: int | None = None) -> Trades:
        """A market's known trades, with those that no reading includes yet."""
        total = Trades(_ZERO, self.realised_usd.get(coin, _ZERO), self.doubt_usd.get(coin, _ZERO))
        if market := self.markets.get(coin):
            held = Trades(market.size or _ZERO, -market.cost_usd)
            total = sum(map(Trades.of, market.later_fills), total + held)
        for day, by_coin in self.trades_by_day.items():
            if before_day is not None and day >= before_day and coin in by_coin:
                total += -by_coin[coin]
        return total

    def lack_midnight_price(self, markets: Markets, day: int) -> list[str]:
        known = self.midnight_prices.get(day, {})
        unpriced = (coin for coin in self.traded(markets) if coin not in known)
        return [coin for coin in unpriced if exact(self.trades(coin, day).size)]

    def result_at_midnight(self, markets: Markets, day: int) -> Range | None:
        """What these markets had made when the day began, or None while that is not known."""
        since_ms, prices = day * DAY_MS - MIDNIGHT_MS, self.midnight_prices.get(day, {})
        if self.lack_midnight_price(markets, day) or any(
            coin in markets and market.at_ms < since_ms for coin, market in self.markets.items()
        ):
            return None
        each = (self.trades(c, day).result(prices.get(c, _ZERO)) for c in self.traded(markets))
        return sum(each, Range())

    def take_midnight_price(self, coin: str, day: int, price: Decimal) -> None:
        self.midnight_prices.setdefault(day, {})[coin] = price

    def is_new(self, fill: Fill) -> bool:
        is_in_reach = fill.time >= (self.counted_from_ms or fill.time + 1)
        return is_in_reach and _key(fill) not in self.counted

    def take(self, fills: Iterable[Fill]) -> list[Fill]:
        """Returns those that are new."""
        new = []
        for fill in fills:
            if not self.is_new(fill):
                continue
            self.counted[_key(fill)] = fill.time
            new.append(fill)
            self._book(fill.time, fill.loss_usd)
            is_checked = fill.time >= self.first_reading_ms.get(dex_of(fill.coin), 0)
            if fill.is_perp and is_checked and not self._fills_gap(fill):
                self._market(fill.coin).later_fills.append(fill)
                self.add_to_day(fill.coin, fill.time, Trades.of(fill))
        return new

    def add_to_day(self, coin: str, at_ms: int, trades: Trades) -> None:
        by_coin = self.trades_by_day.setdefault(at_ms // DAY_MS, {})
        by_coin[coin] = by_coin.get(coin, Trades()) + trades

    def explain(
        self,
        dex: str,
        positions: dict[str, Position],
        at_ms: int,
        prices: Mapping[str, Iterable[Decimal]],
    ) -> None:
        """Checks a reading. `prices` has others at which a market may have traded."""
        for coin in dict.fromkeys([*(c for c in self.markets if dex_of(c) == dex), *positions]):
            market, position = self._market(coin), positions.get(coin)
            if position and DAY_MS - at_ms % DAY_MS <= MIDNIGHT_MS:
                self.take_midnight_price(coin, at_ms // DAY_MS + 1, position.mark)
            fills = market.fills_leading_to(position, at_ms)
            if fills is None and market.size is None:  # The first reading is taken as it is.
                fills = [fill for fill in market.later_fills if fill.time <= at_ms]
            if fills is None:
                market.doubt(position, at_ms, prices.get(coin, ()))
            else:
                self._settle(coin, position, at_ms, fills)
        self.first_reading_ms.setdefault(dex, at_ms)
        self.last_reading_ms[dex] = at_ms

    def close_gap(self, coin: str, position: Position | None) -> Gap:
        """Books the fills that the newest reading, `position`, shows to be missing."""
        market, before = self.markets[coin], self.trades(coin)
        at_ms, pnl = self.last_reading_ms[dex_of(coin)], market.missing_pnl()
        self._settle(coin, position, at_ms, [f for f in market.later_fills if f.time <= at_ms])
        self.add_to_day(coin, at_ms, change := self.trades(coin) + -before)
        self.gaps.append(gap := Gap(coin, market.at_ms, at_ms, exact(change.size), _ZERO))
        loss_usd = max(-pnl.worst, _ZERO)
        self._rebook(gap, loss_usd, pnl.best + loss_usd)
        return gap

    def finish_read(self, kind: str, to_ms: int) -> None:
        """Notes how far a request reached. Fills that no request can bring again are forgotten."""
        self.read_to_ms[kind] = max(to_ms, self.read_to_ms.get(kind, 0))
        self.gaps = [gap for gap in self.gaps if gap.to_ms > to_ms - 4 * _REMEMBERED_MS]
        starts = [*self.read_to_ms.values(), *self._doubts_ms(), *(g.from_ms for g in self.gaps)]
        from_ms = min(starts) - _REMEMBERED_MS
        self.counted_from_ms = from_ms = max(from_ms, self.counted_from_ms or 0)
        self.counted = {key: time for key, time in self.counted.items() if time >= from_ms}
        for by_day in (self.loss_by_day, self.trades_by_day, self.midnight_prices):
            for day in [day for day in by_day if day < from_ms // DAY_MS]:
                del by_day[day]

    def go_back_to(self, now_ms: int) -> None:
        """After a wrong time. A fill that was passed over meanwhile becomes a gap."""
        self.counted_from_ms = min(self.counted_from_ms or 0, now_ms)
        for times in (self.read_to_ms, self.first_reading_ms, self.last_reading_ms):
            times.update({name: min(at_ms, now_ms) for name, at_ms in times.items()})
        for market in self.markets.values():
            market.at_ms = min(market.at_ms, now_ms)
            market.doubted_ms = market.doubted_ms and min(market.doubted_ms, now_ms)

    def _doubts_ms(self) -> list[int]:
        return [market.at_ms for market in self.markets.values() if market.doubted_ms]

    def _market(self, coin: str) -> Explained:
        dex = dex_of(coin)
        if coin not in self.markets:
            size = _ZERO if dex in self.first_reading_ms else None
            self.markets[coin] = Explained(self.last_reading_ms.get(dex, 0), size)
        return self.markets[coin]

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

    def _fills_gap(self, fill: Fill) -> bool:
        """Once a gap's fills have all turned up, they take the place of what was booked for it."""
        for gap in self.gaps:
            if gap.coin == fill.coin and gap.from_ms <= fill.time <= gap.to_ms:
                gap.size = exact(gap.size - fill.change)
                self._realise(gap.coin, -fill.loss_usd)
                self.add_to_day(gap.coin, gap.to_ms, Trades(_ZERO, -fill.loss_usd))
                if gap.size:  # The better end had allowed for this fill already.
                    self._rebook(gap, gap.loss_usd, gap.doubt_usd + fill.loss_usd)
                else:
                    self._rebook(gap, _ZERO, _ZERO)
                return True
        return False

    def _rebook(self, gap: Gap, loss_usd: Decimal, doubt_usd: Decimal) -> None:
        change = Trades(_ZERO, gap.loss_usd - loss_usd, doubt_usd - gap.doubt_usd)
        gap.loss_usd, gap.doubt_usd = loss_usd, doubt_usd
        self._book(gap.to_ms, -change.cash_usd)
        self._realise(gap.coin, change.cash_usd)
        self.doubt_usd[gap.coin] = self.doubt_usd.get(gap.coin, _ZERO) + change.doubt_usd
        self.add_to_day(gap.coin, gap.to_ms, change)

    def _realise(self, coin: str, usd: Decimal) -> None:
        self.realised_usd[coin] = self.realised_usd.get(coin, _ZERO) + usd

    def _book(self, at_ms: int, loss_usd: Decimal) -> None:
        self.loss_by_day[at_ms // DAY_MS] = self.loss_by_day.get(at_ms // DAY_MS, _ZERO) + loss_usd


def _key(fill: Fill) -> str:
    return f"{fill.oid} {fill.tid} {fill.time}"
