"""How much of each limit is in use. The rules, and all who show a limit, read these measures."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from mandate.narrowing import Layers, Source
from mandate.situation import MarketReading, Situation

Sides = dict[int, dict[bool, Decimal]]  # USD by asset, then by whether the side is the long one.
_ZERO = Decimal(0)


class Use(NamedTuple):
    limit: Decimal
    source: Source  # Where the limit is set.
    used: Decimal
    counts_as_reached: bool = False  # Whatever is used: a backstop fired, or the count is lost.

    @property
    def left(self) -> Decimal:
        return _ZERO if self.counts_as_reached else max(self.limit - self.used, _ZERO)


def uses(limits: Layers, situation: Situation) -> dict[str, Use]:
    """By the name of each limit that is in force and whose use is known.

    The limits on positions and leverage go by the markets in the situation.
    """
    markets = {asset: market for asset, market in situation.markets.items() if market}
    sides, others_usd = sides_of(markets), situation.other_positions_usd
    is_known = len(sides) == len(markets) and others_usd is not None
    held = (markets[asset].leverage for asset in sides if any(sides[asset].values()))
    used = {
        "max_position_usd": max((max(each.values()) for each in sides.values()), default=_ZERO),
        "max_position_total_usd": total_usd(sides) + (others_usd or 0),
        "max_leverage": max((Decimal(each.value) for each in held if each), default=_ZERO),
    }
    losses = {"max_daily_loss_usd": situation.loss_usd, "max_loss_usd": situation.term_loss_usd}
    found = {"max_daily_orders": daily_orders(limits, situation)}
    if notional := daily_notional(limits, situation):
        found["max_daily_notional_usd"] = notional
    for name, amount in ({**used, **losses} if is_known else losses).items():
        limit, source = limits.narrowest[name]
        is_shut = name == "max_loss_usd" and (situation.count_is_lost or situation.is_stopped_out)
        if limit is not None and (amount is not None or is_shut):
            found[name] = Use(Decimal(limit), source, max(amount or _ZERO, _ZERO), is_shut)
    return found


def sides_of(markets: Mapping[int, MarketReading]) -> Sides:
    """Each position with the openings on its side. A market that lacks a reading is left out."""
    return {
        asset: {is_long: held.side_usd(is_long, market.mark) for is_long in (True, False)}
        for asset, market in markets.items()
        if market.mark is not None and (held := market.exposure) is not None
    }


def total_usd(sides: Sides) -> Decimal:
    return sum((max(market.values()) for market in sides.values()), _ZERO)


def daily_orders(limits: Layers, situation: Situation) -> Use:
    account, client = Decimal(situation.usage.orders), Decimal(situation.client_usage.orders)
    return _fullest(limits.each["max_daily_orders"], account, client)


def daily_notional(limits: Layers, situation: Situation) -> Use | None:
    """None if a count that format 2 needs is missing."""
    each = limits.each["max_daily_notional_usd"]
    if limits.format == 1:
        return _fullest(each, situation.usage.notional_usd, situation.client_usage.notional_usd)
    account, client = situation.filled_or_open_usd, situation.client_filled_or_open_usd
    if account is None or (client is None and any(s is Source.CLIENT for _, s in each)):
        return None
    return _fullest(each, account, client or _ZERO)


def _fullest(each: list[tuple[Any, Source]], account: Decimal, client: Decimal) -> Use:
    """A client's own daily limit counts its own orders. The other two count the whole account's."""
    layers = (
        Use(Decimal(limit), source, client if source is Source.CLIENT else account)
        for limit, source in each
    )
    return min(layers, key=lambda use: use.limit - use.used)
