"""The venue's books for one account: its fills, its funding and its open positions."""

from dataclasses import dataclass

from account.shapes import Funding, Position
from owner.audit.mandates import Mandates
from venue.account import read_fills, read_funding, read_state, read_twap_fills
from venue.catalog import read_dexes
from venue.client import Venue
from venue.history import History, PastUpdate


@dataclass(frozen=True, slots=True)
class Books:
    history: History
    funding: list[Funding]
    positions: list[Position]


async def read_books(venue: Venue, mandates: Mandates, since_ms: int) -> dict[str, Books]:
    """By account, for each that a mandate names."""
    named = {""}.union(*(terms.limits.markets.dexes() for terms in mandates))
    dexes = [dex for dex in await read_dexes(venue) if dex in named]
    return {user: await _read_one(venue, user, dexes, since_ms) for user in mandates.accounts}


async def _read_one(venue: Venue, account: str, dexes: list[str], since_ms: int) -> Books:
    states = [await read_state(venue, account, dex) for dex in dexes]
    history = History(
        read_at_ms=max(time_ms for _, time_ms in states),
        fills=await read_fills(venue, account, since_ms),
        twap_fills=await read_twap_fills(venue, account, since_ms),
        updates=await venue.info("historicalOrders", list[PastUpdate], user=account),
        open_orders=[],
    )
    funding = await read_funding(venue, account, max(since_ms, history.fills_from_ms))
    return Books(history, funding, [p for state, _ in states for p in state.positions.values()])
