"""The limits in force: the narrowest of the mandate, the policy and a client's own section."""

from decimal import Decimal
from enum import StrEnum
from functools import lru_cache
from typing import Any

import msgspec

from mandate.loose import LIMITS, spell_limit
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
        layers = ((Source.MANDATE, mandate), (Source.POLICY, policy), (Source.CLIENT, client))
        # For each limit: every value set for it, with where it is set.
        self.each: dict[str, list[tuple[Any, Source]]] = {
            name: [
                (v, source) for source, layer in layers if (v := getattr(layer, name)) is not None
            ]
            for name in LIMIT_NAMES
        }
        # For each limit: the value in force, and the last layer that narrowed it.
        self.narrowest = {name: _narrowest(values) for name, values in self.each.items()}


layers_of = lru_cache(maxsize=256)(Layers)


def _narrowest(values: list[tuple[Any, Source]]) -> tuple[Any, Source]:
    value, origin = None, Source.MANDATE
    for other, source in values:
        if value is not None:
            other = value & other if isinstance(other, Markets) else min(value, other)
        if other != value:
            value, origin = other, source
    return value, origin


def describe_limits(layers: Layers) -> dict[str, dict[str, str]]:
    """Each limit in force and where it comes from."""
    bounds = {name: layers.narrowest[name] for name in LIMITS}
    return {
        LIMITS[name][0]: {"value": spell_limit(name, value), "source": source}
        for name, (value, source) in bounds.items()
    }
