"""Follows the account at the venue: one websocket, and reads that the guardian's budget allows."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from account.clock import NEVER
from account.shapes import Agent, LedgerUpdate
from guardian.host import Host
from mandate.errors import MandateError
from owner.alerts.state import State
from owner.alerts.strangers import MarkedFill, Strangers
from venue.client import Venue
from venue.feed import Feed
from venue.history import ORDER_ROWS_KEPT, PastUpdate
from venue.weights import ROWS_PER_WEIGHT, info_weight

T = TypeVar("T")
POLL_SECONDS = 12.5  # For what no feed carries. It is told within 15 s, at five reads in 62 s.
_BACKSTOP_SECONDS = 300  # For what a feed carries, in case a message was lost.
_RETRY_SECONDS, _LOOK_UP_SECONDS = 3, 1.5
_LAG_MS = 120_000  # The venue may show an event this long after its time.
_TRANSFERS = "userNonFundingLedgerUpdates"


class _Slice(msgspec.Struct):
    fill: MarkedFill


class _Push(msgspec.Struct, rename="camel"):
    user: str = ""
    fills: list[MarkedFill] = []
    twap_slice_fills: list[_Slice] = []
    non_funding_ledger_updates: list[LedgerUpdate] = []


class _Lookup(msgspec.Struct):
    order: PastUpdate | None = None


class VenueWatch:
    def __init__(
        self,
        url: str,
        host: Host,
        state: State,
        strangers: Strangers,
        pay: Callable[[int], Awaitable[bool]],
        now_ms: Callable[[], int],
    ) -> None:
        self._host, self._state, self._strangers = host, state, strangers
        self._pay, self._now_ms = pay, now_ms
        self.venue = Venue(
            url, timeout_seconds=5, before_read=self._spend, connector=host.connector
        )
        self._feed = Feed(self.venue, self._take_push, self._note_connection)
        self._account = strangers.account
        self._users = list(dict.fromkeys((self._account, strangers.owner)))
        self._paid: list[str] = []  # The kinds of read that are paid for and not yet made.
        self._pushes_transfers: set[str] = set()  # The users whose feed of transfers has spoken.
        self._connections = self._orders_read_for = 0
        self._read_ms: dict[str, int] = dict.fromkeys(("fills", *self._users), 0)
        self._answered_at = NEVER
        for kind in ("orderUpdates", "userFills", "userTwapSliceFills"):
            self._feed.subscribe(kind, user=self._account)
        for user in self._users:
            self._feed.subscribe(_TRANSFERS, user=user)

    @property
    def is_answering(self) -> bool:
        return self._host.elapsed() - self._answered_at < 4 * POLL_SECONDS

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._feed.run())
            tasks.create_task(self._repeat(self._read_agents, lambda: False))
            tasks.create_task(self._repeat(self._read_fills, lambda: self._feed.connected))
            tasks.create_task(self._repeat(self._read_transfers, self._has_transfer_feeds))
            tasks.create_task(self._repeat(self._read_missed_orders, lambda: False))

    def advance(self) -> None:
        """Moves on the time from which the next start, or the next read, must look."""
        if self._feed.connected and self._orders_read_for == self._connections:
            read_ms = min(self._read_ms.values()) - _LAG_MS
            self._state.venue_checked_ms = max(self._state.venue_checked_ms, read_ms)
        # A time taken from a clock that was ahead would hide everything until then.
        self._state.venue_checked_ms = min(self._state.venue_checked_ms, self._now_ms())

    async def look_up(self, oid: int) -> PastUpdate | None:
        with suppress(MandateError, TimeoutError):
            async with asyncio.timeout(_LOOK_UP_SECONDS):
                return (await self._read("orderStatus", _Lookup, self._account, oid=oid)).order
        return None

    async def _repeat(
        self, read: Callable[[], Awaitable[None]], is_fed: Callable[[], bool]
    ) -> None:
        elapsed = self._host.elapsed
        while True:
            began = elapsed()
            try:
                await read()
            except MandateError:
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            await asyncio.sleep(began + POLL_SECONDS - elapsed())
            while is_fed() and elapsed() < began + _BACKSTOP_SECONDS:
                await asyncio.sleep(_RETRY_SECONDS)

    async def _read(self, kind: str, shape: type[T], user: str, rows: int = 0, **more: Any) -> T:
        if not await self._pay(info_weight(kind) + rows // ROWS_PER_WEIGHT.get(kind, 1)):
            raise MandateError("rate-limited", "the request budget has no room for this read")
        self._paid.append(kind)
        answer = await self.venue.info(kind, shape, user=user, **more)
        self._answered_at = self._host.elapsed()
        return answer

    def _spend(self, kind: str) -> None:
        """Stops the client's own resends, which nobody would have paid for."""
        if kind not in self._paid:
            raise MandateError("venue-unreachable", "the venue did not answer a read")
        self._paid.remove(kind)

    async def _read_agents(self) -> None:
        listed = await self._read("extraAgents", list[Agent], self._strangers.owner)
        self._strangers.take_agents(listed, self._now_ms())

    async def _read_fills(self) -> None:
        for fill in await self._read_since("fills", "userFillsByTime", MarkedFill, self._account):
            self._strangers.take_fill(fill)

    async def _read_transfers(self) -> None:
        for user in self._users:
            for update in await self._read_since(user, _TRANSFERS, LedgerUpdate, user):
                self._strangers.take_transfer(update)

    async def _read_since(self, name: str, kind: str, row: Any, user: str) -> list[Any]:
        """One page. After a long one, the next read goes on from its last row."""
        asked_ms = self._now_ms()
        since_ms = max(self._state.venue_checked_ms, min(self._read_ms[name], asked_ms) - _LAG_MS)
        rows = await self._read(kind, list[row], user, startTime=since_ms)
        self._read_ms[name] = rows[-1].time + _LAG_MS if len(rows) >= 500 else asked_ms
        if weight := len(rows) // ROWS_PER_WEIGHT[kind]:
            await self._pay(weight)
        return rows

    async def _read_missed_orders(self) -> None:
        """The venue does not replay the order updates of a time without a connection."""
        await asyncio.sleep(1)
        if (connections := self._connections) == self._orders_read_for and self._feed.connected:
            return
        shape = list[PastUpdate]
        for update in await self._read("historicalOrders", shape, self._account, ORDER_ROWS_KEPT):
            self._strangers.take_update(update)
        self._orders_read_for = connections
        await asyncio.sleep(60)  # This read is the dearest.

    def _has_transfer_feeds(self) -> bool:
        return self._feed.connected and self._pushes_transfers.issuperset(self._users)

    def _note_connection(self) -> None:
        self._connections += 1
        self._pushes_transfers.clear()

    def _take_push(self, channel: str, data: msgspec.Raw) -> None:
        if channel == "orderUpdates":
            for update in msgspec.json.decode(data, type=list[PastUpdate]):
                self._strangers.take_update(update)
        elif channel in ("userFills", "userTwapSliceFills", _TRANSFERS):
            push = msgspec.json.decode(data, type=_Push)
            for fill in (*push.fills, *(piece.fill for piece in push.twap_slice_fills)):
                self._strangers.take_fill(fill)
            for transfer in push.non_funding_ledger_updates:
                self._strangers.take_transfer(transfer)
            if channel == _TRANSFERS:
                self._pushes_transfers.add(push.user.lower())
