"""What the guardian must do unasked. Each chore stays in the plan until the venue shows it done.

A chore's `subject` is what it is about, so that the keeper knows it again in the next plan.
"""

from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from account.account import Account
from account.backstop import KeepStop
from account.catalog import Perp
from account.closing import Closing
from account.counted_order import CountedOrder
from account.events import Kind
from mandate.actions import Limit, Order, OrderType, Place, UpdateLeverage
from mandate.refusal import Rule
from mandate.senders import BACKSTOP
from mandate.terms import plain

# How much worse than the mark to price a close, in turn, while none fills. Wide prices fill in a
# fall, but the venue refuses those that are too far from its oracle.
_THROUGH_PERCENT = (5, 10, 5, 10, 2, 1)


class CancelOrder(NamedTuple):
    order: CountedOrder
    perp: Perp
    reason: str

    @property
    def subject(self) -> CountedOrder:
        return self.order


class ClosePosition(NamedTuple):
    perp: Perp
    size: Decimal  # Negative for a short.
    mark: Decimal
    reason: str

    @property
    def subject(self) -> str:
        return self.perp.name

    def action(self, tries: int) -> Place:
        perp, is_buy = self.perp, self.size < 0
        percent = Decimal(_THROUGH_PERCENT[tries % len(_THROUGH_PERCENT)])
        price = perp.through(self.mark, percent, is_buy) or perp.on_tick(self.mark, False)
        size, at_once = plain(abs(self.size)), OrderType(Limit("Ioc"))
        return Place((Order(perp.asset, is_buy, plain(price), size, True, at_once),), "na")


class LowerLeverage(NamedTuple):
    subject: str  # The market.
    action: UpdateLeverage


class ReadBack(NamedTuple):
    """A closing waits for these readings, and for the outcome of the openings in these markets."""

    subject: str  # The reason for the closing.
    readings: list[tuple[Kind, str]]
    coins: list[str]


Chore = CancelOrder | ClosePosition | KeepStop | LowerLeverage | ReadBack


def plan(account: Account) -> list[Chore]:
    if account.catalog is None:
        return []
    perps, now_ms = account.catalog.by_name, account.clock.now_ms()
    going = account.permission.forbidden(account.losses)
    review = account.backstop.review
    going = dict.fromkeys(review.going, Rule.LOSS_LIMIT_TOO_NEAR.value) | going
    going |= dict.fromkeys((stop for stop in review.spare if stop.oid is not None), BACKSTOP)
    # A stop must not take the room among the open orders that was made for a close.
    chores: list[Chore] = [] if account.closings.is_crowded else [*review.stops]
    for closing in account.closings.under_way:
        # A stop protects its position until the venue shows that it is closed.
        ended = (order for order in account.orders.live.values() if closing.cancels(order))
        due = (o for o in ended if not o.reduce_only or closing.is_flat(account, o.coin))
        in_the_way = (order for order in account.closings.in_the_way if order.ended_ms is None)
        going |= dict.fromkeys([*due, *in_the_way], closing.reason)
        chores += _closing_chores(account, closing, perps)
    # An order in flight first waits for its oid, as a cloid may name another order too.
    named = (o for o in going if o.oid is not None or now_ms > (o.expires_ms or now_ms))
    cancels = [CancelOrder(o, perps[o.coin], going[o]) for o in named if o.coin in perps]
    return [*cancels, *chores, *_leverage_chores(account, perps)]


def _closing_chores(account: Account, closing: Closing, perps: dict[str, Perp]) -> Iterator[Chore]:
    held, dexes = closing.held(account), account.listed(closing.markets.dexes())
    readings = [(Kind.POSITIONS, dex) for dex in dexes]
    readings += [(Kind.ORDERS, dex) for dex in dexes if not closing.has_orders(account, dex)]
    for coin, size in held.items():
        mark = account.stand_in_mark(coin) or account.exit_mark(coin) or account.last_mark(coin)
        if not mark:
            readings.append((Kind.MARK, coin))
        elif coin in perps:
            yield ClosePosition(perps[coin], size, mark, closing.reason)
    unshown = {order.coin for order in account.orders.counted if order.is_unshown}
    yield ReadBack(closing.reason, readings, sorted(c for c in unshown if c in closing.markets))


def _leverage_chores(account: Account, perps: dict[str, Perp]) -> Iterator[LowerLeverage]:
    for coin, (most, until) in account.wanted_leverages.items():
        setting = account.leverage(coin)
        if account.clock.elapsed < until and coin in perps and setting and setting.value > most:
            yield LowerLeverage(coin, UpdateLeverage(perps[coin].asset, setting.is_cross, most))
