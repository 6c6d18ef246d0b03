"""The price at which an order can be expected to trade, and the bound on an exit's price."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

from msgspec.structs import replace

from mandate.actions import Order, OrderType
from mandate.loose import plain
from mandate.situation import MarketReading

EXIT_BOUND_PERCENT = Decimal(10)  # How much worse than its reference an exit may be priced.
# The market may have left an old mark behind, so the bound widens by this many points a second.
_FRESH_MARK_MS, _WIDER_EACH_SECOND = 5000, 2


def reference_price(order: Order, mark: Decimal) -> Decimal:
    """Where the mark will be when the order reaches the book."""
    trigger, trigger_price = order.kind.trigger, order.trigger_price
    if trigger is None or trigger_price is None:
        return mark
    fires_on_rise = (trigger.tpsl == "sl") == order.is_buy
    fires_now = mark >= trigger_price if fires_on_rise else mark <= trigger_price
    return mark if fires_now else trigger_price


def entry_price(order: Order, mark: Decimal) -> Decimal:
    """Where the mark will be when the order fills."""
    reference = reference_price(order, mark)
    if order.is_market_trigger:  # The venue does not say that its price bounds its fill.
        return reference
    return min(order.price, reference) if order.is_buy else max(order.price, reference)


def mark_when_placed(order: Order, mark: Decimal, parent: Order | None) -> Decimal:
    """An attached exit does not exist until the market has come to its entry."""
    worse = max if order.is_buy else min
    return worse(mark, entry_price(parent, mark)) if parent else mark


def on_tick(price: Decimal, size_decimals: int, is_buy: bool) -> Decimal:
    """Five significant figures, or a whole number, with at most 6 - szDecimals decimals."""
    decimals = max(0, min(4 - price.adjusted(), 6 - size_decimals))
    return price.quantize(Decimal(1).scaleb(-decimals), ROUND_FLOOR if is_buy else ROUND_CEILING)


def within_bound(order: Order, market: MarketReading | None, parent: Order | None) -> Order:
    """The exit, at its bound if it is priced worse than that. Without a mark it has no bound."""
    if market is None or market.mark is None:
        return order
    side, nearer = (1, min) if order.is_buy else (-1, max)
    late_seconds = Decimal(max(market.mark_age_ms - _FRESH_MARK_MS, 0)) / 1000
    percent = EXIT_BOUND_PERCENT + _WIDER_EACH_SECOND * late_seconds
    reference = reference_price(order, mark_when_placed(order, market.mark, parent))
    bound = on_tick(reference * (1 + side * percent / 100), market.size_decimals, order.is_buy)
    # On a very coarse tick the bound is rounded to the wrong side of the market, and cannot fill.
    if side * (bound - reference) < 0:
        bound = on_tick(reference, market.size_decimals, not order.is_buy)
    if bound <= 0 or side * (order.price - bound) <= 0:
        return order
    kind = order.kind
    if kind.trigger and order.trigger_price:
        # The venue rejects a price that is better than its trigger. A trigger beyond the bound has
        # been crossed already, and it still is when it moves to the bound.
        at = nearer(order.trigger_price, bound)
        kind = OrderType(trigger=replace(kind.trigger, price_text=plain(at)))
    return replace(order, price_text=plain(bound), kind=kind)
