"""The price at which an order can be expected to trade, which the rules measure from."""

from decimal import Decimal

from mandate.actions import Order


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


def exit_reference_price(order: Order, mark: Decimal, parent: Order | None) -> Decimal:
    """The least favourable price at which this exit is still an ordinary trade."""
    worse = max if order.is_buy else min
    if parent:  # An attached exit does not exist until the market has come to its entry.
        mark = worse(mark, entry_price(parent, mark))
    reference = reference_price(order, mark)
    # Bots price a market trigger from today's mark. The venue fills it within 10% of its trigger,
    # and even its own price is no worse than a close that would pass now.
    return worse(reference, mark) if order.is_market_trigger else reference
