"""Says in USD where a stop-loss protects less than it seems to. The figures are the account's."""

from collections.abc import Iterator
from decimal import Context, Decimal
from typing import NamedTuple

from account.events import Kind
from account.protection import StopLoss, liquidation_price, loss_usd, protection
from account.standing import stop_losses
from guardian.front.access import FETCH_SECONDS
from guardian.front.v1.answers import OrderResult
from guardian.front.v1.call import Call
from guardian.front.v1.results import entry_price_of
from journal.entries import RequestEntry
from mandate.actions import orders_of
from mandate.refusal import cents
from mandate.terms import plain

_FAR = Decimal("0.25")  # As a share of the entry price.


class Risk(NamedTuple):
    """A position, or the one that an order opens."""

    market: str
    size: Decimal  # Negative for a short.
    entry: Decimal
    mark: Decimal  # From where the price moves against it.
    liquidation: Decimal | None


def about_stop(call: Call, risk: Risk, trigger: Decimal) -> Iterator[str]:
    stop, usd = f"the stop-loss at {plain(trigger)}", loss_usd(risk.size, risk.entry, trigger)
    if risk.liquidation and loss_usd(risk.size, risk.liquidation, trigger) >= 0:
        price = Context(prec=5).create_decimal(risk.liquidation)
        lost = cents(loss_usd(risk.size, risk.entry, risk.liquidation))
        yield (
            f"{stop} protects nothing: the position is liquidated first, at about {plain(price)},"
            f" which loses {lost} USD or more; move the stop nearer, or use less leverage"
        )
    elif (share := usd / abs(risk.size * risk.entry)) >= _FAR:
        yield f"{stop} is {share:.0%} from the entry, and would lose {cents(usd)} USD"
    room_usd = call.view.close_out_room_usd()
    if room_usd is not None and loss_usd(risk.size, risk.mark, trigger) > room_usd:
        yield (
            f"{stop} would not be reached: after about {cents(room_usd)} USD more of loss, the"
            " owner's loss limit closes every position, and nothing opens again"
        )


def about_uncovered(market: str, size: Decimal, uncovered: Decimal, mark: Decimal) -> str:
    part = f"{plain(uncovered)} of the " if uncovered < abs(size) else "the "
    return (
        f"no stop-loss covers {part}{plain(abs(size))} {market}, which is worth"
        f" {cents(uncovered * mark)} USD; a stop that is set on the position covers all of it"
    )


def about_order(call: Call, entry: RequestEntry, result: OrderResult) -> Iterator[str]:
    """Of its own stop-loss, and of the whole position once the order has filled."""
    order, view, name = orders_of(entry.action)[0], call.view, result.market
    market, side = entry.situation.markets[order.asset], 1 if order.is_buy else -1
    if order.reduce_only or name not in view.perps() or not (market and market.leverage):
        return
    price, held = entry_price_of(entry, result), view.holding(name).size
    own = [each for each in result.attached if each.kind == "stop_loss" and not each.error]
    if own and (trigger := own[0].trigger_price):
        size = side * order.size
        margin_usd = order.size * price / market.leverage.value
        if market.leverage.is_cross:
            margin_usd = max(view.balance_usd(name), margin_usd)
        liquidation = liquidation_price(size, price, margin_usd, call.perp(name).max_leverage)
        risk = Risk(name, size, price, price, liquidation)
        yield from about_stop(call, risk, trigger)
    known = view.order(result.oid) if result.oid else None
    to_fill = known.size if known else order.size * (result.status != "filled")
    if side * held > 0:
        stops = stop_losses(view.orders(), name, order.is_buy)
        waiting = (each for each in own if each.awaits_fill or not result.sent)
        stops += (StopLoss(each.trigger_price or price, order.size) for each in waiting)
        after = held + side * to_fill
        if stops and (uncovered := protection(after, price, stops).uncovered):
            yield f"with this order, {about_uncovered(name, after, uncovered, price)}"


async def fetch_balance(call: Call) -> None:
    if not call.view.is_fresh(Kind.BALANCE):
        await call.access.fetch([(Kind.BALANCE, "")], FETCH_SECONDS)
