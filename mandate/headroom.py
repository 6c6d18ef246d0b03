"""What a client may still open today."""

from decimal import Decimal
from typing import NamedTuple

from mandate.narrowing import Layers
from mandate.rules import least_notional_room, least_order_room
from mandate.situation import Situation


class Headroom(NamedTuple):
    orders: Decimal
    notional_usd: Decimal  # 0 if format 2's count of it is unknown.
    loss_usd: Decimal | None  # None with no daily loss limit, or with no reading of the loss.
    term_loss_usd: Decimal | None = None  # Likewise, for `max_loss_usd`.


def headroom(limits: Layers, situation: Situation) -> Headroom:
    def left(limit: Decimal | None, _: object, used: Decimal | None) -> Decimal | None:
        return None if limit is None or used is None else max(limit - used, Decimal(0))

    notional = least_notional_room(limits, situation)
    max_loss, source = limits.narrowest["max_loss_usd"]
    return Headroom(
        left(*least_order_room(limits, situation)) or Decimal(0),
        (left(*notional) if notional else None) or Decimal(0),
        left(*limits.narrowest["max_daily_loss_usd"], situation.loss_usd),
        left(max_loss, source, max_loss if situation.count_is_lost else situation.term_loss_usd),
    )
