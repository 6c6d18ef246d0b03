"""The venue's books for one account: its fills, its funding and its open positions."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from owner.audit.mandates import Mandates
from venue.account import read_fills, read_funding, read_state, read_twap_fills
from venue.catalog import read_dexes
from venue.client import Venue
from venue.history import History, PastUpdate
from venue.shapes import Funding, Position

WEIGHT_PER_MINUTE = 400  # A third of the IP address's, which a running guardian needs for exits.
_WEIGHT_PER_READ = _ROWS_PER_WEIGHT = 20
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Books:
    history: History
    funding: list[Funding]
    positions: list[Position]


class PacedVenue(Venue):
    """Waits for a minute whenever its reads have used a minute's weight."""

    def __init__(self, url: str, warn: Callable[[str], None]) -> None:
        super().__init__(url)
        self._warn, self._weight = warn, 0

    async def info(self, kind: str, shape: type[T], **arguments: Any) -> T:
        if self._weight >= WEIGHT_PER_MINUTE:
            self._warn("The history is long. Waiting a minute, to stay in the venue's rate limit.")
            await asyncio.sleep(60)
            self._weight = 0
        answer = await super().info(kind, shape, **arguments)
        if isinstance(answer, list):  # A position's state weighs next to nothing.
            self._weight += _WEIGHT_PER_READ + len(answer) // _ROWS_PER_WEIGHT
        return answer


async def read_books(venue: Venue, mandates: Mandates, since_ms: int) -> dict[str, Books]:
    """By account, for each that a mandate names."""
    async with venue:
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
