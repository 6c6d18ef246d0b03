"""The rules that enforce a client's walls."""

from collections.abc import Iterator
from decimal import Decimal

from mandate.actions import Order, UpdateLeverage
from mandate.case import Case
from mandate.narrowing import Source
from mandate.prices import entry_price
from mandate.refusal import Refused, Remedy, Rule, WouldPass
from mandate.terms import plain

# In a fall the market has passed the trigger by the time that the stop reaches the book.
_STOP_LIMIT_MARGIN_PERCENT = Decimal(1)


def not_its_own(name: int | str) -> Refused:
    message = f"this client has no open order {name}, and it may touch only its own"
    return Refused(Rule.NOT_OWN_EXIT, message)


def not_own_exit(case: Case) -> Iterator[Refused]:
    situation = case.situation
    yield from map(not_its_own, situation.foreign_orders)
    if not situation.walls.own_exits:
        return
    # A repeat of the leverage could arrive after another client's change, and undo it.
    assets = [placed.order.asset for placed in case.orders]
    for asset in case.assets if isinstance(case.action, UpdateLeverage) else assets:
        if (market := situation.markets.get(asset)) and not case.may_close(market.name):
            message = f"this client may not trade {market.name}, and holds nothing there"
            yield Refused(Rule.NOT_OWN_EXIT, message)


def stop_required(
    case: Case, margin_percent: Decimal = _STOP_LIMIT_MARGIN_PERCENT
) -> Iterator[Refused]:
    if (percent := case.situation.walls.stop_within_percent) is None:
        return
    for placed in case.openings:
        order, market = placed.order, placed.market
        if market is None or market.mark is None:  # `stale_data` refuses it.
            continue
        entry = entry_price(order, market.mark)
        furthest = entry * (1 - percent / 100 if order.is_buy else 1 + percent / 100)
        # One stop must cover it all, because the venue cancels the others when one fills.
        attached = (other.order for other in case.orders if other.parent is order)
        if not any(_covers(stop, order.size, entry, furthest, margin_percent) for stop in attached):
            message = (
                f"each opening must carry a stop-loss within {plain(percent)}% of its entry,"
                f" {plain(entry)}"
            )
            text = (
                f"a new order with a stop-loss between {plain(entry)} and {plain(furthest)}"
                " (in the venue's format: a normalTpsl group with a reduce-only stop of the whole"
                f" size, either a market stop or one priced {margin_percent}% past its trigger)"
            )
            with_stop = WouldPass(Remedy.WITH_STOP, text, furthest)
            yield Refused(Rule.STOP_REQUIRED, message, Source.CLIENT, percent, would_pass=with_stop)


def _covers(
    stop: Order, size: Decimal, entry: Decimal, furthest: Decimal, margin_percent: Decimal
) -> bool:
    trigger, at, side = stop.kind.trigger, stop.trigger_price, 1 if stop.is_buy else -1
    if trigger is None or at is None or trigger.tpsl != "sl":
        return False
    margin = 0 if trigger.is_market else at * margin_percent / 100
    can_fill = side * (stop.price - at) >= margin  # Else it would rest while the loss grows.
    return stop.size >= size and side * entry < side * at <= side * furthest and can_fill
