"""What the account stands to lose, side by side, and the stops that hold that to the loss limit.

A position counts at the mark of the same reading that gave the profit. So a move of the price
changes neither the room nor the loss at a given stop, and a still account needs no new stops.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import NamedTuple

from account.amounts import Trades, value_usd
from account.counted_order import ZERO, CountedOrder
from account.explained import Explained
from account.state import State
from mandate.cover import FARTHEST, NEAREST, TRADE_COST, Cover
from mandate.markets import Markets

Key = tuple[str, bool]  # A market, and whether the side is the long one.
UNBOUNDED = Decimal("Infinity")
# A new stop leaves some room unused, so that funding, or a bot that moves its quotes, does not
# have to move it again at once.
_SPARE_COST, _SPARE_SIZE = Decimal("0.0005"), Decimal("0.25")
_CLEARANCE = Decimal("0.002")  # A stop that is nearer to an opening than this may fire first.
_LEAST_DISTANCE = Decimal("0.001")
_HALVINGS = 16


class Opening(NamedTuple):
    size: Decimal
    price: Decimal
    is_quote: bool  # It rests, or is meant to, and a bot may soon move it.


@dataclass(frozen=True)
class Side:
    held: Cover  # The position, with what is known to have filled.
    openings: tuple[Opening, ...]  # What may still fill, or may have, nearest first.

    @cached_property
    def covers(self) -> list[Cover]:
        return self.covers_with(spare=ZERO)

    def covers_with(self, spare: Decimal) -> list[Cover]:
        """Each way to put the stop between the openings, from the nearest to the farthest."""
        cover = self.held.leaving(sum((each.size * each.price for each in self.openings), ZERO))
        ways = [cover]
        for size, price, is_quote in (each for each in self.openings if cover.reaches(each.price)):
            cover = cover.leaving(-size * price).adding(size * (1 + spare * is_quote), price)
            ways.append(cover)
        return ways

    @cached_property
    def nearest_cover(self) -> Cover:
        return min(self.covers, key=Cover.least_loss_usd)

    def covered(self, stop: Decimal | None) -> int:
        """How many of the openings fill before this stop is reached."""
        reach = -UNBOUNDED if stop is None else self.held.distance(stop) - _CLEARANCE
        return bisect_left(self.openings, reach, key=lambda each: self.held.distance(each.price))

    def loss_usd(self, stop: Decimal | None) -> Decimal:
        if stop is None and self.held.size:
            return UNBOUNDED
        return self.covers[min(self.covered(stop), len(self.covers) - 1)].loss_usd(stop or ZERO)


class Stake(NamedTuple):
    profit_usd: Decimal  # By the better end, since doubt alone must never make a stop fire.
    doubt_usd: Decimal  # How much less it may be.
    sides: Mapping[Key, Side]

    def loss_usd(self, stops: Mapping[Key, Decimal]) -> Decimal:
        """The loss that the limit would count if these stops all fired."""
        losses = (side.loss_usd(stops.get(key)) for key, side in self.sides.items())
        return sum(losses, -self.profit_usd)

    def least_loss_usd(self, distance: Decimal = NEAREST) -> Decimal:
        """With every stop at this distance, or just beyond its openings."""
        covers = (side.nearest_cover for side in self.sides.values())
        return sum((cover.loss_usd(cover.stop(distance)) for cover in covers), -self.profit_usd)

    def wanted(self, limit_usd: Decimal) -> dict[Key, Decimal]:
        """The farthest stops that keep the limit, all the same share away from their marks."""
        stops = _share_out(tuple(self.sides.values()), limit_usd + self.profit_usd)
        return {key: stop for key, stop in zip(self.sides, stops, strict=True) if stop}


def stake_of(account: State, markets: Markets, unfilled: Container[CountedOrder] = ()) -> Stake:
    """The orders in `unfilled` count only for what they are known to have filled."""
    profit, sides = account.profit.of(account.fills), {}
    profit_usd, doubt_usd = profit.best, profit.best - profit.worst
    ours: defaultdict[Key, list[CountedOrder]] = defaultdict(list)
    for order in account.orders.counted:
        if order.client and not order.reduce_only:
            ours[order.coin, order.is_buy].append(order)
    for coin in account.coins_held(markets):
        market = account.fills.markets.get(coin) or Explained(0, ZERO)
        trades, missing = _since_reading(market), market.missing_pnl()
        doubt_usd += missing.best - missing.worst
        profit_usd += ZERO if trades.size else trades.cash_usd
        # The reading may show a fill that has not arrived, and its order must not count twice.
        unexplained = trades.size - (account.fills.size_by_fills(coin) or ZERO)
        mark = account.stand_in_mark(coin) or account.last_mark(coin)
        for is_long, sign in ((False, -1), (True, 1)):
            orders = ours[coin, is_long]
            if not (price := mark or next((order.trade_price for order in orders), None)):
                continue
            held = Cover(is_long, price)
            if sign * trades.size > 0:
                held = Cover(is_long, price, abs(trades.size), -sign * trades.cash_usd)
            # What only closed the other side may have been an exit, and the openings still rest.
            side = _side(held, orders, min(max(sign * unexplained, ZERO), held.size), unfilled)
            if side.held.size or side.held.beyond_usd or side.openings:
                sides[coin, is_long] = _known(side)
    return Stake(profit_usd, doubt_usd, sides)


@lru_cache(maxsize=256)
def _known(side: Side) -> Side:
    """An equal side from an earlier look, whose covers are worked out already."""
    return side


def _since_reading(market: Explained) -> Trades:
    """The position as if it had been entered at the last reading, and the fills since."""
    size, mark = market.last_read()
    return sum(map(Trades.of, market.unread_fills()), Trades(size, -value_usd(size, mark)))


def _side(
    held: Cover, orders: list[CountedOrder], shown: Decimal, unfilled: Container[CountedOrder]
) -> Side:
    openings = []
    for order in sorted(orders, key=lambda order: not order.only_answered):
        size = max(order.most - max(order.heard, order.shown), ZERO)
        known = min(order.only_answered, size)
        in_reading = min(shown, size)
        filled, size, shown = max(known - in_reading, ZERO), size - in_reading, shown - in_reading
        expected = order.expected_price or order.trade_price
        if filled:
            held = held.adding(filled, order.answered_price or expected, is_resting=False)
        if size <= filled or order in unfilled:
            continue
        if order.tpsl == "sl":  # See `Cover.beyond_usd`.
            held = held.leaving((size - filled) * expected)
        else:
            rests = order.oid is not None and order.ended_ms is None and not order.trigger_price
            price = order.price if rests else expected
            openings.append(Opening(size - filled, price, price == order.price))
    return Side(held, tuple(sorted(openings, key=lambda each: held.distance(each.price))))


@lru_cache(maxsize=4)
def _share_out(sides: tuple[Side, ...], room_usd: Decimal) -> tuple[Decimal | None, ...]:
    ways, cost = [side.covers_with(_SPARE_SIZE) for side in sides], TRADE_COST + _SPARE_COST
    # Mostly there is room beyond every opening, and then the nearer ways need no look.
    whole = [covers[-1:] for covers in ways]
    distance = _farthest(whole, cost, room_usd, FARTHEST)
    if all(not c.edge or c.distance(c.edge) + NEAREST < distance for [c] in whole):
        ways = whole
    else:
        distance = _farthest(ways, cost, room_usd, FARTHEST)
    if distance < NEAREST and any(side.openings for side in sides):  # There is nothing to spare.
        ways, cost = [side.covers for side in sides], TRADE_COST
        distance = _farthest(ways, cost, room_usd, NEAREST)
    covers = (cover for _, cover in _cheapest(ways, distance, cost))
    return tuple(cover.stop(distance) if cover.size else None for cover in covers)


def _farthest(ways: list[list[Cover]], cost: Decimal, room_usd: Decimal, most: Decimal) -> Decimal:
    def fits(distance: Decimal) -> bool:
        return sum(usd for usd, _ in _cheapest(ways, distance, cost)) <= room_usd

    near, far = _LEAST_DISTANCE, most
    if fits(far):
        return far
    for _ in range(_HALVINGS):
        middle = (near + far) / 2
        near, far = (middle, far) if fits(middle) else (near, middle)
    return near


def _cheapest(
    ways: Iterable[list[Cover]], distance: Decimal, cost: Decimal
) -> Iterator[tuple[Decimal, Cover]]:
    for covers in ways:
        losses = ((cover.loss_usd(cover.stop(distance), cost), cover) for cover in covers)
        yield min(losses, key=lambda pair: pair[0])
