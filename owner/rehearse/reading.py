"""Reads the public record that a rehearsal needs."""

from dataclasses import dataclass

from account.catalog import Catalog
from account.shapes import Fill
from venue.catalog import read_catalog
from venue.client import Venue
from venue.history import Books, PastUpdate, read_books


@dataclass(frozen=True, slots=True, kw_only=True)
class Record(Books):
    since_ms: int  # The time asked for, or a later one if some fills since then are missing.
    catalog: Catalog


async def has_history(venue: Venue, account: str) -> bool:
    user = account.lower()
    if await venue.info("historicalOrders", list[PastUpdate], user=user):
        return True
    return any(fill.is_perp for fill in await venue.info("userFills", list[Fill], user=user))


async def read_record(venue: Venue, account: str, since_ms: int) -> Record:
    books = await read_books(venue, account, (), since_ms)
    history = books.history
    since_ms = max(since_ms, history.fills_from_ms, *(at_ms + 1 for at_ms in history.crowded_ms))
    return Record(
        since_ms=since_ms,
        catalog=await read_catalog(venue, history.dexes),
        history=history,
        positions=books.positions,
        funding=[paid for paid in books.funding if paid.time >= since_ms],
    )
