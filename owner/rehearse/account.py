"""The account as a guardian would have counted it, with only the orders that were let through."""

from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal

from account.shapes import Fill, Funding
from mandate.limits import Narrowing
from mandate.markets import Markets
from mandate.situation import Exposure, Leverage, MarketReading, Situation, Usage, order_value
from mandate.terms import DAY_MS
from mandate.walls import NO_WALLS
from owner.rehearse.timeline import ZERO, Sent, Start

_NO_POLICY, _NO_MARKETS = Narrowing(), Markets()
_WITHIN_ANY_LIMIT = Leverage(1, is_cross=True)


@dataclass(slots=True)
class _Market:
    size: Decimal = ZERO
    cost_usd: Decimal = ZERO
    mark: Decimal = ZERO  # Zero until some order or fill shows a price.
    real_size: Decimal = ZERO  # With the fills of refused orders too.
    open_usd: dict[bool, Decimal] = field(default_factory=lambda: {True: ZERO, False: ZERO})
    # Its parts of the account's totals.
    unrealised_usd: Decimal = ZERO
    larger_side_usd: Decimal = ZERO

    @property
    def exposure(self) -> Exposure:
        buys, sells = self.open_usd[True], self.open_usd[False]
        return Exposure(position_size=self.size, open_buys_usd=buys, open_sells_usd=sells)


@dataclass(slots=True)
class _Opening:
    sent: Sent
    left: Decimal
    unit_usd: Decimal  # The value of one unit of its size.


