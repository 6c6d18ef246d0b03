"""Follows the owner's other accounts, since the venue lets the key trade all of them.

The first few are pushed over a socket of their own, so that a busy one cannot delay the traded
account's feed. All are also read in turn, so that many cost no more than one.
"""

import asyncio
from collections.abc import Iterator

import msgspec

from account.clock import NEVER
from account.shapes import Fill, OrderUpdate, VenueOrder
from guardian.budget import Budget, Use
from guardian.live import LiveAccount
from guardian.outside.record import Polled, describe_fills, describe_order
from venue.account import read_sub_accounts
from venue.client import Venue
from venue.feed import Feed
from venue.weights import info_weight, most_weight, rows_weight

# The venue lets an IP address follow 10 users: the traded account, the owner's, five that clients
# choose, and these.
_FED_SUB_ACCOUNTS = 3
_FILLS, _ORDERS = "userFills", "userHistoricalOrders"  # Unlike `orderUpdates`, both name the user.
_TURN_SECONDS = 60
_NEWS_PAUSE_SECONDS = 60  # For each account, so that a bot there cannot flood the journal.


class _Push(msgspec.Struct, rename="camel"):
    user: str
    fills: list[Fill] = []
    order_history: list[OrderUpdate] = []


class OtherAccounts:
    def __init__(self, venue: Venue, live: LiveAccount, budget: Budget, polled: Polled) -> None:
        self._venue, self._live, self._budget, self._polled = venue, live, budget, polled
        self._owner = live.account.settings.terms.owner.lower()
        self._unread: list[str] = []
        self._followed: set[str] = set()
        self._has_followed = asyncio.Event()
        self._orders_fed: set[str] = set()  # Those whose orders this connection has brought.
        self._feed = Feed(venue, self._take_push, self._orders_fed.clear)
        # What has not been told yet, by account.
        self._fills: dict[str, list[Fill]] = {}
        self._orders: dict[str, VenueOrder] = {}
        self._told_at: dict[str, float] = {}

    async def listen(self) -> None:
        await self._has_followed.wait()
        await self._feed.run()

    def begin_again(self, polled: Polled) -> None:
        self._polled, self._unread, self._fills, self._orders = polled, [], {}, {}
        self._orders_fed.clear()

    def news(self) -> Iterator[str]:
        """Each is given once, and moves the account's times in `polled` past it."""
        now = self._live.elapsed()
        for user in sorted(self._fills.keys() | self._orders.keys()):
            if now - self._told_at.get(user, NEVER) < _NEWS_PAUSE_SECONDS:
                continue
            self._told_at[user], deeds = now, []
            fills, order = self._fills.pop(user, []), self._orders.pop(user, None)
            if fills:
                self._polled.fills_from_ms[user] = max(fill.time for fill in fills) + 1
                deeds.append(f"traded, most recently with {describe_fills(fills[0].oid, fills)}")
            if order:
                self._polled.placed_from_ms[user] = order.timestamp + 1
                deeds.append(f"placed orders, most recently {describe_order(order)}")
            yield f"{user} has {', and has '.join(deeds)}"

    async def read_next(self) -> None:
        if not self._unread:
            await self._list_accounts()
        if self._unread:
            user = self._unread[-1]
            await self._read_fills(user)
            if not (self._feed.connected and user in self._orders_fed):
                await self._read_orders(user)
            self._unread = self._unread[:-1]
        await asyncio.sleep(_TURN_SECONDS)

    async def _list_accounts(self) -> None:
        subs = await read_sub_accounts(self._venue, self._owner)
        polled, now_ms = self._polled, self._live.account.clock.now_ms()
        self._unread = sorted({self._owner, *map(str.lower, subs)} - {self._live.address})
        # A new account may have traded before this list showed it.
        from_ms = polled.accounts_listed_ms or polled.transfers_from_ms
        polled.accounts_listed_ms = now_ms
        for user in self._unread:
            for times in (polled.fills_from_ms, polled.placed_from_ms):
                # A time from a clock that was ahead would hide everything until then.
                times[user] = min(times.get(user, from_ms), now_ms + 1)
            if user == self._owner or len(self._followed - {self._owner}) < _FED_SUB_ACCOUNTS:
                self._followed.add(user)
                self._has_followed.set()
                for kind in (_FILLS, _ORDERS):
                    self._feed.subscribe(kind, user=user)

    async def _read_fills(self, user: str) -> None:
        kind, from_ms = "userFillsByTime", self._polled.fills_from_ms[user]
        fills = await self._venue.info(kind, list[Fill], user=user, startTime=from_ms)
        self._budget.charge(Use.ALERT_READS, rows_weight(kind, len(fills)))
        self._take_fills(user, fills)

    async def _read_orders(self, user: str) -> None:
        """The longest answer is paid for first, so that it takes nothing from other reads."""
        kind, paid_at, updates = "historicalOrders", self._live.elapsed(), []
        paid = most_weight(kind) - info_weight(kind)
        if not self._budget.take(Use.ALERT_READS, paid):
            return  # Its next turn finds the same orders.
        try:
            updates = await self._venue.info(kind, list[OrderUpdate], user=user)
        finally:
            self._budget.give_back(Use.ALERT_READS, paid - rows_weight(kind, len(updates)), paid_at)
        self._take_orders(user, updates)

    def _take_push(self, channel: str, data: msgspec.Raw) -> None:
        if channel in (_FILLS, _ORDERS):
            push = msgspec.json.decode(data, type=_Push)
            user = push.user.lower()
            self._take_fills(user, push.fills)
            self._take_orders(user, push.order_history)
            if channel == _ORDERS:
                self._orders_fed.add(user)

    def _take_fills(self, user: str, fills: list[Fill]) -> None:
        from_ms, held = self._polled.fills_from_ms.get(user), self._fills.get(user, [])
        new = [f for f in fills if from_ms is not None and f.time >= from_ms and f not in held]
        if new:
            last = max(held + new, key=lambda fill: fill.time)
            self._fills[user] = [fill for fill in held + new if fill.oid == last.oid]

    def _take_orders(self, user: str, updates: list[OrderUpdate]) -> None:
        if (from_ms := self._polled.placed_from_ms.get(user)) is None:
            return
        filled = {u.order.oid for u in updates if u.status == "filled"}  # Their fills tell of them.
        orders = [update.order for update in updates]
        if held := self._orders.pop(user, None):
            orders.append(held)
        if new := [o for o in orders if o.timestamp >= from_ms and o.oid not in filled]:
            self._orders[user] = max(new, key=lambda order: order.timestamp)
