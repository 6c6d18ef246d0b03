"""Saves our orders, the fills and the profit in the ledger, so that they survive a restart."""

import asyncio
import logging
from itertools import count

import msgspec

from account.catalog import Catalog
from account.counted_order import CountedOrder
from account.fills import GAP_MS, Gap
from account.shapes import VenueOrder
from account.state import Account
from agentkey.clients import GUARDIAN
from guardian.request import Record
from journal.saved import LAST_ACCOUNT, Handover, Saved, fact_name, newest_count
from journal.writer import Ledger
from mandate.actions import CLOID_PREFIX, orders_of
from mandate.errors import printable
from mandate.terms import DAY_MS, iso_time, plain

log = logging.getLogger(__name__)
SAVE_SECONDS = 10


class Checkpoint:
    def __init__(self, account: Account, ledger: Ledger, handed: Handover | None = None) -> None:
        self._account, self._ledger = account, ledger
        self._saved_seq: int | None = None
        account.orders.sender_of, account.on_gap = self._sender_of, self._record_gap
        account.catalog = ledger.load("catalog", Catalog)  # Exits need only this, however old.
        self._catalog = account.catalog
        if handed:
            now_ms = account.clock.now_ms()
            for day, by_client in handed.usage.items():
                for client, usage in by_client.items():
                    ledger.carry_usage(now_ms, handed.account, day, client, usage)
        saved = newest_count(ledger.load, account.address, handed, ledger.fact("spent_at_ms"))
        if saved:
            self._saved_seq, account.fills = saved.seq, saved.fills
            account.orders.filled_usd, account.profit = saved.filled_usd, saved.profit
            for order in saved.orders:
                account.orders.add(order)
                if order.oid is None and order.ended_ms is None:
                    account.orders.doubted[order] = None
            # This comes last, because adding an old order counts it among the newest.
            account.orders.newest_names = saved.newest_names
        if not (saved and saved.fills.counted_from_ms):
            # Today's fills were not counted, so all that was placed today may have filled.
            day = account.clock.now_ms() // DAY_MS
            placed = ledger.usage(account.address, day).items()
            account.orders.filled_usd = {day: {client: use.notional_usd for client, use in placed}}

    def later_requests(self) -> list[Record]:
        """The approved requests that the saved orders lack, and those that await an outcome."""
        since_ms = self._account.clock.now_ms() - 2 * GAP_MS  # Where nothing was saved yet.
        later = self._ledger.approved_since(self._saved_seq, since_ms)
        by_seq = {record.seq: record for record in (*self._ledger.unsettled(), *later)}
        return [by_seq[seq] for seq in sorted(by_seq)]

    async def run(self) -> None:
        for seconds in count(1):
            await asyncio.sleep(1)
            # A new list of markets is saved at once. Without it, the next run could send no exit.
            if seconds % SAVE_SECONDS == 0 or self._account.catalog is not self._catalog:
                self.save()

    def save(self) -> None:
        account, ledger = self._account, self._ledger
        ours = [order for order in account.orders.counted if order.client]
        filled, names = account.orders.filled_usd, account.orders.newest_names
        saved = Saved(ledger.seq, ours, account.fills, filled, account.profit, names)
        ledger.set_fact(fact_name(account.address), msgspec.json.encode(saved))
        if ledger.fact(LAST_ACCOUNT) != (last := msgspec.json.encode(account.address)):
            ledger.set_fact(LAST_ACCOUNT, last)
        if account.catalog is not self._catalog:
            self._catalog = account.catalog
            ledger.set_fact("catalog", msgspec.json.encode(account.catalog))

    def _sender_of(self, found: VenueOrder) -> str | None:
        """The client that placed this order here. Another home on the account makes cloids too."""
        if found.cloid is None:
            return None
        sender = self._ledger.sender_of(found.cloid)
        if sender and (record := self._ledger.record_at(sender[0])):
            orders = enumerate(orders_of(record.request.action))
            indexes = (index for index, order in orders if order.cloid == found.cloid)
            sent = (CountedOrder.sent(record.seq, record.request, index) for index in indexes)
            # Exits match loosely, so someone else's opening could match one by its cloid. It must
            # not be cancelled as ours.
            alike = (order for order in sent if order.reduce_only == found.reduce_only)
            return sender[1] if any(order.could_be(found) for order in alike) else None
        # The ledger was lost, so any cloid that a guardian generated may be one of ours.
        is_unrecorded = self._ledger.is_lost or found.timestamp <= (
            self._ledger.fact("spent_at_ms") or 0
        )
        return GUARDIAN if is_unrecorded and found.cloid.startswith(CLOID_PREFIX) else None

    def _record_gap(self, gap: Gap) -> None:
        text = (
            f"the venue lists no fills that explain the position in {printable(gap.coin, 40)} at"
            f" {iso_time(gap.to_ms)}; a change of {plain(gap.size)} is booked as a loss of"
            f" {gap.loss_usd:.2f} USD"
        )
        log.warning("%s", text)
        self._ledger.append_event(self._account.clock.now_ms(), "fills-missing", text)
        self.save()
