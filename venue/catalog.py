"""Which perp each asset id stands for."""

from collections.abc import Collection
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property

import msgspec

from mandate.prices import on_tick
from venue.client import Venue
from venue.shapes import Dex, Meta


class Perp(msgspec.Struct, frozen=True, kw_only=True):
    asset: int
    name: str
    size_decimals: int
    max_leverage: int
    usdc_collateral: bool
    delisted: bool

    def on_tick(self, price: Decimal, is_buy: bool) -> Decimal:
        return on_tick(price, self.size_decimals, is_buy)

    def through(self, reference: Decimal, percent: Decimal, is_buy: bool) -> Decimal:
        """The price that is this much worse than `reference`, and no more."""
        return self.on_tick(reference * (100 + (percent if is_buy else -percent)) / 100, is_buy)


class Catalog(msgspec.Struct, frozen=True, dict=True):
    dexes: list[str]  # All that the venue has. The first is "".
    perps: dict[int, Perp]  # Of the dexes that were asked for.

    @cached_property
    def by_name(self) -> dict[str, Perp]:
        return {perp.name: perp for perp in self.perps.values()}


async def read_dexes(venue: Venue) -> list[str]:
    return [dex.name if dex else "" for dex in await venue.info("perpDexs", list[Dex | None])]


@dataclass(slots=True)
class CatalogDraft:
    """The answers so far. A reading that was cut short goes on from here."""

    dexes: list[str] = field(default_factory=list)
    metas: dict[str, Meta] = field(default_factory=dict)


async def read_catalog(
    venue: Venue, wanted: Collection[str], draft: CatalogDraft | None = None
) -> Catalog:
    draft, perps = draft or CatalogDraft(), {}
    dexes = draft.dexes = draft.dexes or await read_dexes(venue)
    for position, dex in enumerate(dexes):
        if dex not in wanted:
            continue
        meta = draft.metas[dex] = draft.metas.get(dex) or await venue.info("meta", Meta, dex=dex)
        # Delisted perps keep their place, so they are numbered too.
        first = 100_000 + 10_000 * position if position else 0
        for asset, listing in enumerate(meta.universe, first):
            perps[asset] = Perp(
                asset=asset,
                name=listing.name,
                size_decimals=listing.sz_decimals,
                max_leverage=listing.max_leverage,
                usdc_collateral=not position or meta.collateral_token == 0,
                delisted=listing.is_delisted,
            )
    return Catalog(dexes, perps)
