"""Asks the venue over HTTP for one reading at a time."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from functools import partial

from account.clock import MAX_LAG_MS, NEVER
from account.counted_order import CountedOrder
from account.shapes import (
    Allowance,
    AssetContext,
    AssetData,
    Book,
    Fill,
    Meta,
    OrderUpdate,
    VenueOrder,
)
from account.state import Account, Kind
from guardian.budget import Budget, Use
from guardian.settings import OwnerSettings
from guardian.shares import Window
from guardian.supervisor import Supervisor
from mandate.errors import MandateError
from mandate.markets import dex_of
from mandate.terms import DAY_MS
from venue import account as ask
from venue.catalog import CatalogDraft, read_catalog
from venue.client import Venue

log = logging.getLogger(__name__)
_FEW_DEXES = 16  # Mainnet has 11, and each can be asked. Testnet has hundreds.
_LOOK_UPS_PER_MINUTE = 40  # So that a lost batch cannot spend what the other readings need.
_DRAFT_SECONDS = 300  # How long the parts of an unfinished list of markets are kept.
_FILLS_AGAIN_PER_SECOND = 10  # Reading fills again thus weighs 30 a minute at most.
_MODE_SECONDS = 300  # An account's mode seldom changes, and weighs ten times its balance.


class Reader:
    def __init__(
        self,
        venue: Venue,
        urgent: Venue,
        account: Account,
        settings: OwnerSettings,
        budget: Budget,
        supervisor: Supervisor,
    ) -> None:
        self.venue, self.account, self.budget = venue, account, budget
        self._settings, self._supervisor, self._clock = settings, supervisor, account.clock
        self.asked_at: dict[Hashable, float] = {}  # When each read last began.
        self.answered_at: dict[Hashable, float] = {}  # When the last one that succeeded began.
        self.catalog_dexes: frozenset[str] = frozenset()
        self._urgent, self._dexes_tried = urgent, self.catalog_dexes
        self._draft, self._draft_at = CatalogDraft(), NEVER
        self._running: dict[Hashable, asyncio.Task[None]] = {}
        self._look_ups = Window(self._clock.elapsed)
        self._complained_at = NEVER
        self._goes_back_at: dict[Kind, float] = {}  # When missing fills may next be asked for.
        self._is_unified, self._mode_read_at = False, NEVER

    def read(self, kind: Kind, of: str = "") -> asyncio.Task[None]:
        """`of` is a market or a dex, as `Kind` says. A failure leaves the reading stale."""
        readers: dict[Kind, Callable[[str, float], Awaitable[None]]] = {
            Kind.MARK: self._marks,
            Kind.LEVERAGE: self._leverage,
            Kind.POSITIONS: self._positions,
            Kind.ORDERS: self._orders,
            Kind.FILLS: partial(self._fills, Kind.FILLS, ask.fill_pages),
            Kind.TWAP_FILLS: partial(self._fills, Kind.TWAP_FILLS, ask.twap_fill_pages),
            Kind.FUNDING: self._funding,
            Kind.MIDNIGHT: self._midnight_price,
            Kind.DEXES: self._dexes,
            Kind.CATALOG: self._catalog,
            Kind.AGENTS: self._agents,
            Kind.ALLOWANCE: self._allowance,
            Kind.TIME: self._time,
            Kind.BALANCE: self._balance,
        }
        return self._shared((kind, of), partial(readers[kind], of, self._clock.elapsed()))

    def resolve(self, order: CountedOrder) -> asyncio.Task[None]:
        """Asks what became of an order."""
        return self._shared(order, partial(self._resolve, order))

    async def look_up(self, name: int | str, *, is_exit: bool = False) -> OrderUpdate | None:
        """Exits may use half of the look-ups, so that many of them cannot delay an opening's."""
        most = _LOOK_UPS_PER_MINUTE // 2 if is_exit else _LOOK_UPS_PER_MINUTE
        if self.budget.is_limited and self._look_ups.total() >= most:
            raise MandateError("rate-limited", "too many orders to look up", "wait a minute")
        self._look_ups.add(1)
        return await ask.look_up_order(self.venue, self.account.address, name)

    def _shared(self, key: Hashable, read: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        """Callers that need the same reading share one request."""
        now = self._clock.elapsed()

        async def run() -> None:
            try:
                await read()
                if isinstance(key, tuple):
                    self.answered_at[key] = now
            except MandateError as error:
                if now - self._complained_at > 60:
                    self._complained_at = now
                    log.warning("cannot read the venue: %s", error)
            finally:
                self._running.pop(key, None)

        if key not in self._running:
            self.asked_at[key] = now
            self._running[key] = self._supervisor.start("reading the venue", run, once=True)
        return self._running[key]

    def read_positions_for_exit(self, dex: str, *, is_paced: bool = False) -> asyncio.Task[None]:
        """Once the guardian's share of the budget is spent, takes a turn among the exits' reads."""

        async def read() -> None:
            try:
                return await self._positions(dex)
            except MandateError as error:
                if error.code != "rate-limited":
                    raise
            turns = self.budget.exit_reads
            await (turns.take_if_free() if is_paced else turns.wait())
            state = await ask.read_state(self._urgent, self.account.address, dex)
            return self.account.take_state(dex, *state)

        return self._shared((Kind.POSITIONS, dex), read)

    def read_book_for_exit(self, coin: str) -> asyncio.Task[None]:
        async def read() -> None:
            await self.budget.exit_reads.take_if_free()
            self.account.take_book(coin, await self._urgent.info("l2Book", Book, coin=coin))

        return self._shared((Kind.BOOK, coin), read)

    def read_fills_for_exit(self) -> asyncio.Task[None]:
        """Goes beyond the guardian's share of the budget, so call it seldom."""

        def pages(_: Venue, user: str, from_ms: int) -> AsyncIterator[list[Fill]]:
            return ask.fill_pages(self._urgent, user, from_ms)

        read = partial(self._fills, Kind.FILLS, pages, "", self._clock.elapsed())
        return self._shared((Kind.FILLS, "urgent"), read)

    async def _catalog(self, _: str, asked_at: float) -> None:
        wanted, known = self._settings.exit_markets.dexes() | {""}, self.account.catalog
        # Exits on a dex that a mandate has just added need this read, so its first try is never
        # refused. Later tries are, or a failing venue would make them spend the exits' reserve.
        is_new = known and not wanted <= {*map(dex_of, known.by_name)} | self._dexes_tried
        self._dexes_tried = wanted
        # The list takes several requests. If each try began again, the tries alone could spend the
        # share of the budget, and none would ever finish.
        if asked_at - self._draft_at > _DRAFT_SECONDS:
            self._draft, self._draft_at = CatalogDraft(), asked_at
        venue = self._urgent if is_new else self.venue
        self.account.catalog = await read_catalog(venue, wanted, self._draft)
        self.account.stamp(Kind.CATALOG, "", self._draft_at)
        self.catalog_dexes, self._draft_at = wanted, NEVER

    async def _agents(self, _: str, asked_at: float) -> None:
        agents = await ask.read_agents(self.venue, self._settings.mandate.terms.owner)
        self.account.agents = {agent.address.lower() for agent in agents}
        self.account.stamp(Kind.AGENTS, "", asked_at)

    async def _allowance(self, _: str, asked_at: float) -> None:
        found = await self.venue.info("userRateLimit", Allowance, user=self.account.address)
        self.budget.take_allowance(found.n_requests_used, found.n_requests_cap)
        self.account.stamp(Kind.ALLOWANCE, "", asked_at)

    async def _balance(self, _: str, asked_at: float) -> None:
        user = self.account.address
        if asked_at - self._mode_read_at > _MODE_SECONDS:
            self._is_unified, self._mode_read_at = await ask.is_unified(self.venue, user), asked_at
        usdc = await ask.read_spot_usdc(self.venue, user) if self._is_unified else None
        self.account.unified_usd = usdc
        self.account.stamp(Kind.BALANCE, "", asked_at)

    async def _time(self, _: str, __: float) -> None:
        self.account.take_time(await ask.read_time(self.venue))

    async def _marks(self, dex: str, asked_at: float) -> None:
        meta, contexts = await self.venue.info(
            "metaAndAssetCtxs", tuple[Meta, list[AssetContext]], dex=dex
        )
        for listing, context in zip(meta.universe, contexts, strict=False):
            self.account.take_context(listing.name, context, asked_at)

    async def _leverage(self, coin: str, asked_at: float) -> None:
        user = self.account.address
        data = await self.venue.info("activeAssetData", AssetData, user=user, coin=coin)
        self.account.take_leverage(coin, data.leverage, asked_at)
        self.account.take_mark(coin, data.mark_px, asked_at)

    async def _positions(self, dex: str, _: float = 0) -> None:
        self.account.take_state(dex, *await ask.read_state(self.venue, self.account.address, dex))

    async def _orders(self, dex: str, asked_at: float) -> None:
        shape, user = list[VenueOrder], self.account.address
        orders = await self.venue.info("frontendOpenOrders", shape, user=user, dex=dex)
        self.account.orders.take_snapshot(dex, orders)
        self.account.stamp(Kind.ORDERS, dex, asked_at)

    async def _dexes(self, _: str, asked_at: float) -> None:
        """Without the feed, finds where the account holds positions. Recent fills narrow that."""
        if (catalog := self.account.catalog) is None:
            return
        dexes = catalog.dexes
        if len(dexes) > _FEW_DEXES:
            recent = await self.venue.info("userFills", list[Fill], user=self.account.address)
            self.budget.charge(Use.OWN_READS, len(recent) // 20)
            dexes = sorted({dex_of(fill.coin) for fill in recent}.intersection(dexes))
        await asyncio.gather(
            *(self._positions(d) for d in dexes if d not in self.account.positions)
        )
        self.account.stamp(Kind.DEXES, "", asked_at)
        self.account.on_reading()

    async def _fills(
        self,
        kind: Kind,
        pages: Callable[[Venue, str, int], AsyncIterator[list[Fill]]],
        _: str,
        asked_at: float,
    ) -> None:
        account, history = self.account, self.account.fills
        for _try in range(2):  # The local clock may name the wrong day.
            if self._clock.reported_ms is None:
                await self._positions("")
        now_ms = self._clock.now_ms()
        history.counted_from_ms = history.counted_from_ms or now_ms - now_ms % DAY_MS - MAX_LAG_MS
        goes_back = asked_at >= self._goes_back_at.get(kind, NEVER)
        from_ms, count = history.read_from_ms(kind, goes_back=goes_back), 0
        # Each page counts as it comes, so a long history is caught up even if a page is refused.
        async for page in pages(self.venue, account.address, from_ms):
            self.budget.charge(Use.OWN_READS, len(page) // 20)
            if goes_back:
                count += len(page)
                self._goes_back_at[kind] = asked_at + count // _FILLS_AGAIN_PER_SECOND
            to_ms = now_ms - MAX_LAG_MS
            if len(page) < ask.FILLS_PER_PAGE:
                account.stamp(kind, "", asked_at)
            else:
                to_ms = min(to_ms, max(fill.time for fill in page))
            account.take_fills(page)
            history.finish_read(kind, to_ms)

    async def _funding(self, _: str, asked_at: float) -> None:
        profit, now_ms = self.account.profit, self._clock.now_ms()
        from_ms = profit.funding_read_ms - 2 * MAX_LAG_MS
        async for page in ask.funding_pages(self.venue, self.account.address, from_ms):
            self.budget.charge(Use.OWN_READS, len(page) // 20)
            is_last = len(page) < ask.LEDGER_UPDATES_PER_PAGE
            profit.take_funding(page, from_ms, now_ms if is_last else max(r.time for r in page))
        self.account.on_reading()

    async def _midnight_price(self, coin: str, _: float) -> None:
        account, day = self.account, self._clock.now_ms() // DAY_MS
        if price := await ask.read_midnight_price(self.venue, coin, day) or account.last_mark(coin):
            account.fills.take_midnight_price(coin, day, price)
            account.on_reading()

    async def _resolve(self, order: CountedOrder) -> None:
        orders, was_named = self.account.orders, order.oid is not None
        # Decided before asking, since only an answer given after this time is conclusive.
        is_overdue = self._clock.now_ms() > (order.expires_ms or order.since_ms) + MAX_LAG_MS
        update = await self.look_up(order.oid or order.cloid or 0, is_exit=order.reduce_only)
        if update and orders.take_update(update) is order:
            # A trigger that has fired and is not among the open orders rests no longer.
            if update.status == "triggered" and was_named and order in orders.doubted:
                orders.give_up(order)
            orders.doubted.pop(order, None)
        elif is_overdue and order.ended_ms is None:
            orders.give_up(order)
