"""The orders that the guardian has sent lately, to be paired one to one with the venue's."""

from collections import OrderedDict
from dataclasses import dataclass, replace
from typing import Any

from msgspec import structs

from account.shapes import is_error, itemise
from guardian.outside.record import KnownOrders
from journal.entries import AnswerEntry, Entry, RequestEntry
from mandate.actions import Order, orders_of
from owner.audit.placed import Placed

_REQUESTS_KEPT, _OIDS_KEPT = 5000, 100_000


@dataclass(slots=True, eq=False)
class _Sent:
    order: Order
    market: str | None
    judged_ms: int
    oid: int | None = None
    was_rejected: bool = False

    def could_be(self, placed: Placed, *, is_brief: bool) -> bool:
        if self.was_rejected and not placed.ended_unfilled("rejected", "canceled"):
            return False
        if is_brief and placed.row:
            unsaid = {"reduce_only": self.order.reduce_only, "trigger_px": self.order.trigger_price}
            placed = replace(placed, row=structs.replace(placed.row, **unsaid))
        return not placed.difference(self.order, self.market, self.judged_ms)


class SentOrders:
    def __init__(self) -> None:
        self._requests: OrderedDict[tuple[str, int], list[_Sent]] = OrderedDict()
        self._by_cloid: dict[str | None, list[_Sent]] = {}
        self._oids: OrderedDict[int, None] = OrderedDict()
        self.outside = KnownOrders()

    def take(self, ledger_id: str, seq: int, entry: Entry) -> None:
        """Taking an entry twice is harmless."""
        if isinstance(entry, RequestEntry) and entry.approved:
            if (ledger_id, seq) not in self._requests:
                self._take_request((ledger_id, seq), entry)
        elif isinstance(entry, AnswerEntry) and entry.outcome == "answered":
            orders = self._requests.get((ledger_id, entry.request_seq), [])
            for sent, status in zip(orders, itemise(entry.answer, len(orders)), strict=True):
                self._take_status(sent, status)

    def accept(self, oid: int) -> None:
        """Notes that this order of the venue's is accounted for."""
        self._oids[oid] = None
        self._oids.move_to_end(oid)
        if len(self._oids) > _OIDS_KEPT:
            self._oids.popitem(last=False)

    def explains(self, placed: Placed, *, is_brief: bool) -> bool:
        """A brief row, as the websocket gives, does not say how an order triggers or reduces.

        Cloids are public, so a thief can copy one. An order that was sent explains only one oid.
        """
        if placed.oid in self._oids or placed.oid in self.outside.oids:
            return True
        for sent in self._by_cloid.get(placed.cloid, ()):
            if sent.oid is None and sent.could_be(placed, is_brief=is_brief):
                sent.oid = placed.oid
                self.accept(placed.oid)
                return True
        return False

    def _take_request(self, key: tuple[str, int], entry: RequestEntry) -> None:
        self._requests[key] = []
        for order in orders_of(entry.action):
            market = entry.situation.markets.get(order.asset)
            sent = _Sent(order, market.name if market else None, entry.at_ms)
            self._requests[key].append(sent)
            self._by_cloid.setdefault(order.cloid, []).append(sent)
        if len(self._requests) > _REQUESTS_KEPT:
            for old in self._requests.popitem(last=False)[1]:
                self._by_cloid[old.order.cloid].remove(old)
                if not self._by_cloid[old.order.cloid]:
                    del self._by_cloid[old.order.cloid]

    def _take_status(self, sent: _Sent, status: Any) -> None:
        sent.was_rejected = is_error(status)
        match status:
            case {"resting": {"oid": int(oid)}} | {"filled": {"oid": int(oid)}}:
                sent.oid = oid
                self.accept(oid)
