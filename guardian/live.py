"""Keeps the account of a running guardian: gives it the time, journals its notes and stores it."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from account import events
from account.account import Account
from account.clock import VenueClock
from account.counted_order import CountedOrder
from account.events import Event, Sent, Time
from account.fills import GAP_MS
from account.holdings import Holdings
from account.settings import Journaled
from account.shapes import Fill, OrderUpdate, VenueOrder
from account.standing import Standing, standing
from guardian.host import Host
from guardian.settings import OwnerSettings
from guardian.supervisor import Supervisor
from journal import saved
from journal.counts import CATALOG, HOLDINGS, LAST_ACCOUNT, WIDEST, fact_name, newest_count
from journal.records import Record
from journal.saved import Handover, convert
from journal.writer import Ledger
from mandate.actions import BACKSTOP_CLOID_PREFIX, CLOID_PREFIX, orders_of
from mandate.errors import printable
from mandate.permission import ACCOUNT, Bounds
from mandate.senders import BACKSTOP, FORGOTTEN
from mandate.terms import DAY_MS

log = logging.getLogger(__name__)
SAVE_SECONDS = 10


class LiveAccount:
    def __init__(
        self,
        host: Host,
        clock: VenueClock,
        settings: OwnerSettings,
        ledger: Ledger,
        supervisor: Supervisor,
        handed: Handover | None,
    ) -> None:
        self.elapsed, self._host, self._clock = host.elapsed, host, clock
        self._settings, self._ledger, self._supervisor = settings, ledger, supervisor
        self.address = settings.mandate.terms.account.lower()
        self.outside_trade: str | None = None
        self.on_new_fills: Callable[[list[Fill]], None] = lambda fills: None
        self.on_order: Callable[[OrderUpdate], None] = lambda update: None
        self._started_ms = clock.now_ms()
        self.has_news = asyncio.Event()
        if handed:
            for day, by_client in handed.usage.items():
                for client, usage in by_client.items():
                    ledger.carry_usage(clock.now_ms(), handed.account, day, client, usage)
        count = newest_count(ledger.load, self.address, handed, ledger.fact("spent_at_ms"))
        self._saved_seq, widest = count.seq if count else None, ledger.load(WIDEST, Bounds)
        # An earlier guardian may have left positions and orders here.
        is_imported = settings.value.imported_since_ms
        self.has_past = bool(is_imported or ledger.is_lost or ledger.fact("spent_at_ms"))
        self._account = Account(
            clock, settings.value, self._journaled(), count, self._load_holdings(), widest
        )
        self._account.catalog = self._catalog = settings.catalog

    @property
    def account(self) -> Account:
        """As of now. Do not keep it over an `await`, since its time stands still."""
        account = self._account
        account.apply(Time(self._host.elapsed(), self._host.wall_ms()))
        if account.settings is not self._settings.value:
            self._take(self._settings.value)
            self.has_news.set()
        return account

    def current(self, *, recount: bool = True) -> Account:
        """Like `account`, after a look at the owner's files and the ledger."""
        self._settings.refresh()
        account = self.account
        if recount:
            self._take(events.Recount())
        account.apply(self._journaled())
        return account

    def standing(self, client: str = ACCOUNT) -> Standing:
        return standing(self.current(), client)

    def apply(self, event: Event) -> None:
        account, new = self.account, []
        match event:
            case events.OrderChanged(update=update) | events.LookedUp(update=update) if update:
                event = replace(event, senders=self._senders([update.order]))
            case events.OrdersListed():
                event = replace(event, senders=self._senders(event.orders))
            case events.Filled():
                new = list(filter(account.fills.is_new, event.fills))
                senders = {f.oid: name for f in new if (name := self.placed_by(f.oid, f.cloid))}
                event = replace(event, senders=senders)
            case events.Listed():
                self._settings.use_catalog(event.catalog)
        account.apply(event)
        if new:
            self.on_new_fills(new)
            self.has_news.set()
        if isinstance(event, events.OrderChanged):
            self.on_order(event.update)
        self._keep()

    def placed_by(self, oid: int | None, cloid: str | None) -> str | None:
        """None for an order that did not go through this guardian. Give both names where known.

        Open and recent orders are known by their oid. An older one is known by its cloid, which
        every order sent from here has, and which counts as its last sender's.
        """
        orders = self._account.orders
        if oid is not None:
            if order := orders.named(oid):
                return order.client
            if client := orders.client_of(oid):
                return client
        sender = self._ledger.sender_of(cloid.lower()) if cloid else None
        return sender[1] if sender else None

    def later_requests(self) -> list[Record]:
        """The approved requests that the stored orders lack, and those that await an outcome."""
        since_ms = self._clock.now_ms() - 2 * GAP_MS  # Where nothing was stored yet.
        later = self._ledger.approved_since(self._saved_seq, since_ms)
        by_seq = {record.seq: record for record in (*self._ledger.unsettled(), *later)}
        return [by_seq[seq] for seq in sorted(by_seq)]

    async def keep_saving(self) -> None:
        while True:
            await asyncio.sleep(SAVE_SECONDS)
            self.save()

    def save(self) -> None:
        account, ledger = self._account, self._ledger
        facts = {
            fact_name(self.address): convert(account.count(ledger.seq), saved.Count),
            f"{HOLDINGS} {self.address}": convert(account.holdings, saved.Holdings),
            WIDEST: account.permission.widest,
            LAST_ACCOUNT: self.address,
        }
        if account.catalog is not self._catalog:
            facts[CATALOG], self._catalog = convert(account.catalog, saved.Catalog), account.catalog
        for name, value in facts.items():
            if (stored := msgspec.json.encode(value)) != ledger.fact(name):
                ledger.set_fact(name, stored)
        account.is_unsaved = False

    def _take(self, event: Event) -> None:
        self._account.apply(event)
        self._keep()

    def _keep(self) -> None:
        account = self._account
        for event, detail in account.notes:
            level = logging.INFO if event.startswith("count-") else logging.WARNING
            log.log(level, "%s: %s", event, printable(detail, 2000))
            self._ledger.append_event(account.clock.now_ms(), event, detail)
            self.has_news.set()
        account.notes.clear()
        if account.is_unsaved:
            self.save()

    def _journaled(self) -> Journaled:
        ledger = self._ledger
        return Journaled(
            usage=ledger.usage(self.address, self._clock.now_ms() // DAY_MS),
            # This comes after the usage, because reading that may find damage.
            problem=ledger.problem() or self._supervisor.problem,
            is_lost=ledger.is_lost,
            lost_ms=ledger.fact("spent_at_ms") or 0,
            outside_trade=self.outside_trade,
        )

    def _load_holdings(self) -> Holdings:
        """What an earlier guardian left is anyone's, because its exits must pass.

        In a new home, all that is open is the owner's.
        """
        stored = self._ledger.fact(f"{HOLDINGS} {self.address}")
        with suppress(msgspec.DecodeError, TypeError):  # No limit depends on it, so it begins anew.
            return convert(msgspec.json.decode(stored, type=saved.Holdings), Holdings)
        return Holdings(self._clock.now_ms() if self.has_past or stored else 0)

    def _senders(self, orders: Iterable[VenueOrder]) -> dict[int, str]:
        unknown = (found for found in orders if not self._account.orders.named(found.oid))
        return {found.oid: sender for found in unknown if (sender := self._sender_of(found))}

    def _sender_of(self, found: VenueOrder) -> str | None:
        """The client that placed this order here. Another home on the account makes cloids too."""
        if found.cloid is None:
            return None
        if record := self._ledger.record_sending(found.cloid):
            orders = enumerate(orders_of(record.request.action))
            indexes = (index for index, order in orders if order.cloid == found.cloid)
            sent = (CountedOrder.sent(as_sent(record), index) for index in indexes)
            # Exits match loosely, so someone else's opening could match one by its cloid. It must
            # not be cancelled as ours.
            alike = (order for order in sent if order.reduce_only == found.reduce_only)
            return record.request.client if any(o.could_be(found) for o in alike) else None
        # The ledger was lost, so any cloid that a guardian generated may be one of ours.
        lost_ms = self._ledger.fact("spent_at_ms") or 0
        is_unrecorded = self._ledger.is_lost or found.timestamp <= lost_ms
        # No disk holds up a stop, so an earlier run may have left one that has no entry.
        is_inherited = is_unrecorded or found.timestamp <= self._started_ms
        if is_inherited and found.reduce_only and found.cloid.startswith(BACKSTOP_CLOID_PREFIX):
            return BACKSTOP
        return FORGOTTEN if is_unrecorded and found.cloid.startswith(CLOID_PREFIX) else None


def as_sent(record: Record, *, is_resumed: bool = False) -> Sent:
    """The event for an approved request."""
    entry = record.request
    markets = {asset: market for asset, market in entry.situation.markets.items() if market}
    return Sent(
        seq=record.seq,
        client=entry.client,
        action=entry.action,
        coins={asset: market.name for asset, market in markets.items()},
        marks={asset: market.mark for asset, market in markets.items()},
        is_resumed=is_resumed,
        at_ms=entry.at_ms,
        expires_ms=entry.expires_after_ms,
    )
