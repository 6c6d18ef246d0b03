"""Asks the venue over HTTP for one reading at a time."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from functools import partial

import msgspec

from guardian.account.open_orders import CountedOrder
from guardian.account.state import MAX_LAG_MS, NEVER, Account, Kind
from guardian.budget import Budget, Use
from guardian.journal.writer import Ledger
from guardian.settings import OwnerSettings
from guardian.supervisor import Supervisor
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
        self,
        venue: Venue,
        account: Account,
        settings: OwnerSettings,
        ledger: Ledger,
        budget: Budget,
        supervisor: Supervisor,
    ) -> None:
        self.venue, self.account = venue, account
        self._settings, self._ledger, self._budget = settings, ledger, budget
        self._supervisor = supervisor
        self.has_feed: Callable[[], bool] = lambda: False
        self.positions_asked_at: dict[str, float] = {}
        self.catalog_dexes: frozenset[str] = frozenset()
        self._running: dict[Hashable, asyncio.Task[None]] = {}
        self._complained_at = NEVER
        if stored := ledger.fact("catalog"):  # Exits need only this, however old.
            account.catalog = msgspec.json.decode(stored, type=Catalog)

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

    def resolve(self, order: CountedOrder) -> asyncio.Task[None]:
        return self._shared(order, partial(self._resolve, order))

    def _shared(self, key: Hashable, read: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        """Fifty callers who miss the same reading make one request."""

        async def run() -> None:
            try:
                await read()
            except MandateError as error:
                if self.account.clock.elapsed() - self._complained_at > 60:
                    self._complained_at = self.account.clock.elapsed()
                    log.warning("cannot read the venue: %s", error)
            finally:
                self._running.pop(key, None)

        if key not in self._running:
            self._running[key] = self._supervisor.start("reading the venue", run)
        return self._running[key]

    async def _catalog(self, _: str) -> None:
        asked_at, wanted = self.account.clock.elapsed(), self._settings.exit_markets.dexes() | {""}
        self.account.catalog = await read_catalog(self.venue, wanted)
        self.catalog_dexes = wanted
        self.account.stamp(Kind.CATALOG, "", asked_at)
        self._ledger.set_fact("catalog", msgspec.json.encode(self.account.catalog))

    async def _agents(self, _: str) -> None:
        asked_at = self.account.clock.elapsed()
        agents = await read_agents(self.venue, self._settings.mandate.terms.owner)
        self.account.agents = {agent.address.lower() for agent in agents}
        self.account.stamp(Kind.AGENTS, "", asked_at)

    async def _marks(self, dex: str) -> None:
        asked_at, shape = self.account.clock.elapsed(), tuple[Meta, list[AssetContext]]
        meta, contexts = await self.venue.info("metaAndAssetCtxs", shape, dex=dex)
        for listing, context in zip(meta.universe, contexts, strict=False):
            self.account.take_mark(listing.name, context.mark_px, asked_at)

    async def _leverage(self, coin: str) -> None:
        asked_at, user = self.account.clock.elapsed(), self.account.address
        data = await self.venue.info("activeAssetData", AssetData, user=user, coin=coin)
        self.account.take_leverage(coin, data.leverage, asked_at)
        self.account.take_mark(coin, data.mark_px, asked_at)

    async def _positions(self, dex: str) -> None:
        asked_at, account = self.account.clock.elapsed(), self.account
        state, state_ms = await read_state(self.venue, account.address, dex)
        account.clock.report(state_ms)
        if account.take_state(dex, state, state_ms) and not self.has_feed():
            account.stamp(Kind.FILLS, "", NEVER)  # A loss may have moved from one to the other.
        account.orders.release(dex, asked_at, state_ms)
        self.positions_asked_at[dex] = asked_at

    async def _orders(self, dex: str) -> None:
        asked_at, account = self.account.clock.elapsed(), self.account
        shape, user = list[VenueOrder], account.address
        orders = await self.venue.info("frontendOpenOrders", shape, user=user, dex=dex)
        account.orders.take_snapshot(dex, orders, account.clock.now_ms())
        # An order that we never saw may have filled just before: positions must be newer still.
        await self._positions(dex)
        account.stamp(Kind.ORDERS, dex, asked_at)

    async def _fills(self, _: str) -> None:
        account = self.account
        if account.clock.reported_ms is None:  # The local clock may name the wrong day.
            await self._positions("")
        asked_at, now_ms = self.account.clock.elapsed(), account.clock.now_ms()
        since_ms = max(account.fills_read_to_ms, now_ms - now_ms % DAY_MS)
        fills = await read_fills(self.venue, account.address, since_ms)
        self._budget.charge(Use.OWN_READS, len(fills) // 20)
        account.take_fills(fills)
        account.close_fills_before(now_ms - _LATE_FILLS_MS)
        account.stamp(Kind.FILLS, "", asked_at)

    async def _resolve(self, order: CountedOrder) -> None:
        orders, name = self.account.orders, order.cloid if order.oid is None else order.oid
        update = await look_up_order(self.venue, self.account.address, name or 0)
        now_ms = self.account.clock.now_ms()
        if update and orders.is_same(order, update.order):
            missed_by_snapshot = order.oid is not None
            orders.take_update(update)
            if update.status == "triggered" and missed_by_snapshot:
                orders.end(order, now_ms)
            if order.oid is not None:
                orders.doubted.discard(order)
                return
        if now_ms - order.since_ms > MAX_LAG_MS:
            orders.end(order, now_ms)
