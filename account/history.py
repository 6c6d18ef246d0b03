"""The account as it must have been, from the venue's record of it.

A record has no lag and no doubt, so this needs none of the live account's readings. It values
trades with `Trades`, losses with `Profit` and exposure with `Exposure`, as the live account does.
The totals are kept up to date one market at a time, so that no event has to visit them all.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from account.amounts import Range, Trades, value_usd
from account.catalog import Perp
from account.profit import Profit
from account.shapes import Fill, Funding, Payment, Position
from mandate.actions import Order
from mandate.markets import Markets
from mandate.narrowing import Narrowing
from mandate.situation import Exposure, Leverage, MarketReading, Situation, Usage, order_value
from mandate.terms import DAY_MS
from mandate.walls import NO_WALLS

_ZERO = Decimal(0)
_NO_POLICY, _NO_MARKETS = Narrowing(), Markets()
_WITHIN_ANY_LIMIT = Leverage(1, is_cross=True)  # The venue keeps no past settings.


class Start(NamedTuple):
    """A market as the record begins."""

    size: Decimal
    mark: Decimal


def starts_of(fills: Iterable[Fill], now: Mapping[str, Position]) -> dict[str, Start]:
    """From the fills, oldest first, and the present positions. The first price is the mark."""
    first: dict[str, list[Fill]] = {}
    for fill in (fill for fill in fills if fill.is_perp):
        if not (tied := first.setdefault(fill.coin, [])) or tied[0].time == fill.time:
            tied.append(fill)
    starts = {coin: Start(held.szi, held.mark) for coin, held in now.items()}
    for coin, tied in first.items():
        # Fills of one millisecond come in any order. The first begins where no other ends.
        ends = {(fill.start_position or _ZERO) + fill.change for fill in tied}
        fill = next((fill for fill in tied if fill.start_position not in ends), tied[0])
        starts[coin] = Start(fill.start_position or _ZERO, fill.px)
    return starts


def by_time(funding: Iterable[Funding]) -> dict[int, list[Payment]]:
    found: dict[int, list[Payment]] = {}
    for paid in funding:
        found.setdefault(paid.time, []).append(paid.delta)
    return found


@dataclass(slots=True)
class _Market:
    trades: Trades = field(default_factory=Trades)
    mark: Decimal = _ZERO  # Zero until some order or fill shows a price.
    open_usd: dict[bool, Decimal] = field(default_factory=lambda: {True: _ZERO, False: _ZERO})
    is_counted: bool = False
    # As last added to the account's totals.
    result_usd: Decimal = _ZERO
    larger_side_usd: Decimal = _ZERO

    @property
    def exposure(self) -> Exposure:
        buys, sells = self.open_usd[True], self.open_usd[False]
        return Exposure(position_size=self.trades.size, open_buys_usd=buys, open_sells_usd=sells)


@dataclass(slots=True)
class _Opening:
    coin: str
    is_buy: bool
    unit_usd: Decimal  # The value of one unit of its size.
    is_ours: bool  # Whether it counts towards the daily totals.
    left: Decimal = _ZERO


class PastAccount:
    def __init__(self, starts: Mapping[str, Start], allowed: Markets) -> None:
        self.profit, self.now_ms = Profit(), 0
        self._allowed = allowed
        self._markets: defaultdict[str, _Market] = defaultdict(_Market)
        self._openings: dict[int, _Opening] = {}
        self._profit_usd = self._midnight_usd = self._positions_usd = _ZERO
        self._usage, self._filled_usd, self._open_usd = Usage(0, _ZERO), _ZERO, _ZERO
        for coin, (size, mark) in starts.items():
            self._markets[coin] = _Market(Trades(size, -value_usd(size, mark)), mark)
            self._revalue(coin)

    def size(self, coin: str) -> Decimal:
        return self._markets[coin].trades.size

    def mark(self, coin: str) -> Decimal:
        return self._markets[coin].mark

    def counts(self, coin: str) -> bool:
        """A market that is allowed no longer goes on counting until it is flat."""
        market = self._markets[coin]
        return coin in self._allowed or (market.is_counted and bool(market.trades.size))

    def allow(self, markets: Markets) -> None:
        self._allowed = markets
        for coin in self._markets:
            self._revalue(coin)

    def move_to(self, now_ms: int) -> None:
        if now_ms // DAY_MS > self.now_ms // DAY_MS:
            self._midnight_usd, self._usage = self._profit_usd, Usage(0, _ZERO)
            self._filled_usd, self.now_ms = _ZERO, now_ms
            self._take_reading()
        self.now_ms = max(self.now_ms, now_ms)

    def take_marks(self, marks: Mapping[str, Decimal]) -> None:
        """All at once, or half of a hedge would pass for a loss."""
        for coin, mark in marks.items():
            self._markets[coin].mark = mark
            self._revalue(coin)
        self._take_reading()

    def take_fill(self, fill: Fill) -> None:
        if opening := self._openings.get(fill.oid):
            self._resize(opening, max(opening.left - fill.sz, _ZERO))
            self._filled_usd += fill.sz * fill.px if opening.is_ours else _ZERO
        self._markets[fill.coin].trades += Trades.of(fill)
        self.take_marks({fill.coin: fill.px})

    def take_funding(self, payments: Iterable[Payment]) -> None:
        """Those of one hour, all at once too."""
        self._profit_usd += sum(paid.usdc for paid in payments if self.counts(paid.coin))
        self._take_reading()

    def open(self, oid: int, coin: str, order: Order, mark: Decimal, *, is_ours: bool) -> None:
        """An opening rests from now on, until it has filled or `end` is called."""
        unit_usd = order_value(order.is_buy, order.price, Decimal(1), order.trigger_price, mark)
        self._openings[oid] = opening = _Opening(coin, order.is_buy, unit_usd, is_ours)
        self._resize(opening, order.size)
        if is_ours:
            used = self._usage
            self._usage = Usage(used.orders + 1, used.notional_usd + unit_usd * order.size)

    def end(self, oid: int) -> None:
        if opening := self._openings.pop(oid, None):
            self._resize(opening, _ZERO)

    def situation(self, marks: Mapping[Perp, Decimal]) -> Situation:
        """What a guardian would have read for a request in these markets, at these marks."""
        shown_usd = sum(self._markets[perp.name].larger_side_usd for perp in marks)
        return Situation(
            now_ms=self.now_ms,
            frozen=False,
            unreadable=None,
            policy=_NO_POLICY,
            client_policy=_NO_POLICY,
            usage=self._usage,
            client_usage=self._usage,
            loss_usd=self.profit.daily_loss_usd(self.now_ms),
            taken_cloids=frozenset(),
            exit_markets=_NO_MARKETS,
            markets={perp.asset: self._reading(perp, mark) for perp, mark in marks.items()},
            term_loss_usd=self.profit.loss_usd,
            other_positions_usd=self._positions_usd - shown_usd,
            filled_or_open_usd=self._filled_usd + self._open_usd,
            count_is_lost=False,
            client_frozen=False,
            clock_error_ms=0,
            request_nonce=None,
            request_expires_ms=None,
            own_cloids=frozenset(),
            walls=NO_WALLS,
            foreign_orders=(),
            own_markets=None,
        )

    def _reading(self, perp: Perp, mark: Decimal) -> MarketReading:
        return MarketReading(
            name=perp.name,
            usdc_collateral=perp.usdc_collateral,
            mark=mark,
            leverage=_WITHIN_ANY_LIMIT,
            exposure=self._markets[perp.name].exposure,
        )

    def _resize(self, opening: _Opening, left: Decimal) -> None:
        if added_usd := (left - opening.left) * opening.unit_usd:
            opening.left = left
            self._markets[opening.coin].open_usd[opening.is_buy] += added_usd
            self._open_usd += added_usd if opening.is_ours else _ZERO
            self._revalue(opening.coin)

    def _revalue(self, coin: str) -> None:
        market, is_allowed = self._markets[coin], coin in self._allowed
        result_usd, held = market.trades.result(market.mark).worst, market.exposure
        if is_allowed or market.is_counted:
            self._profit_usd += result_usd - market.result_usd
        sides = held.side_usd(True, market.mark), held.side_usd(False, market.mark)
        larger_usd = max(sides) if is_allowed else _ZERO
        self._positions_usd += larger_usd - market.larger_side_usd
        market.is_counted = self.counts(coin)
        market.result_usd, market.larger_side_usd = result_usd, larger_usd

    def _take_reading(self) -> None:
        usd, today_usd = round(self._profit_usd, 6), round(self._profit_usd - self._midnight_usd, 6)
        day = self.now_ms // DAY_MS
        self.profit.take_reading(Range.exactly(usd), Range.exactly(today_usd), day)
