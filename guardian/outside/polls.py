"""Journals the transfers, agents, past orders and other accounts' trades that no guardian made.

No limit depends on them. So they are read only while alerts are set up, and are paid for from the
budget's common pool.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from account import events
from account.clock import NEVER
from account.events import Kind
from account.shapes import LedgerUpdate, OrderUpdate
from agentkey.home import DESTINATIONS, Home
from guardian.budget import Use
from guardian.outside.other_accounts import OtherAccounts
from guardian.outside.record import (
    ELSEWHERE_EVENT,
    LIQUIDATED_EVENT,
    MONEY_EVENT,
    NEW_AGENT_EVENT,
    OLD_AGENT_EVENT,
    Polled,
)
from guardian.readings.feeds import TRANSFERS
from guardian.readings.sync import AccountSync
from journal.writer import Ledger
from mandate.errors import MandateError, printable
from mandate.terms import iso_time
from venue.account import read_agents, read_ledger_updates
from venue.client import Venue
from venue.weights import rows_weight

FACT = "polled/1"
_POLL_SECONDS = 12  # For what no feed carries, so that it is told within 15 s.
_FED_SECONDS = 300  # For what a feed carries, in case a message was lost.
_HISTORY_SECONDS = 60  # This read is the dearest.
_REST_SECONDS = 3
_LAG_MS = 120_000  # The venue may show a transfer this long after its time.


class Polls:
    def __init__(
        self,
        home: Home,
        venue: Venue,
        sync: AccountSync,
        ledger: Ledger,
        take_update: Callable[[OrderUpdate], None],
    ) -> None:
        feed, live, self._budget = sync.feed, sync.live, sync.reader.budget
        self._home, self._venue, self._feed = home, venue, feed
        self._live, self._ledger, self._take_update = live, ledger, take_update
        account = live.account
        self._owner = account.settings.terms.owner.lower()
        self._users = sorted({live.address, self._owner})
        since_ms = account.fills.read_to_ms.get(Kind.FILLS) or account.clock.now_ms()
        self._polled = Polled(since_ms, since_ms)
        with suppress(msgspec.DecodeError, TypeError):  # No limit depends on it.
            self._polled = msgspec.json.decode(ledger.fact(FACT), type=Polled)
        self._is_on = False
        self._fed: dict[str, int] = {}  # By user: the connection on which transfers were pushed.
        self._agents_read_at = self._transfers_read_at = NEVER
        self._history_read_at, self._history_read_for = NEVER, 0
        self._others = OtherAccounts(venue, live, self._budget, self._polled)
        feed.on_transfers = self._take_push

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            reads = self._read_agents, self._read_transfers, self._read_history
            for read in (*reads, self._read_other_account):
                tasks.create_task(self._repeat(read))
            tasks.create_task(self._others.listen())
            while True:
                self._follow_destinations()
                self._journal_other_accounts()
                await asyncio.sleep(1)

    async def _repeat(self, read: Callable[[], Awaitable[None]]) -> None:
        while True:
            await asyncio.sleep(1)
            try:
                await read()
            except MandateError:
                await asyncio.sleep(_REST_SECONDS)

    def _follow_destinations(self) -> None:
        self._is_on = self._home.has(DESTINATIONS)
        if self._is_on:
            for user in self._users:
                self._feed.subscribe(TRANSFERS, user=user)
            return
        now_ms = self._live.account.clock.now_ms()  # What came before they were set up is no news.
        self._polled = Polled(now_ms, now_ms)
        self._others.begin_again(self._polled)
        if self._ledger.fact(FACT):
            self._ledger.set_fact(FACT, None)

    async def _read_agents(self) -> None:
        account, asked_at = self._live.account, self._live.elapsed()
        ours = account.settings.terms.agent
        is_wanted = self._is_on or account.unlisted_key == ours
        # The reading goes stale at once when the venue does not know the key that signed an action.
        is_due = asked_at - self._agents_read_at >= _POLL_SECONDS or not account.is_fresh(
            Kind.AGENTS
        )
        if not (is_wanted and is_due):
            return
        listed = {
            each.address.lower(): each for each in await read_agents(self._venue, self._owner)
        }
        if self._live.account.settings.terms.agent != ours:  # The list is from before a rotation.
            return
        self._agents_read_at = asked_at
        self._live.apply(events.Agents(frozenset(listed), asked_at))
        known = self._polled.agents
        if new := listed.keys() - {ours.lower(), *(known or ())}:
            held = (grant.mandate for grant in self._home.readable_grants())
            new -= {each.terms.agent.lower() for each in (*held, *self._home.readable_archive())}
        if self._is_on:
            for address in sorted(new):
                what = printable(f"the agent {address[:42]}, named '{listed[address].name[:40]}'")
                self._journal(OLD_AGENT_EVENT if known is None else NEW_AGENT_EVENT, what)
            self._polled.agents = sorted({*(known or ()), *new})
            self._save()
        await asyncio.sleep(_REST_SECONDS)

    async def _read_transfers(self) -> None:
        feed, polled, now = self._feed, self._polled, self._live.elapsed()
        is_fed = feed.connected and all(self._fed.get(u) == feed.connections for u in self._users)
        pause = _FED_SECONDS if is_fed else _POLL_SECONDS
        if not self._is_on or now - self._transfers_read_at < pause:
            return
        now_ms = self._live.account.clock.now_ms()
        # A time from a clock that was ahead would hide everything until then.
        polled.transfers_from_ms = from_ms = min(polled.transfers_from_ms, now_ms)
        for user in self._users:
            self._take_transfers(await read_ledger_updates(self._venue, user, from_ms))
        self._transfers_read_at = now
        polled.transfers_from_ms = from_ms = max(from_ms, now_ms - _LAG_MS)
        polled.transfers = {key: at for key, at in polled.transfers.items() if at >= from_ms}
        self._save()

    def _take_push(self, user: str, updates: list[LedgerUpdate]) -> None:
        if self._fed.get(user) != self._feed.connections:  # It may lack what came before it.
            self._fed[user], self._transfers_read_at = self._feed.connections, NEVER
        self._take_transfers(updates)

    def _take_transfers(self, updates: list[LedgerUpdate]) -> None:
        polled = self._polled
        for update in updates:
            key = f"{update.time} {update.hash[:66]}"
            is_new = update.time >= polled.transfers_from_ms and key not in polled.transfers
            if self._is_on and is_new and not update.is_from_outside(self._users):
                polled.transfers[key], kind = update.time, str(update.delta.get("type"))
                amount = f" of {update.delta['usdc']} USD" if "usdc" in update.delta else ""
                what = printable(f"a {kind[:40]}{amount[:30]} at {iso_time(update.time)}")
                self._journal(LIQUIDATED_EVENT if kind == "liquidation" else MONEY_EVENT, what)
                self._save()

    async def _read_history(self) -> None:
        """The venue does not replay the order updates of a time without a connection."""
        feed, now, connections = self._feed, self._live.elapsed(), self._feed.connections
        polled, now_ms = self._polled, self._live.account.clock.now_ms()
        if feed.connected and self._history_read_for == connections:
            polled.orders_from_ms = now_ms  # The next poll of the agents stores it.
        elif self._is_on and now - self._history_read_at >= _HISTORY_SECONDS:
            user = self._live.address
            updates = await self._venue.info("historicalOrders", list[OrderUpdate], user=user)
            self._budget.charge(Use.ALERT_READS, rows_weight("historicalOrders", len(updates)))
            self._history_read_at, self._history_read_for = now, connections
            for update in updates:
                if update.order.timestamp >= polled.orders_from_ms:
                    self._take_update(update)
            polled.orders_from_ms = now_ms

    async def _read_other_account(self) -> None:
        if self._is_on:
            await self._others.read_next()

    def _journal_other_accounts(self) -> None:
        for news in self._others.news():
            self._journal(ELSEWHERE_EVENT, news)
            self._save()

    def _journal(self, event: str, detail: str) -> None:
        self._ledger.append_event(self._live.account.clock.now_ms(), event, detail)

    def _save(self) -> None:
        if not self._ledger.is_lost:
            self._ledger.set_fact(FACT, msgspec.json.encode(self._polled))
