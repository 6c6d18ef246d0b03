"""Reads the list of markets."""

from collections.abc import Collection
from dataclasses import dataclass, field

from account.catalog import Catalog, Perp
from account.shapes import Dex, Meta
from mandate.markets import dex_of
from venue.client import Venue

_FEW_DEXES = 3  # For more than this, one request brings the markets of all.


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
    if len(set(dexes).intersection(wanted)) > _FEW_DEXES and not draft.metas:
        # The venue's docs and its SDKs disagree on whether each item is a pair.
        items = await venue.info("allPerpMetas", list[Meta | tuple[Meta, object] | None])
        metas = (item[0] if isinstance(item, tuple) else item for item in items)
        draft.metas = {
            dex_of(meta.universe[0].name): meta for meta in metas if meta and meta.universe
        }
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
