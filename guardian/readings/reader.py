"""Asks the venue over HTTP for one reading at a time, and makes an event of the answer."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from functools import partial

from account import events
from account.clock import MAX_LAG_MS, NEVER
from account.counted_order import CountedOrder
from account.events import Kind
from account.lacks import Reading
from account.ownership import may_lack_old_orders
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
from guardian.budget import Budget, Use
from guardian.live import LiveAccount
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
_STOP_LOOK_UPS_PER_MINUTE = 24
_DRAFT_SECONDS = 300  # How long the parts of an unfinished list of markets are kept.
_FILLS_AGAIN_PER_SECOND = 10  # Reading fills again thus weighs 30 a minute at most.
_MODE_SECONDS = 300  # An account's mode seldom changes, and weighs ten times its balance.


def key_of(kind: Kind, of: str) -> Reading:
    """One request brings the marks of a whole dex."""
    return kind, dex_of(of) if kind is Kind.MARK else of


class Reader:
    def __init__(
        self, venue: Venue, urgent: Venue, live: LiveAccount, budget: Budget, supervisor: Supervisor
    ) -> None:
        self.venue, self.live, self.budget = venue, live, budget
        self._urgent, self._supervisor, self._user = urgent, supervisor, live.address
        self.asked_at: dict[Hashable, float] = {}  # When each read last began.
        self._dexes_tried: frozenset[str] = frozenset()
        self._orders_tried: set[str] = set()
        self._draft, self._draft_at = CatalogDraft(), NEVER
        self._running: dict[Hashable, asyncio.Task[None]] = {}
        self._look_ups = budget.quota(_LOOK_UPS_PER_MINUTE)
        self._stop_look_ups = budget.quota(_STOP_LOOK_UPS_PER_MINUTE)
        self._complained_at = NEVER
        self._goes_back_at: dict[Kind, float] = {}  # When missing fills may next be asked for.
        self._is_unified, self._mode_read_at = False, NEVER

    def read(self, kind: Kind, of: str = "") -> asyncio.Task[None]:
        """`of` is a market or a dex, as `Kind` says. A failure leaves the reading stale."""
        readers: dict[Kind, Callable[[str, float], Awaitable[None]]] = {
            Kind.MARK: self._marks,
            Kind.LEVERAGE: self._leverage,
            Kind.POSITIONS: partial(self._positions, self.venue),
            Kind.ORDERS: self._orders,
            Kind.FILLS: partial(self._fills, self.venue, Kind.FILLS),
            Kind.TWAP_FILLS: partial(self._fills, self.venue, Kind.TWAP_FILLS),
            Kind.FUNDING: self._funding,
            Kind.MIDNIGHT: self._midnight_price,
            Kind.DEXES: self._dexes,
            Kind.CATALOG: self._catalog,
            Kind.AGENTS: self._agents,
            Kind.ALLOWANCE: self._allowance,
            Kind.TIME: self._time,
            Kind.BALANCE: self._balance,
        }
        key = key_of(kind, of)
        return self._shared(key, partial(readers[kind], key[1], self.live.elapsed()))

    def resolve(self, order: CountedOrder, *, is_backstop: bool = False) -> asyncio.Task[None]:
        """Asks what became of an order. No client can use up the look-ups for the backstop."""

        async def read() -> None:
            name, asked_ms = order.oid or order.cloid or 0, self.live.account.clock.now_ms()
            if is_backstop and self._stop_look_ups.take():
                update = await ask.look_up_order(self.venue, self._user, name)
            else:
                update = await self.look_up(name, is_exit=order.reduce_only)
            self.live.apply(events.LookedUp(name, update, asked_ms))

        return self._shared(order, read)

    async def look_up(self, name: int | str, *, is_exit: bool = False) -> OrderUpdate | None:
        """Exits may use half of the look-ups, so that many of them cannot delay an opening's."""
        if not self._look_ups.take(share=0.5 if is_exit else 1):
            raise MandateError("rate-limited", "too many orders to look up", "wait a minute")
        # After a lost ledger, a cancel passes unless the venue says whose order it names.
        is_urgent = is_exit and may_lack_old_orders(self.live.account)
        return await ask.look_up_order(self._urgent if is_urgent else self.venue, self._user, name)

    def read_positions_for_exit(self, dex: str, *, is_paced: bool = False) -> asyncio.Task[None]:
        """Once the guardian's share of the budget is spent, takes a turn among the exits' reads."""
        asked_at = self.live.elapsed()

        async def read() -> None:
            try:
                return await self._positions(self.venue, dex, asked_at)
            except MandateError as error:
                if error.code != "rate-limited":
                    raise
            turns = self.budget.exit_reads
            await (turns.take_if_free() if is_paced else turns.wait())
            return await self._positions(self._urgent, dex, asked_at)

        return self._shared((Kind.POSITIONS, dex), read)

    def read_for_close_out(self, kind: Kind, of: str) -> asyncio.Task[None]:
        """Goes beyond the guardian's share of the budget, so the caller must keep a pace."""

        async def read_book() -> None:
            await self.budget.exit_reads.take_if_free()
            self.live.apply(events.BookRead(of, await self._urgent.info("l2Book", Book, coin=of)))

        if kind is Kind.POSITIONS:
            return self.read_positions_for_exit(of, is_paced=True)
        if kind is Kind.BOOK:
            return self._shared((kind, of), read_book)
        read_fills = partial(self._fills, self._urgent, kind, of, self.live.elapsed())
        return self._shared((kind, "urgent"), read_fills)

    def _shared(self, key: Hashable, read: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        """Callers that need the same reading share one request."""
        now = self.live.elapsed()

        async def run() -> None:
            try:
                await read()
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

    async def _catalog(self, _: str, asked_at: float) -> None:
        account = self.live.account
        wanted, known = account.settings.exit_markets.dexes() | {""}, account.catalog
        # Exits need this read after a lost ledger, and on a dex that a mandate has just added. So
        # its first try is never refused. Later tries are, or a failing venue would make them spend
        # the exits' reserve.
        tried = self._dexes_tried.union(map(dex_of, known.by_name if known else ()))
        is_new = (known or self.live.has_past) and not wanted <= tried
        self._dexes_tried = wanted
        # The list takes several requests. If each try began again, the tries alone could spend the
        # share of the budget, and none would ever finish.
        if asked_at - self._draft_at > _DRAFT_SECONDS:
            self._draft, self._draft_at = CatalogDraft(), asked_at
        catalog = await read_catalog(self._urgent if is_new else self.venue, wanted, self._draft)
        self.live.apply(events.Listed(catalog, wanted, self._draft_at))
        self._draft_at = NEVER

    async def _agents(self, _: str, asked_at: float) -> None:
        agents = await ask.read_agents(self.venue, self.live.account.settings.terms.owner)
        self.live.apply(events.Agents(frozenset(a.address.lower() for a in agents), asked_at))

    async def _allowance(self, _: str, asked_at: float) -> None:
        if self.budget.actions.is_busy_day():
            with suppress(MandateError):  # The mode that was last known, or the daily cap, stays.
                await self._read_mode(asked_at)
        found = await self.venue.info("userRateLimit", Allowance, user=self._user)
        now_ms = self.live.account.clock.now_ms()
        self.budget.take_allowance(found.n_requests_used, found.n_requests_cap, now_ms)
        self.live.apply(events.Dated(Kind.ALLOWANCE, "", asked_at))

    async def _read_mode(self, asked_at: float) -> None:
        if asked_at - self._mode_read_at > _MODE_SECONDS:
            self._is_unified = await ask.is_unified(self.venue, self._user)
            self._mode_read_at, self.budget.actions.has_daily_cap = asked_at, self._is_unified

    async def _balance(self, _: str, asked_at: float) -> None:
        await self._read_mode(asked_at)
        usdc = await ask.read_spot_usdc(self.venue, self._user) if self._is_unified else None
        self.live.apply(events.Balance(usdc, asked_at))

    async def _time(self, _: str, __: float) -> None:
        self.live.apply(events.VenueTime(await ask.read_time(self.venue)))

    async def _marks(self, dex: str, asked_at: float) -> None:
        meta, contexts = await self.venue.info(
            "metaAndAssetCtxs", tuple[Meta, list[AssetContext]], dex=dex
        )
        names = (listing.name for listing in meta.universe)
        self.live.apply(events.Marks(dict(zip(names, contexts, strict=False)), asked_at))

    async def _leverage(self, coin: str, asked_at: float) -> None:
        data = await self.venue.info("activeAssetData", AssetData, user=self._user, coin=coin)
        self.live.apply(events.LeverageRead(data, asked_at))

    async def _positions(self, venue: Venue, dex: str, asked_at: float) -> None:
        state, venue_ms = await ask.read_state(venue, self._user, dex)
        self.live.apply(events.Positions(dex, state, venue_ms, asked_at))

    async def _orders(self, dex: str, asked_at: float) -> None:
        # After a lost ledger, only this list keeps a client's cancel away from the owner's orders.
        # So its first try is never refused either.
        is_first = may_lack_old_orders(self.live.account) and dex not in self._orders_tried
        self._orders_tried.add(dex)
        venue, shape = self._urgent if is_first else self.venue, list[VenueOrder]
        orders = await venue.info("frontendOpenOrders", shape, user=self._user, dex=dex)
        self.live.apply(events.OrdersListed(dex, orders, asked_at))

    async def _dexes(self, _: str, asked_at: float) -> None:
        """Without the feed, finds where the account holds positions. Recent fills narrow that."""
        if (catalog := self.live.account.catalog) is None:
            return
        dexes = catalog.dexes
        if len(dexes) > _FEW_DEXES:
            recent = await self.venue.info("userFills", list[Fill], user=self._user)
            self.budget.charge(Use.OWN_READS, len(recent) // 20)
            dexes = sorted({dex_of(fill.coin) for fill in recent}.intersection(dexes))
        unread = [dex for dex in dexes if dex not in self.live.account.positions]
        await asyncio.gather(*(self._positions(self.venue, dex, asked_at) for dex in unread))
        self.live.apply(events.Dated(Kind.DEXES, "", asked_at))
        self.live.apply(events.Recount())

    async def _fills(self, venue: Venue, kind: Kind, _: str, asked_at: float) -> None:
        for _try in range(2):  # The local clock may name the wrong day.
            if self.live.account.clock.reported_ms is None:
                await self._positions(self.venue, "", asked_at)
        self.live.apply(events.FillsAsked(kind))
        account, goes_back = self.live.account, asked_at >= self._goes_back_at.get(kind, NEVER)
        now_ms, count = account.clock.now_ms(), 0
        pages = ask.fill_pages if kind is Kind.FILLS else ask.twap_fill_pages
        from_ms = account.fills.read_from_ms(kind, goes_back=goes_back)
        # Each page counts as it comes, so a long history is caught up even if a page is refused.
        async for page in pages(venue, self._user, from_ms):
            self.budget.charge(Use.OWN_READS, len(page) // 20)
            if goes_back:
                count += len(page)
                self._goes_back_at[kind] = asked_at + count // _FILLS_AGAIN_PER_SECOND
            is_last, to_ms = len(page) < ask.FILLS_PER_PAGE, now_ms - MAX_LAG_MS
            to_ms = to_ms if is_last else min(to_ms, max(fill.time for fill in page))
            self.live.apply(events.Filled(page, (kind, to_ms), asked_at if is_last else None))

    async def _funding(self, _: str, asked_at: float) -> None:
        account = self.live.account
        now_ms, from_ms = account.clock.now_ms(), account.profit.funding_read_ms - 2 * MAX_LAG_MS
        async for page in ask.funding_pages(self.venue, self._user, from_ms):
            self.budget.charge(Use.OWN_READS, len(page) // 20)
            is_last = len(page) < ask.LEDGER_UPDATES_PER_PAGE
            to_ms = now_ms if is_last else max(row.time for row in page)
            self.live.apply(events.Funded(page, from_ms, to_ms))

    async def _midnight_price(self, coin: str, _: float) -> None:
        day = self.live.account.clock.now_ms() // DAY_MS
        price = await ask.read_midnight_price(self.venue, coin, day)
        if price := price or self.live.account.last_mark(coin):
            self.live.apply(events.MidnightPrice(coin, day, price))
