"""How large an opening the limits leave room for. A market order this large would pass."""

from decimal import ROUND_DOWN, Decimal

from account.counted_order import ZERO
from account.standing import Standing
from mandate.narrowing import Layers


def position_room_usd(now: Standing, market: str | None = None, is_buy: bool = True) -> Decimal:
    """On one side of a market, or without a market on the fullest side of any."""
    if (each := now.uses.get("max_position_usd")) is None:
        return ZERO
    used = each.used if market is None else now.sides_usd.get(market, (ZERO, ZERO))[is_buy]
    total = now.uses.get("max_position_total_usd")
    return in_whole_cents(min(each.limit - used, total.left if total else each.limit))


def largest_opening_usd(now: Standing, limits: Layers, market: str, is_buy: bool) -> Decimal:
    if now.stoppages or (daily := now.uses.get("max_daily_notional_usd")) is None:
        return ZERO
    most, _ = limits.narrowest["max_order_usd"]
    stoppable = most if now.opening_room_usd is None else now.opening_room_usd
    return in_whole_cents(min(most, daily.left, stoppable, position_room_usd(now, market, is_buy)))


def in_whole_cents(usd: Decimal) -> Decimal:
    return max(usd, ZERO).quantize(Decimal("0.01"), ROUND_DOWN)
