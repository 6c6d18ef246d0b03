"""Keeps the readings fresh off the orders' path: by the feeds, and over HTTP where they fail."""

import asyncio
from decimal import Decimal
from functools import partial
from itertools import islice

import msgspec

from guardian.account.reader import Reader
from guardian.account.state import MAX_AGE_SECONDS, NEVER, Kind
from guardian.settings import OwnerSettings
from guardian.supervisor import Supervisor
from mandate.markets import dex_of
from venue.feed import Feed
from venue.shapes import AccountState, AssetContext, AssetData, Fill, MarginSummary, OrderUpdate

FETCH_SECONDS = 2
MAX_WATCHED_MARKETS = 400  # The venue allows 1000 subscriptions to an IP address.
_CLOCK_SECONDS = 5
_CATALOG_SECONDS = 600
_ACTIVE_SECONDS = 60
_NO_POSITIONS = AccountState([], MarginSummary(Decimal(0)))
_decode_updates = msgspec.json.Decoder(list[OrderUpdate]).decode


class _Context(msgspec.Struct):
    coin: str
    ctx: AssetContext


class _States(msgspec.Struct, rename="camel"):
    clearinghouse_states: list[tuple[str, AccountState]]


class _Fills(msgspec.Struct):
    fills: list[Fill]


