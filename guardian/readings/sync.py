"""Decides what to read from the venue and when, so that orders seldom wait for a reading."""

import asyncio
from collections.abc import Iterable
from functools import partial

from account.clock import NEVER
from account.counted_order import CountedOrder
from account.state import FETCH_SECONDS, FOR_THE_LOSS, MAX_AGE_SECONDS, Kind
from account.unread import unread_coins
from guardian.readings.feeds import AccountFeeds
from guardian.readings.limit_reads import LimitReads
from guardian.readings.reader import Reader
from guardian.settings import OwnerSettings
from guardian.shares import Window
from guardian.supervisor import Supervisor
from mandate.markets import dex_of
from mandate.terms import DAY_MS

MAX_WATCHED_MARKETS = 220  # Each takes up to two of the 1000 subscriptions of an IP address.
_ACTIVE_SECONDS = 60
_LOOK_UPS_AT_ONCE = 10
# Of positions, in a minute, so that no client can spend the guardian's share or fill the turns.
_ON_DEMAND_READS, _READS_FOR_EXITS = 30, 10
_FEED_SECONDS = 0.25  # How long a fill that the feed should bring is waited for.
# Other readings are renewed when three quarters of their life has passed.
_RENEWED_AT_SECONDS = {Kind.POSITIONS: 6, Kind.CATALOG: 600}
Reading = tuple[Kind, str]


