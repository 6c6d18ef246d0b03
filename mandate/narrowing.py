"""The limits in force: the narrowest of the mandate, the policy and a client's own section."""

from decimal import Decimal
from enum import StrEnum
from typing import Any

import msgspec

from mandate.markets import Markets
from mandate.terms import Limits


class Source(StrEnum):
    MANDATE = "mandate"
    POLICY = "policy"
    CLIENT = "client"


class Narrowing(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Local limits. One that is None, or wider than the mandate's, changes nothing."""

    markets: Markets | None = None
    max_order_usd: Decimal | None = None
    max_position_usd: Decimal | None = None
    max_leverage: int | None = None
    max_slippage_percent: Decimal | None = None
    max_daily_orders: int | None = None
    max_daily_notional_usd: Decimal | None = None
    max_daily_loss_usd: Decimal | None = None


LIMIT_NAMES = Narrowing.__struct_fields__


class Layers:
    def __init__(self, mandate: Limits, policy: Narrowing, client: Narrowing) -> None:
        self._layers = ((Source.MANDATE, mandate), (Source.POLICY, policy), (Source.CLIENT, client))

    def each(self, name: str) -> list[tuple[Any, Source]]:
        """Every value set for a limit, with where it is set."""
        values = ((getattr(layer, name), source) for source, layer in self._layers)
        return [(value, source) for value, source in values if value is not None]

    def narrowest(self, name: str) -> tuple[Any, Source]:
        """A limit's value in force, and the last layer that narrowed it."""
        value, origin = None, Source.MANDATE
        for other, source in self.each(name):
            if value is not None:
                other = value & other if name == "markets" else min(value, other)
            if other != value:
                value, origin = other, source
        return value, origin