class AccountSync:
    def __init__(self, reader: Reader, settings: OwnerSettings, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self.reader, self.account, self._settings = reader, reader.account, settings
        self.feed = Feed(reader.venue, self._take, self._reconnected)
        reader.has_feed = lambda: self.feed.connected
        for kind in ("orderUpdates", "userFills", "allDexsClearinghouseState"):
            self.feed.subscribe(kind, user=self.account.address)
        self._used_at: dict[str, float] = {}
        self._subscribed: object = None
        self._connections = 0

    def use(self, coin: str) -> None:
        if coin not in self._used_at and len(self._used_at) < MAX_WATCHED_MARKETS:
            self.feed.subscribe("activeAssetCtx", coin=coin)
        self._used_at[coin] = self.account.clock.elapsed()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(1)
            await self.catch_up()

    async def catch_up(self) -> None:
        """Reads what has aged through three quarters of its life."""
        reader, account = self.reader, self.account
        wanted = self._settings.exit_markets.dexes()
        if account.age(Kind.CATALOG) > _CATALOG_SECONDS or not wanted <= reader.catalog_dexes:
            await asyncio.shield(reader.read(Kind.CATALOG))
        self._subscribe_to_markets()
        active = [
            coin
            for coin, at in self._used_at.items()
            if self.account.clock.elapsed() - at < _ACTIVE_SECONDS
        ]
        reads = self._due(active, self._traded_dexes(), 0.75)
        for dex in {"", *account.orders.moved_at}:
            asked_at = reader.positions_asked_at.get(dex, NEVER)
            if self.account.clock.elapsed() - asked_at > _CLOCK_SECONDS and (
                not dex or self.has_moved(dex)
            ):
                reads.append(reader.read(Kind.POSITIONS, dex))
        await asyncio.shield(
            asyncio.gather(*reads, *map(reader.resolve, islice(account.orders.doubted, 5)))
        )

    async def fetch(self, wanted: list[tuple[Kind, str]]) -> None:
        """Reads these afresh, waiting two seconds at most."""
        if reads := [self.reader.read(kind, of) for kind, of in wanted]:
            await asyncio.wait(reads, timeout=FETCH_SECONDS)

            self._settings.refresh()  # The owner may have frozen trading meanwhile.

    async def fetch_positions(self, dex: str, since: float) -> bool:
        """Whether the positions are fresh, and were asked for after `since`, by `elapsed`."""

        def current() -> bool:
            asked_at = self.reader.positions_asked_at.get(dex, NEVER)
            return asked_at >= since and self.account.is_fresh(Kind.POSITIONS, dex)

        deadline = self.account.clock.elapsed() + FETCH_SECONDS
        for _ in range(2):  # The first may join a request that was already on its way.
            if not current() and self.account.clock.elapsed() < deadline:
                await self.fetch([(Kind.POSITIONS, dex)])
        return current()

    async def refresh_missing(self, coins: list[str], *more: asyncio.Task[None]) -> None:
        """Fetches what a request in these markets lacks, waiting two seconds at most."""
        fetching = self._supervisor.start("reading the venue", partial(self._read_missing, coins))
        await asyncio.wait([fetching, *more], timeout=FETCH_SECONDS)

    async def _read_missing(self, coins: list[str]) -> None:
        reader, dexes = self.reader, {dex_of(coin) for coin in coins}
        reads = self._due(coins, dexes, 1)
        if not self.account.is_fresh(Kind.CATALOG):
            reads.append(reader.read(Kind.CATALOG))
        doubted = (order for order in self.account.orders.doubted if order.coin in coins)
        await asyncio.shield(asyncio.gather(*reads, *map(reader.resolve, islice(doubted, 5))))
        for _ in range(2):  # The first may join a request that was already on its way.
            moved = [reader.read(Kind.POSITIONS, dex) for dex in dexes if self.has_moved(dex)]
            await asyncio.shield(asyncio.gather(*moved))
        if self._has_loss_limit() and not self.account.is_fresh(Kind.FILLS):
            await asyncio.shield(reader.read(Kind.FILLS))

    def _due(self, coins: list[str], dexes: set[str], life: float) -> list[asyncio.Task[None]]:
        needed = [(kind, coin) for coin in coins for kind in (Kind.MARK, Kind.LEVERAGE)]
        needed += [(kind, dex) for dex in dexes for kind in (Kind.ORDERS, Kind.POSITIONS)]
        if self._has_loss_limit() and self.account.catalog:
            needed += [
                (Kind.FILLS, ""),
                *((Kind.POSITIONS, d) for d in self.account.catalog.dexes),
            ]
        return [
            self.reader.read(kind, dex_of(of) if kind is Kind.MARK else of)
            for kind, of in needed
            if self.account.age(kind, of) > MAX_AGE_SECONDS[kind] * life
        ]

    def has_moved(self, dex: str) -> bool:
        moved_at = self.account.orders.moved_at.get(dex, NEVER)
        return moved_at > self.reader.positions_asked_at.get(dex, NEVER)

    def _has_loss_limit(self) -> bool:
        policy = self._settings.policy
        local = any(each.max_daily_loss_usd for each in (policy.account, *policy.clients.values()))
        return local or self._settings.mandate.terms.limits.max_daily_loss_usd is not None

    def _traded_dexes(self) -> set[str]:
        """Those of earlier mandates too, while an order of ours may still rest there."""
        known = self.account.catalog.dexes if self.account.catalog else [""]
        unread = {d for d in known if self.account.age(Kind.ORDERS, d) == float("inf")}
        current = self._settings.mandate.terms.limits.markets.dexes()
        return set(known) & (current | (self._settings.exit_markets.dexes() & unread))

    def _subscribe_to_markets(self) -> None:
        basis = (self._settings.mandate.terms.nonce, id(self.account.catalog))
        if basis != self._subscribed:
            self._subscribed = basis
            for perp in self.account.perps_in(self._settings.mandate.terms.limits.markets)[
                :MAX_WATCHED_MARKETS
            ]:
                self.feed.subscribe("activeAssetData", user=self.account.address, coin=perp.name)

    def _reconnected(self) -> None:
        """Orders and fills of the gap are never replayed, so they are read afresh."""
        self._connections += 1
        if self._connections > 1:
            self.account.stamp(Kind.FILLS, "", NEVER)
            for dex in self._traded_dexes():
                self.account.stamp(Kind.ORDERS, dex, NEVER)

    def _take(self, channel: str, data: msgspec.Raw) -> None:
        account, now = self.account, self.account.clock.elapsed()
        if channel == "orderUpdates":
            for update in _decode_updates(data):
                account.orders.take_update(update)
        elif channel == "userFills":
            account.take_fills(msgspec.json.decode(data, type=_Fills).fills)
        elif channel == "activeAssetData":
            asset = msgspec.json.decode(data, type=AssetData)
            account.take_leverage(asset.coin, asset.leverage, now)
            account.take_mark(asset.coin, asset.mark_px, now)
        elif channel == "activeAssetCtx":
            context = msgspec.json.decode(data, type=_Context)
            account.take_mark(context.coin, context.ctx.mark_px, now)
        elif channel == "allDexsClearinghouseState":
            self._take_states(dict(msgspec.json.decode(data, type=_States).clearinghouse_states))

    def _take_states(self, states: dict[str, AccountState]) -> None:
        account, clock = self.account, self.account.clock
        if account.catalog is None or clock.reported_ms is None:
            return
        for dex in account.catalog.dexes:
            state = states.get(dex, _NO_POSITIONS)
            if state.time is not None:
                if state.time > clock.now_ms():  # A lagging feed never sets the clock back.
                    clock.report(state.time)
                account.take_state(dex, state, state.time)
            elif dex not in self.reader.catalog_dexes:
                # Undated, it could predate a fill. That is good enough only for the day's loss.
                account.take_state(dex, state, clock.now_ms())