class Account:
    def __init__(self, starts: dict[str, Start], listed: Markets) -> None:
        self._listed, self._day = listed, -1
        self._markets: defaultdict[str, _Market] = defaultdict(_Market)
        self._openings: dict[int, _Opening] = {}
        self._refused: set[int] = set()
        self._exits: set[int] = set()
        self._open_usd = self._positions_usd = self._profit_usd = ZERO
        for coin, start in starts.items():
            self._markets[coin] = _Market(start.size, start.cost_usd, start.mark, start.size)
            self._revalue(coin)
        self._profit_usd = self.term_loss_usd = ZERO
        self.move_to(0)

    def move_to(self, now_ms: int) -> None:
        self.now_ms = now_ms
        if now_ms // DAY_MS != self._day:
            self._day, self._day_began_usd = now_ms // DAY_MS, self._profit_usd
            self._usage = Usage(0, ZERO)
            self._filled_usd = self.day_loss_usd = ZERO

    def situation(self, sent: Sent) -> Situation:
        """What the guardian would have read when this order came."""
        perp, mark = sent.perp, self._mark_at(sent)
        market = self._markets[perp.name]
        reading = MarketReading(
            name=perp.name,
            usdc_collateral=perp.usdc_collateral,
            mark=mark,
            leverage=_WITHIN_ANY_LIMIT,
            exposure=market.exposure,
        )
        return Situation(
            now_ms=self.now_ms,
            frozen=False,
            unreadable=None,
            policy=_NO_POLICY,
            client_policy=_NO_POLICY,
            usage=self._usage,
            client_usage=self._usage,
            loss_usd=round(self.day_loss_usd, 6),
            taken_cloids=frozenset(),
            exit_markets=_NO_MARKETS,
            markets={perp.asset: reading},
            term_loss_usd=round(self.term_loss_usd, 6),
            other_positions_usd=self._positions_usd - market.larger_side_usd,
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

    def learn_mark(self, sent: Sent) -> None:
        """Exits, triggers and rejected orders that did not trade prove nothing about the price."""
        order = sent.order
        rested = not (order.reduce_only or order.trigger_price or sent.was_rejected)
        if sent.is_judged and (sent.arrival_price or rested):
            self.set_marks({sent.perp.name: self._mark_at(sent)})

    def set_marks(self, marks: dict[str, Decimal]) -> None:
        for coin, mark in marks.items():
            self._markets[coin].mark = mark
            self._revalue(coin)
        self._note_loss()

    def place(self, sent: Sent, *, refused: bool = False) -> None:
        order, oid = sent.order, sent.placed.oid
        if order.reduce_only:
            self._exits.add(oid)
        elif refused:
            self._refused.add(oid)
        elif not sent.was_rejected:  # The guardian gives back what the venue rejects.
            mark = self._mark_at(sent)
            unit_usd = order_value(order.is_buy, order.price, Decimal(1), order.trigger_price, mark)
            self._openings[oid] = opening = _Opening(sent, ZERO, unit_usd)
            self._resize(opening, order.size)
            if sent.is_judged:
                used = self._usage
                self._usage = Usage(used.orders + 1, used.notional_usd + unit_usd * order.size)

    def end(self, oid: int) -> None:
        if opening := self._openings.get(oid):
            self._resize(opening, ZERO)

    def take_fill(self, fill: Fill) -> None:
        if not fill.is_perp:
            return
        market, size = self._markets[fill.coin], fill.sz
        market.real_size += fill.change
        market.mark = fill.px
        closable = abs(market.size) if market.size * fill.change < 0 else ZERO
        if fill.oid in self._refused:
            size = ZERO
        elif fill.oid in self._exits:  # It cannot close what a refused order never opened.
            size = min(size, closable)
        elif opening := self._openings.get(fill.oid):
            self._resize(opening, max(opening.left - size, ZERO))
            self._filled_usd += size * fill.px if opening.sent.is_judged else ZERO
        if size:
            self._trade(market, fill, size, min(size, closable))
        self._revalue(fill.coin)
        self._note_loss()

    def take_funding(self, paid: Funding) -> None:
        market = self._markets[paid.delta.coin]
        if paid.delta.coin in self._listed:
            if market.size == market.real_size:
                self._profit_usd += paid.delta.usdc
            elif market.real_size:
                self._profit_usd += paid.delta.usdc * market.size / market.real_size
            self._note_loss()

    def _trade(self, market: _Market, fill: Fill, size: Decimal, closed: Decimal) -> None:
        change, closed = size.copy_sign(fill.change), closed.copy_sign(market.size)
        freed_usd = market.cost_usd * closed / market.size if closed else ZERO
        gain_usd = closed * fill.px - freed_usd - fill.fee * size / fill.sz
        market.size += change
        market.cost_usd += (change + closed) * fill.px - freed_usd
        if fill.coin in self._listed:
            self._profit_usd += gain_usd

    def _mark_at(self, sent: Sent) -> Decimal:
        """The last known price, moved as little as it takes to explain why the order waited."""
        order = sent.order
        if sent.arrival_price:
            return sent.arrival_price
        level, was_above = order.price, order.is_buy
        if (trigger := order.kind.trigger) and order.trigger_price:
            level, was_above = order.trigger_price, (trigger.tpsl == "sl") != order.is_buy
        return (max if was_above else min)(self._markets[sent.perp.name].mark or level, level)

    def _resize(self, opening: _Opening, left: Decimal) -> None:
        sent, added_usd = opening.sent, (left - opening.left) * opening.unit_usd
        opening.left = left
        self._markets[sent.perp.name].open_usd[sent.order.is_buy] += added_usd
        self._open_usd += added_usd if sent.is_judged else ZERO
        if added_usd:
            self._revalue(sent.perp.name)

    def _revalue(self, coin: str) -> None:
        """Brings the totals up to date with one market, so that no event has to visit them all."""
        market = self._markets[coin]
        unrealised_usd = market.size * market.mark - market.cost_usd
        if coin in self._listed:
            held = market.exposure
            larger_usd = max(held.side_usd(True, market.mark), held.side_usd(False, market.mark))
            self._positions_usd += larger_usd - market.larger_side_usd
            self._profit_usd += unrealised_usd - market.unrealised_usd
            market.larger_side_usd = larger_usd
        market.unrealised_usd = unrealised_usd

    def _note_loss(self) -> None:
        self.term_loss_usd = max(self.term_loss_usd, -self._profit_usd)
        self.day_loss_usd = max(self.day_loss_usd, self._day_began_usd - self._profit_usd)