class AccountSync:
    def __init__(self, reader: Reader, settings: OwnerSettings, supervisor: Supervisor) -> None:
        self.reader, self.account, self._elapsed = (
            reader,
            reader.account,
            reader.account.clock.elapsed,
        )
        self._settings, self._supervisor = settings, supervisor
        self.feed = AccountFeeds(reader.venue, self.account)
        self._limit_reads = LimitReads(reader, settings)
        self._used_at: dict[str, float] = {}
        self._subscribed: object = None
        self._on_demand, self._for_exits = Window(self._elapsed), Window(self._elapsed)

    def use(self, coin: str) -> None:
        """Keeps this market's mark and leverage fresh for the next minute."""
        if coin not in self._used_at and len(self._used_at) < MAX_WATCHED_MARKETS:
            self.feed.subscribe("activeAssetCtx", coin=coin)
        self._used_at[coin] = self._elapsed()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(1)
            self._start_due_reads()  # Nothing is awaited, so a stalled read holds up no other.

    async def catch_up(self) -> None:
        """The first readings after a start."""
        await asyncio.wait([self.reader.read(Kind.CATALOG)])
        if reads := self._start_due_reads():
            await asyncio.wait(reads)

    async def fetch(self, wanted: list[Reading], seconds: float = FETCH_SECONDS) -> None:
        """Reads these afresh, waiting `seconds` at most."""
        if reads := [self.reader.read(*reading) for reading in wanted]:
            await asyncio.wait(reads, timeout=seconds)
            self._settings.refresh()  # The owner may have frozen trading meanwhile.

    async def fetch_positions(self, dex: str, since: float, seconds: float = FETCH_SECONDS) -> bool:
        """Whether the positions are fresh, and were asked for after `since`, by `elapsed`."""

        def current() -> bool:
            asked_at = self.reader.answered_at.get((Kind.POSITIONS, dex), NEVER)
            dated_at = self._elapsed() - self.account.age(Kind.POSITIONS, dex)
            return max(asked_at, dated_at) >= since and self.account.is_fresh(Kind.POSITIONS, dex)

        deadline = self._elapsed() + seconds
        for _ in range(2):  # The first may join a request that was already on its way.
            is_spent = self.reader.budget.is_limited and self._on_demand.total() >= _ON_DEMAND_READS
            if not current() and not is_spent and self._elapsed() < deadline:
                self._on_demand.add(1)
                await self.fetch([(Kind.POSITIONS, dex)], deadline - self._elapsed())
        return current()

    async def fetch_positions_for_exit(self, dex: str, seconds: float) -> bool:
        """Like `fetch_positions` from now, also when the guardian's share of reads is spent."""
        since = self._elapsed()
        if await self.fetch_positions(dex, since, seconds):
            return True
        is_answered = self.reader.answered_at.get((Kind.POSITIONS, dex), NEVER) >= since
        left = since + seconds - self._elapsed()
        if not is_answered and left > 0 and self._for_exits.total() < _READS_FOR_EXITS:
            self._for_exits.add(1)
            await asyncio.wait([self.reader.read_positions_for_exit(dex)], timeout=left)
        return await self.fetch_positions(dex, since, 0)

    async def refresh_missing(self, coins: list[str], *more: asyncio.Task[None]) -> None:
        """Fetches what a request in these markets lacks, waiting two seconds at most."""
        fetching = self._supervisor.start(
            "reading the venue", partial(self._read_missing, coins), once=True
        )
        await asyncio.wait([fetching, *more], timeout=FETCH_SECONDS)

    async def _read_missing(self, coins: list[str]) -> None:
        account, mandated = self.account, self._settings.mandate.terms.limits.markets.dexes()
        dexes = {dex_of(coin) for coin in coins} | mandated
        needed = [(Kind.TIME, ""), (Kind.CATALOG, ""), *self._needed(coins, dexes)]
        reads = [self._read(*reading) for reading in needed if not account.is_fresh(*reading)]
        reads += [self._read(*reading) for reading in self._midnight_prices()]
        # Once the venue says how and when an order ended, the order can stop counting sooner.
        vague = (
            o for o in account.orders.counted if o.ended_ms and not o.reduce_only and not o.heard
        )
        unsure = [*account.orders.doubted, *(o for o in vague if o.status in (None, "open"))]
        if reads := reads + self._resolve(o for o in unsure if o.coin in coins):
            await asyncio.wait(reads)
        for _, dex in (reading for reading in needed if reading[0] is Kind.POSITIONS):
            await self.fetch_positions(dex, account.orders.moved_at.get(dex, NEVER))
        if account.misses_fills() and self.feed.connected:
            await asyncio.sleep(_FEED_SECONDS)
        pause = 10 if self.reader.budget.is_limited else 0
        for kind in (Kind.FILLS, Kind.TWAP_FILLS):
            if account.misses_fills() and self._has_rested((kind, ""), pause):
                await self.fetch([(kind, "")])

    def _start_due_reads(self) -> list[asyncio.Task[None]]:
        account, now, mandated = self.account, self._elapsed(), self._settings.exit_markets.dexes()
        self._subscribe_to_markets()
        active = [coin for coin, at in self._used_at.items() if now - at < _ACTIVE_SECONDS]
        # Without its positions, a market's loss is worked out from its mark.
        stalled = unread_coins(account)
        unpriced = (coin for coin in stalled if not account.stand_in_mark(coin))
        marks = [(Kind.MARK, coin) for coin in unpriced if self._settings.has_loss_limit()]
        # The dexes of earlier mandates are read once, since an order of ours may still rest there.
        unread = {dex for dex in mandated if (Kind.ORDERS, dex) not in self.reader.answered_at}
        dexes = unread | self._settings.mandate.terms.limits.markets.dexes()
        dexes |= account.profit.markets.dexes()
        dexes |= {dex_of(order.coin) for order in account.orders.counted if order.client}
        needed = [(Kind.TIME, ""), (Kind.CATALOG, ""), *self._needed(active, dexes), *marks]
        if self.reader.budget.is_limited:
            needed.append((Kind.ALLOWANCE, ""))
        due = [reading for reading in needed if self._is_due(*reading)]
        # The profit needs the positions of all dexes from the same moment.
        if any(kind is Kind.POSITIONS for kind, _ in due):
            due += [reading for reading in needed if reading[0] is Kind.POSITIONS]
        urgent = self._limit_reads.start_due()
        due += self._midnight_prices()
        if not mandated <= self.reader.catalog_dexes and self._has_rested((Kind.CATALOG, ""), 5):
            due.append((Kind.CATALOG, ""))
        if account.misses_fills() and self._settings.has_loss_limit():
            fills = ((Kind.FILLS, ""), (Kind.TWAP_FILLS, ""))
            due += [reading for reading in fills if self._has_rested(reading, 20)]
        doubted = (order for order in account.orders.doubted if self._has_rested(order, 5))
        return [self._read(*reading) for reading in due] + self._resolve(doubted) + urgent

    def _midnight_prices(self) -> list[Reading]:
        account, day = self.account, self.account.clock.now_ms() // DAY_MS
        if account.profit.given_day == day or account.clock.reported_ms is None:
            return []
        coins = account.fills.lack_midnight_price(account.profit.markets_at(day * DAY_MS), day)
        return [(Kind.MIDNIGHT, c) for c in coins if self._has_rested((Kind.MIDNIGHT, c), 20)]

    def _needed(self, coins: list[str], dexes: set[str]) -> list[Reading]:
        known = set(self.account.catalog.dexes) if self.account.catalog else {""}
        held = sorted(known & (dexes | self.account.dexes_in_use()))
        return [
            *((Kind.POSITIONS, dex) for dex in held),
            *((Kind.ORDERS, dex) for dex in sorted(known & dexes)),
            *((kind, coin) for coin in coins for kind in (Kind.MARK, Kind.LEVERAGE)),
            *((kind, "") for kind in (*FOR_THE_LOSS, Kind.FUNDING)),
        ]

    def _is_due(self, kind: Kind, of: str) -> bool:
        if self.account.age(kind, of) <= _RENEWED_AT_SECONDS.get(
            kind, MAX_AGE_SECONDS[kind] * 0.75
        ):
            return False
        return self._has_rested((kind, dex_of(of) if kind is Kind.MARK else of), 3)

    def _has_rested(self, read: Reading | CountedOrder, seconds: float) -> bool:
        """A read that fails, or brings an old answer, is not repeated at once."""
        return self._elapsed() - self.reader.asked_at.get(read, NEVER) >= seconds

    def _read(self, kind: Kind, of: str) -> asyncio.Task[None]:
        return self.reader.read(kind, dex_of(of) if kind is Kind.MARK else of)

    def _resolve(self, orders: Iterable[CountedOrder]) -> list[asyncio.Task[None]]:
        asked_at, counted = self.reader.asked_at, self.account.orders.counted
        for gone in [k for k in asked_at if isinstance(k, CountedOrder) and k not in counted]:
            del asked_at[gone]
        # Openings come first, because they count against the limits until they are resolved.
        in_turn = sorted(orders, key=lambda order: (order.reduce_only, asked_at.get(order, NEVER)))
        return [self.reader.resolve(order) for order in in_turn[:_LOOK_UPS_AT_ONCE]]

    def _subscribe_to_markets(self) -> None:
        terms, account = self._settings.mandate.terms, self.account
        if self._subscribed != (basis := (terms.nonce, account.catalog)):
            self._subscribed = basis
            for perp in account.perps_in(terms.limits.markets)[:MAX_WATCHED_MARKETS]:
                self.feed.subscribe("activeAssetData", user=account.address, coin=perp.name)
