"""What a client may still open today."""

from decimal import Decimal
from typing import NamedTuple

from mandate.narrowing import Layers
from mandate.rules import least_room
from mandate.situation import Situation


class Headroom(NamedTuple):
    orders: Decimal
    notional_usd: Decimal
    loss_usd: Decimal | None  # None with no loss limit, or with no reading of the loss.


def headroom(limits: Layers, situation: Situation) -> Headroom:
    def left(limit: Decimal, _: object, used: Decimal) -> Decimal:
        return max(limit - used, Decimal(0))

    loss_limit, loss = limits.narrowest["max_daily_loss_usd"], situation.loss_usd
    return Headroom(
        left(*least_room(limits, situation, "orders")),
        left(*least_room(limits, situation, "notional_usd")),
        None if loss is None or loss_limit[0] is None else left(*loss_limit, loss),
    )
