"""Reads the public record that a rehearsal needs."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from mandate.markets import dex_of
from venue.account import read_funding, read_state
from venue.catalog import Catalog, read_catalog
from venue.client import Venue
from venue.history import History, PastUpdate, read_history
from venue.shapes import Fill, Funding, Position
from venue.urls import OFFICIAL_URLS
from venue.weights import ROWS_PER_WEIGHT, WEIGHT_PER_MINUTE, info_weight

PAUSE_SECONDS = 60
T = TypeVar("T")


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    since_ms: int  # The time asked for, or a later one if the venue has dropped fills since.
    history: History
    catalog: Catalog
    positions: dict[str, Position]  # As they are now, by market.
    funding: list[Funding]


class PacedVenue(Venue):
    """Pauses after a third of the weight that Hyperliquid gives an IP address each minute.

    A long history weighs more than all of it, and a guardian on this computer needs it for exits.
    """

    def __init__(self, url: str, warn: Callable[[str], None]) -> None:
        super().__init__(url)
        self._warn, self._weight = warn, 0

    async def info(self, kind: str, shape: type[T], **arguments: Any) -> T:
        if self._weight >= WEIGHT_PER_MINUTE // 3 and self.url in OFFICIAL_URLS.values():
            self._warn("The history is long. Pausing a minute to stay inside the venue's limit.")
            await asyncio.sleep(PAUSE_SECONDS)
            self._weight = 0
        answer = await super().info(kind, shape, **arguments)
        self._weight += info_weight(kind)
        if kind in ROWS_PER_WEIGHT and isinstance(answer, list):
            self._weight += len(answer) // ROWS_PER_WEIGHT[kind]
        return answer


async def has_history(venue: Venue, account: str) -> bool:
    user = account.lower()
    if await venue.info("historicalOrders", list[PastUpdate], user=user):
        return True
    return any(fill.is_perp for fill in await venue.info("userFills", list[Fill], user=user))


async def read_record(url: str, account: str, since_ms: int, warn: Callable[[str], None]) -> Record:
    async with PacedVenue(url, warn) as venue:
        history = await read_history(venue, account, [""], since_ms)
        fills, orders = history.all_fills, [update.order for update in history.updates]
        dexes = {"", *(dex_of(row.coin) for rows in (fills, orders) for row in rows)}
        catalog = await read_catalog(venue, dexes)
        positions: dict[str, Position] = {}
        for dex in dexes.intersection(catalog.dexes):
            state, _ = await read_state(venue, account, dex)
            positions |= {held.position.coin: held.position for held in state.asset_positions}
        since_ms = max(since_ms, history.fills_from_ms)
        times = [*(fill.time for fill in fills), *(order.timestamp for order in orders)]
        funding = await read_funding(venue, account, max(since_ms, min(times))) if times else []
    return Record(
        since_ms=since_ms, history=history, catalog=catalog, positions=positions, funding=funding
    )
