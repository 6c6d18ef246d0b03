"""The limits in force: the narrowest of the mandate, the policy and a client's own section."""

from decimal import Decimal
from enum import StrEnum
from functools import lru_cache
from typing import Any

from mandate.limits import LIMITS, Limit
from mandate.limits import Narrowing as Narrowing
from mandate.terms import Terms
from mandate.walls import DEFAULT_WALLS, EXITS, Walls


class Source(StrEnum):
    MANDATE = "mandate"
    POLICY = "policy"
    CLIENT = "client"


class Layers:
    def __init__(
        self, terms: Terms, policy: Narrowing, client: Narrowing, walls: Walls = DEFAULT_WALLS
    ) -> None:
        self.walls = walls
        self.format, mandate = terms.format, terms.limits
        layers = ((Source.MANDATE, mandate), (Source.POLICY, policy), (Source.CLIENT, client))
        # For each limit: every value set for it, with where it is set.
        self.each: dict[str, list[tuple[Any, Source]]] = {
            name: [
                (v, source) for source, layer in layers if (v := getattr(layer, name)) is not None
            ]
            for name in LIMITS
        }
        # For each limit: the value in force, and the last layer that narrowed it.
        self.narrowest = {name: _narrowest(LIMITS[name], self.each[name]) for name in LIMITS}
        # The loss at which positions are closed. One client's limit must not close the account's.
        losses = [usd for usd, source in self.each["max_loss_usd"] if source is not Source.CLIENT]
        self.close_out_usd: Decimal | None = min(losses) if mandate.closes_at_max_loss else None


layers_of = lru_cache(maxsize=256)(Layers)


def _narrowest(limit: Limit, values: list[tuple[Any, Source]]) -> tuple[Any, Source]:
    value, origin = None, Source.MANDATE
    for other, source in values:
        if limit.is_wider(value, other):
            value, origin = other if value is None else limit.unit.narrower(value, other), source
    return value, origin


def describe_limits(layers: Layers) -> dict[str, dict[str, str]]:
    """Each limit in force and where it comes from."""
    described = {}
    for name, (value, source) in layers.narrowest.items():
        limit = LIMITS[name]
        if value is not None or layers.format in limit.wordings:
            described[limit.flag] = {"value": limit.show(value), "source": source}
        if value is not None and name == "max_loss_usd":
            closes = value == layers.close_out_usd
            described["at-max-loss"] = {
                "value": "close" if closes else "stop",
                "source": source if source is Source.CLIENT else Source.MANDATE,
            }
    walls = layers.walls.shown()
    if walls or any(s is Source.CLIENT for each in layers.each.values() for _, s in each):
        walls.setdefault(EXITS, "own")
    for key, text in walls.items():
        described[key] = {"value": text, "source": Source.CLIENT}
    return described
