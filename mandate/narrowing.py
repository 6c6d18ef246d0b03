"""The limits in force: the narrowest of the mandate, the policy and a client's own section."""

from enum import StrEnum
from functools import lru_cache
from typing import Any

from mandate.limits import LIMITS, Limit, Limits
from mandate.limits import Narrowing as Narrowing


class Source(StrEnum):
    MANDATE = "mandate"
    POLICY = "policy"
    CLIENT = "client"


class Layers:
    def __init__(self, mandate: Limits, policy: Narrowing, client: Narrowing) -> None:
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


layers_of = lru_cache(maxsize=256)(Layers)


def _narrowest(limit: Limit, values: list[tuple[Any, Source]]) -> tuple[Any, Source]:
    value, origin = None, Source.MANDATE
    for other, source in values:
        if limit.is_wider(value, other):
            value, origin = other if value is None else limit.unit.narrower(value, other), source
    return value, origin


def describe_limits(layers: Layers) -> dict[str, dict[str, str]]:
    """Each limit in force and where it comes from."""
    return {
        LIMITS[name].flag: {"value": LIMITS[name].show(value), "source": source}
        for name, (value, source) in layers.narrowest.items()
    }
