"""Fetches the readings that the account says it lacks, at a pace that the budget can bear."""

import asyncio
from collections.abc import Iterable
from functools import partial

from account import lacks
from account.clock import NEVER
from account.counted_order import CountedOrder
from account.events import Kind
from account.lacks import Due, Reading
from account.valuation import held_coins
from guardian.readings.feeds import AccountFeeds
from guardian.readings.reader import Reader, key_of
from guardian.supervisor import Supervisor

FETCH_SECONDS = 2  # The longest that a request waits for a missing reading.
MAX_WATCHED_MARKETS = 220  # Each takes up to two of the 1000 subscriptions of an IP address.
_LOOK_UPS_AT_ONCE = 10
# Of positions, in a minute, so that no client can spend the guardian's share or fill the turns.
_ON_DEMAND_READS, _READS_FOR_EXITS = 30, 10
_FILLS_ON_DEMAND = 6  # Likewise, of each kind of fills.
_FEED_SECONDS = 0.25  # How long a fill that the feed should bring is waited for.


class AccountSync:
    def __init__(self, reader: Reader, supervisor: Supervisor) -> None:
        self.reader, self.live, self._elapsed = reader, reader.live, reader.live.elapsed
        self._supervisor = supervisor
        self.feed = AccountFeeds(reader.venue, self.live)
        self._subscribed: object = None
        self._urgent_at: dict[Reading, float] = {}
        self._on_demand = reader.budget.quota(_ON_DEMAND_READS)
        self._for_exits = reader.budget.quota(_READS_FOR_EXITS)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(1)
            self._start_due_reads()  # Nothing is awaited, so a stalled read holds up no other.

    async def catch_up(self) -> None:
        """The first readings after a start."""
        self.subscribe()
        await asyncio.wait([self.reader.read(Kind.CATALOG)])
        if reads := self._start_due_reads():
            await asyncio.wait(reads)

    async def fetch(self, wanted: Iterable[Reading], seconds: float = FETCH_SECONDS) -> None:
        """Reads these afresh, waiting `seconds` at most."""
        if reads := [self.reader.read(*reading) for reading in wanted]:
            await asyncio.wait(reads, timeout=seconds)

    async def fetch_positions(self, dex: str, since: float, seconds: float = FETCH_SECONDS) -> bool:
        """Whether the positions are fresh, and were asked for after `since`, by `elapsed`."""
        deadline = self._elapsed() + seconds
        for _ in range(2):  # The first may join a request that was already on its way.
            is_current = self.live.account.has_positions_since(dex, since)
            if not is_current and self._elapsed() < deadline and self._on_demand.take():
                await self.fetch([(Kind.POSITIONS, dex)], deadline - self._elapsed())
        return self.live.account.has_positions_since(dex, since)

    async def fetch_positions_for_exit(self, dex: str, seconds: float) -> bool:
        """Like `fetch_positions` from now, also when the guardian's share of reads is spent."""
        since = self._elapsed()
        if await self.fetch_positions(dex, since, seconds):
            return True
        is_answered = self.live.account.positions_asked_at.get(dex, NEVER) >= since
        left = since + seconds - self._elapsed()
        if not is_answered and left > 0 and self._for_exits.take():
            await asyncio.wait([self.reader.read_positions_for_exit(dex)], timeout=left)
        return self.live.account.has_positions_since(dex, since)

    async def refresh_missing(self, coins: list[str], *more: asyncio.Task[None]) -> None:
        """Fetches what a request in these markets lacks, waiting two seconds at most."""
        fetching = self._supervisor.start(
            "reading the venue", partial(self._read_missing, coins), once=True
        )
        await asyncio.wait([fetching, *more], timeout=FETCH_SECONDS)

    async def _read_missing(self, coins: list[str]) -> None:
        account = self.live.account
        unsure = (o for o in lacks.unsure_orders(account) if o.coin in coins or o.is_unshown)
        if reads := self._read_rested(lacks.stale(account, coins)) + self._resolve(unsure):
            await asyncio.wait(reads)
        for dex, moved_at in lacks.moved_dexes(self.live.account):
            await self.fetch_positions(dex, moved_at)
        if self.live.account.misses_fills() and self.feed.connected:
            await asyncio.sleep(_FEED_SECONDS)
        pause = 60 / self.reader.budget.scaled(_FILLS_ON_DEMAND)
        for kind in (Kind.FILLS, Kind.TWAP_FILLS):
            if self.live.account.misses_fills() and self._has_rested((kind, ""), pause):
                await self.fetch([(kind, "")])

    def _start_due_reads(self) -> list[asyncio.Task[None]]:
        self.subscribe()
        account, now, reads = self.live.account, self._elapsed(), []
        due = [each for each in lacks.due(account) if self._is_rested(each)]
        for kind, of, rest_seconds in lacks.urgent(account):
            if now - self._urgent_at.get((kind, of), NEVER) >= rest_seconds:
                self._urgent_at[kind, of] = now
                reads.append(self.reader.read_for_close_out(kind, of))
        # No look-up finds a stop whose cloid the venue has dropped, so a client's is tried seldom.
        stops = set(account.backstop.in_place().values())
        rests = {
            o: 5 if o.size or o.oid or o in stops else 30 for o in lacks.doubted_orders(account)
        }
        doubted = (order for order, seconds in rests.items() if self._has_rested(order, seconds))
        return [self.reader.read(kind, of) for kind, of, _ in due] + self._resolve(doubted) + reads

    def _read_rested(self, wanted: list[Due]) -> list[asyncio.Task[None]]:
        return [self.reader.read(each.kind, each.of) for each in wanted if self._is_rested(each)]

    def _is_rested(self, due: Due) -> bool:
        return self._has_rested(key_of(due.kind, due.of), due.rest_seconds)

    def _has_rested(self, read: Reading | CountedOrder, seconds: float) -> bool:
        return self._elapsed() - self.reader.asked_at.get(read, NEVER) >= seconds

    def _resolve(self, orders: Iterable[CountedOrder]) -> list[asyncio.Task[None]]:
        asked_at, counted = self.reader.asked_at, self.live.account.orders.counted
        for gone in [k for k in asked_at if isinstance(k, CountedOrder) and k not in counted]:
            del asked_at[gone]
        # The backstop's stops come first. Then come openings, which count until they are resolved.
        stops = set(self.live.account.backstop.in_place().values())
        in_turn = sorted(
            orders, key=lambda o: (o not in stops, o.reduce_only, asked_at.get(o, NEVER))
        )
        return [self.reader.resolve(o, is_backstop=o in stops) for o in in_turn[:_LOOK_UPS_AT_ONCE]]

    def subscribe(self) -> None:
        account = self.live.account
        markets, user = account.settings.markets, account.address
        # The backstop shares its room out by the marks, so they must come without delay.
        priced = {**account.used_at, **dict.fromkeys(held_coins(account))}
        if self._subscribed == (basis := (markets, account.catalog, priced.keys())):
            return
        self._subscribed = basis
        # Asking for the open orders of every dex would take most of the guardian's share.
        for dex in filter(None, account.listed(markets.dexes())):
            self.feed.subscribe("openOrders", user=user, dex=dex)
        for perp in account.perps_in(markets)[:MAX_WATCHED_MARKETS]:
            self.feed.subscribe("activeAssetData", user=user, coin=perp.name)
        for coin in list(priced)[:MAX_WATCHED_MARKETS]:
            self.feed.subscribe("activeAssetCtx", coin=coin)
