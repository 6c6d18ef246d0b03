"""Decides whether the guardian sent an order that the venue shows.

Cloids are public, so a cloid alone proves nothing. Each order that we sent explains one oid.
"""

from decimal import Decimal
from enum import Enum, auto

from account.account import Account
from account.clock import MAX_LAG_MS
from account.counted_order import CountedOrder
from account.shapes import VenueOrder
from guardian.outside.record import UNCHECKED_EVENT, Record, Suspect, describe_fills, describe_order
from journal.writer import Ledger

_OIDS_KEPT = 5000  # The most orders that the venue lets an account have open.
_UNSHOWN_KEPT = 400
_NEAR = Decimal("0.03")


class Sender(Enum):
    GUARDIAN = auto()
    OTHER = auto()


class Senders:
    def __init__(self, record: Record, account: Account, ledger: Ledger) -> None:
        self._record, self._account, self._ledger = record, account, ledger
        self._orders = orders = account.orders
        # A fill can come late for an order that an earlier run, or another home, sent.
        names = [name for each in orders.newest_names.values() for name in each]
        earlier = {*names, *(order.oid for order in orders.counted if order.client)}
        self._others = set(record.others)
        self._ours = {*record.ours, *(earlier - self._others - record.suspects.keys())}
        self._noted: set[CountedOrder] = set()

    def known(self, oid: int) -> Sender | None:
        order = self._orders.named(oid)
        if (order and order.place) or oid in self._ours:
            return Sender.GUARDIAN
        return Sender.OTHER if oid in self._others else None

    def is_awaited(self, suspect: Suspect) -> bool:
        """Whether an order of ours with its cloid still waits for the venue to name it."""
        return any(order.cloid == suspect.cloid for order in self._unnamed(suspect))

    def find(self, oid: int, suspect: Suspect, row: VenueOrder | None) -> Sender | None:
        """None while it cannot be told. `row` is the order as a look-up gave it."""
        if sender := self.known(oid):
            return sender
        order = row or self._orders.named(oid)
        cloid = order.cloid if order else suspect.cloid
        is_overdue = self._account.clock.now_ms() > suspect.seen_ms + MAX_LAG_MS
        # The guardian gives each of its orders a cloid. No look-up shows a liquidation's order.
        if not cloid and (order or (is_overdue and not self._may_be_stop(suspect))):
            return self._decide(oid, Sender.OTHER)
        if any(cloid in (None, each.cloid) for each in self._unnamed(suspect)):
            return None
        for place, sent in self._record.unshown.items():
            if sent == (suspect.coin, cloid):
                del self._record.unshown[place]
                return self._decide(oid, Sender.GUARDIAN)
        if row and self.may_be_unrecorded(cloid, row.timestamp, is_exit=row.reduce_only):
            return self._let_pass(oid, describe_order(row))
        if is_overdue and not row and suspect.fills:  # No look-up came through, so its fills tell.
            is_exit = all(fill.dir.startswith("Close") for fill in suspect.fills)
            if self.may_be_unrecorded(cloid, suspect.fills[0].time, is_exit=is_exit):
                return self._let_pass(oid, describe_fills(oid, suspect.fills))
        return self._decide(oid, Sender.OTHER) if row or not cloid or is_overdue else None

    def find_resting(self, oid: int, order: CountedOrder) -> None:
        """Notes an order from before the record while it rests. Firing rewrites a stop's time."""
        if self.may_be_unrecorded(order.cloid, order.since_ms, is_exit=order.reduce_only):
            self._decide(oid, Sender.GUARDIAN)

    def is_surely_others(self, order: VenueOrder) -> bool:
        """For an order that is gone without a fill. It did no harm, so any doubt clears it."""
        if self.known(order.oid) or order.oid in self._record.suspects:
            return False
        if not order.cloid:  # The venue may drop the cloid of a stop for the whole position.
            return bool(order.orig_sz or order.sz)
        is_recorded = self._ledger.is_lost or self._ledger.sender_of(order.cloid)
        is_doubtful = self.may_be_unrecorded(order.cloid, order.timestamp, is_exit=True)
        return not (is_recorded or is_doubtful)

    def may_be_unrecorded(self, cloid: str | None, placed_ms: int, *, is_exit: bool) -> bool:
        """Whether a guardian may have sent it at a time for which this ledger has no entries."""
        lost_ms = self._ledger.fact("spent_at_ms")
        if not cloid:
            return False
        if placed_ms <= max(self._record.began_ms, lost_ms + MAX_LAG_MS if lost_ms else 0):
            return True
        # No disk holds up an exit, so a crash can lose its entry. An opening is on disk first.
        is_early = placed_ms <= self._record.unrecorded_until_ms
        return is_exit and is_early and self._ledger.sender_of(cloid) is None

    def note_unshown(self) -> None:
        """Keeps the orders that the account has given up on, since one may turn up after all."""
        ended = [o for o in self._orders.counted if o.oid is None and o.ended_ms is not None]
        for order in ended:
            if order not in self._noted:
                self._record.unshown[str(order.place)] = order.coin, order.cloid
        self._noted = set(ended)
        for place in list(self._record.unshown)[:-_UNSHOWN_KEPT]:
            del self._record.unshown[place]

    def _unnamed(self, suspect: Suspect) -> list[CountedOrder]:
        side = suspect.coin, suspect.is_buy
        return [o for o in self._orders.unended() if o.oid is None and (o.coin, o.is_buy) == side]

    def _may_be_stop(self, suspect: Suspect) -> bool:
        """The venue may drop the cloid of a stop for a whole position. One fills near its price."""
        triggers = [order.trade_price for order in self._unnamed(suspect) if not order.size]
        return any(abs(1 - fill.px / at) < _NEAR for fill in suspect.fills for at in triggers)

    def _let_pass(self, oid: int, what: str) -> Sender:
        self._ledger.append_event(self._account.clock.now_ms(), UNCHECKED_EVENT, what)
        return self._decide(oid, Sender.GUARDIAN)

    def _decide(self, oid: int, sender: Sender) -> Sender:
        is_ours = sender is Sender.GUARDIAN
        stored = self._record.ours if is_ours else self._record.others
        oids = self._ours if is_ours else self._others
        oids.add(oid)
        stored.append(oid)
        if len(stored) > _OIDS_KEPT:
            oids.discard(stored.pop(0))
        return sender
