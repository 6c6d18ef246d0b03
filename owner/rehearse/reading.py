"""Reads the public record that a rehearsal needs."""

from dataclasses import dataclass

from account.catalog import Catalog
from account.shapes import Fill, Funding, Position
from mandate.markets import dex_of
from venue.account import read_funding, read_state
from venue.catalog import read_catalog
from venue.client import Venue
from venue.history import History, PastUpdate, read_history


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    since_ms: int  # The time asked for, or a later one if some fills since then are missing.
    history: History
    catalog: Catalog
    positions: dict[str, Position]  # As they are now, by market.
    funding: list[Funding]


async def has_history(venue: Venue, account: str) -> bool:
    user = account.lower()
    if await venue.info("historicalOrders", list[PastUpdate], user=user):
        return True
    return any(fill.is_perp for fill in await venue.info("userFills", list[Fill], user=user))


async def read_record(venue: Venue, account: str, since_ms: int) -> Record:
    history = await read_history(venue, account, [""], since_ms)
    fills, orders = history.all_fills, [update.order for update in history.updates]
    dexes = {"", *(dex_of(row.coin) for rows in (fills, orders) for row in rows)}
    catalog = await read_catalog(venue, dexes)
    positions: dict[str, Position] = {}
    for dex in dexes.intersection(catalog.dexes):
        state, _ = await read_state(venue, account, dex)
        positions |= {held.position.coin: held.position for held in state.asset_positions}
    since_ms = max(since_ms, history.fills_from_ms, *(at_ms + 1 for at_ms in history.crowded_ms))
    times = [*(fill.time for fill in fills), *(order.timestamp for order in orders)]
    funding = await read_funding(venue, account, max(since_ms, min(times))) if times else []
    return Record(
        since_ms=since_ms, history=history, catalog=catalog, positions=positions, funding=funding
    )
