"""Asks the venue over HTTP for one reading at a time."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from functools import partial

import msgspec

from guardian.account.open_orders import Tracked
from guardian.account.state import MAX_LAG_MS, NEVER, Kind, Readings
from guardian.budget import Budget, Use
from guardian.clock import elapsed
from guardian.journal.writer import Ledger
from guardian.settings import Standing
from mandate.errors import MandateError
from mandate.terms import DAY_MS
from venue.account import look_up_order, read_agents, read_fills, read_state
from venue.catalog import Catalog, read_catalog
from venue.client import Venue
from venue.shapes import AssetContext, AssetData, Meta, VenueOrder

log = logging.getLogger(__name__)
_LATE_FILLS_MS = 10_000  # How long after its own time a fill may first show up.


class Reader:
    def __init__(
        self, venue: Venue, readings: Readings, standing: Standing, ledger: Ledger, budget: Budget
    ) -> None:
        self.venue, self.readings = venue, readings
        self._standing, self._ledger, self._budget = standing, ledger, budget
        self.has_feed: Callable[[], bool] = lambda: False
        self.positions_asked_at: dict[str, float] = {}
        self.catalog_dexes: frozenset[str] = frozenset()
        self._running: dict[Hashable, asyncio.Task[None]] = {}
        self._complained_at = NEVER
        if stored := ledger.fact("catalog"):  # Exits need only this, however old.
            readings.catalog = msgspec.json.decode(stored, type=Catalog)

    def read(self, kind: Kind, of: str = "") -> asyncio.Task[None]:
        """`of` is a market for leverage and otherwise a dex. A failure leaves the reading stale."""
        readers = {
            Kind.MARK: self._marks,
            Kind.LEVERAGE: self._leverage,
            Kind.POSITIONS: self._positions,
            Kind.ORDERS: self._orders,
            Kind.FILLS: self._fills,
            Kind.CATALOG: self._catalog,
            Kind.AGENTS: self._agents,
        }
        return self._shared((kind, of), partial(readers[kind], of))

    def resolve(self, order: Tracked) -> asyncio.Task[None]:
        return self._shared(order, partial(self._resolve, order))

    def stop(self) -> None:
        for task in self._running.values():
            task.cancel()

    def _shared(self, key: Hashable, read: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        """Fifty callers who miss the same reading make one request."""

        async def run() -> None:
            try:
                await read()
            except MandateError as error:
                if elapsed() - self._complained_at > 60:
                    self._complained_at = elapsed()
                    log.warning("cannot read the venue: %s", error)
            finally:
                del self._running[key]

        if key not in self._running:
            self._running[key] = asyncio.create_task(run())
        return self._running[key]

    async def _catalog(self, _: str) -> None:
        asked_at, wanted = elapsed(), self._standing.exit_markets.dexes() | {""}
        self.readings.catalog = await read_catalog(self.venue, wanted)
        self.catalog_dexes = wanted
        self.readings.stamp(Kind.CATALOG, "", asked_at)
        self._ledger.set_fact("catalog", msgspec.json.encode(self.readings.catalog))

    async def _agents(self, _: str) -> None:
        asked_at = elapsed()
        agents = await read_agents(self.venue, self._standing.mandate.terms.owner)
        self.readings.agents = {agent.address.lower() for agent in agents}
        self.readings.stamp(Kind.AGENTS, "", asked_at)

    async def _marks(self, dex: str) -> None:
        asked_at, shape = elapsed(), tuple[Meta, list[AssetContext]]
        meta, contexts = await self.venue.info("metaAndAssetCtxs", shape, dex=dex)
        for listing, context in zip(meta.universe, contexts, strict=False):
            self.readings.take_mark(listing.name, context.mark_px, asked_at)

    async def _leverage(self, coin: str) -> None:
        asked_at, user = elapsed(), self.readings.account
        data = await self.venue.info("activeAssetData", AssetData, user=user, coin=coin)
        self.readings.take_leverage(coin, data.leverage, asked_at)
        self.readings.take_mark(coin, data.mark_px, asked_at)

    async def _positions(self, dex: str) -> None:
        asked_at, readings = elapsed(), self.readings
        state, state_ms = await read_state(self.venue, readings.account, dex)
        readings.clock.report(state_ms)
        if readings.take_state(dex, state, state_ms) and not self.has_feed():
            readings.stamp(Kind.FILLS, "", NEVER)  # A loss may have moved from one to the other.
        readings.book.release(dex, asked_at, state_ms)
        self.positions_asked_at[dex] = asked_at

    async def _orders(self, dex: str) -> None:
        asked_at, readings = elapsed(), self.readings
        shape, user = list[VenueOrder], readings.account
        orders = await self.venue.info("frontendOpenOrders", shape, user=user, dex=dex)
        readings.book.take_snapshot(dex, orders, readings.clock.now_ms())
        # An order that we never saw may have filled just before: positions must be newer still.
        await self._positions(dex)
        readings.stamp(Kind.ORDERS, dex, asked_at)

    async def _fills(self, _: str) -> None:
        readings = self.readings
        if readings.clock.reported_ms is None:  # The local clock may name the wrong day.
            await self._positions("")
        asked_at, now_ms = elapsed(), readings.clock.now_ms()
        since_ms = max(readings.fills_read_to_ms, now_ms - now_ms % DAY_MS)
        fills = await read_fills(self.venue, readings.account, since_ms)
        self._budget.charge(Use.OWN_READS, len(fills) // 20)
        readings.take_fills(fills)
        readings.close_fills_before(now_ms - _LATE_FILLS_MS)
        readings.stamp(Kind.FILLS, "", asked_at)

    async def _resolve(self, order: Tracked) -> None:
        book, name = self.readings.book, order.cloid if order.oid is None else order.oid
        update = await look_up_order(self.venue, self.readings.account, name or 0)
        now_ms = self.readings.clock.now_ms()
        if update and book.is_same(order, update.order):
            missed_by_snapshot = order.oid is not None
            book.take_update(update)
            if update.status == "triggered" and missed_by_snapshot:
                book.end(order, now_ms)
            if order.oid is not None:
                book.doubted.discard(order)
                return
        if now_ms - order.since_ms > MAX_LAG_MS:
            book.end(order, now_ms)
