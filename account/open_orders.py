"""The account's orders, from their approval until a position reading includes all their fills.

Absence from a list of open orders proves nothing, because the list may be older than the order.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal
from typing import Any

from account.clock import MAX_LAG_MS, VenueClock
from account.counted_order import ZERO, CountedOrder
from account.fills import GAP_MS
from account.shapes import Fill, OrderUpdate, VenueOrder
from mandate.markets import dex_of
from mandate.situation import order_value
from mandate.terms import DAY_MS

_REMEMBERED = 5000
FilledUsd = dict[int, dict[str, Decimal]]  # The fills of our openings, by day and by client.
_NAMES_PER_CLIENT = 400  # An oid and a cloid for each of 200 orders.


class OpenOrders:
    def __init__(self, clock: VenueClock) -> None:
        self._clock = clock
        self.counted: dict[CountedOrder, None] = {}  # A set that keeps its order.
        self.live: dict[int, CountedOrder] = {}  # By oid.
        self.doubted: dict[CountedOrder, None] = {}  # The venue must be asked about each.
        self.moved_at: dict[str, float] = {}  # When an order last filled or may have, by dex.
        self.filled_usd: FilledUsd = {}
        # The oids and cloids of each client's last orders. A bot asks about its orders before it
        # exits, so these survive a restart and a flood of orders from another client.
        self.newest_names: dict[str, list[int | str]] = {}
        self._ended: OrderedDict[int, CountedOrder] = OrderedDict()  # The newest, by oid.
        self._by_cloid: OrderedDict[str, CountedOrder] = OrderedDict()  # The newest with each.
        self._listed: dict[str, set[int]] = {}  # By dex, the oids in its last list of orders.
        # Fills whose oid is not yet linked to an order.
        self._early_fills: OrderedDict[int, list[Fill]] = OrderedDict()

    def named(self, oid: int) -> CountedOrder | None:
        return self.live.get(oid) or self._ended.get(oid)

    def find(self, name: int | str) -> CountedOrder | None:
        """The live order with this oid or cloid, if there is exactly one."""
        if isinstance(name, int):
            return self.live.get(name)
        found = [order for order in self.live.values() if order.cloid == name]
        return found[0] if len(found) == 1 else None

    def client_of(self, name: int | str) -> str | None:
        """Who placed this live or recently ended order, if it went through this guardian."""
        order = self.named(name) if isinstance(name, int) else self._by_cloid.get(name)
        remembered = (client for client, names in self.newest_names.items() if name in names)
        return (order and order.client) or next(remembered, None)

    def is_taken(self, cloid: str) -> bool:
        if (newest := self._by_cloid.get(cloid)) is None:
            return False
        return 0 < newest.size <= newest.filled or any(
            order.cloid == cloid for order in self.unended()
        )

    def is_described(self, order: CountedOrder) -> bool:
        """Whether it is known what kind of order this is. Only a list says so of another's."""
        is_listed = order.oid in self._listed.get(dex_of(order.coin), ())
        return bool(order.place or order.tpsl) or is_listed

    def unended(self) -> list[CountedOrder]:
        return [order for order in self.counted if order.ended_ms is None]

    def waiting_stops(self) -> dict[str | None, CountedOrder]:
        """By the cloid of each attached exit, the order that must first fill in full."""
        ours = {order.place: order for order in self.unended() if order.place}
        return {
            order.cloid: ours[seq, 0]
            for (seq, _), order in ours.items()
            if order.is_attached and (seq, 0) in ours
        }

    def awaits_fills(self, since_ms: int) -> bool:
        """Whether a reading includes a fill of a newer order of ours that is not listed yet."""
        ours = (order for order in self.counted if order.client and order.since_ms >= since_ms)
        return any(order.filled and order.shown and not order.heard for order in ours)

    def add(self, order: CountedOrder) -> CountedOrder:
        self.counted[order] = None
        if order.cloid:
            _remember(self._by_cloid, order.cloid, order)
        if order.oid is not None:
            self.name(order, order.oid)
        return order

    def name(self, order: CountedOrder, oid: int) -> None:
        """The venue has given `order` this oid."""
        # The feed reported this order before the answer did.
        if (twin := self.named(oid)) and twin is not order:
            for name in ("left", "most", "filled", "shown", "progress", "ended_ms", "status"):
                setattr(order, name, getattr(twin, name))
            order.heard, order.heard_usd, order.heard_ms = twin.heard, twin.heard_usd, twin.heard_ms
            if not twin.client:
                self._count_filled(order, twin.heard_ms, twin.heard_usd)
            self._drop(twin)
        order.oid = oid
        if order.client and oid not in (names := self.newest_names.setdefault(order.client, [])):
            names[:] = [*names, oid, order.cloid or oid][-_NAMES_PER_CLIENT:]
        self.doubted.pop(order, None)
        if order.ended_ms is None:
            self.live[oid] = order
        else:
            _remember(self._ended, oid, order)
        self.take_fills(self._early_fills.pop(oid, ()))

    def end(self, order: CountedOrder, by_ms: int, filled: Decimal | None = None) -> None:
        """Records that the order had ended by this venue time.

        Unless `filled` says how much filled, all of it may have.
        """
        order.left, order.ended_ms = ZERO, min(by_ms, order.ended_ms or by_ms)
        self.doubted.pop(order, None)
        if filled is not None:
            order.most = order.filled = max(min(filled, order.most), order.heard)
        if order.oid is not None:
            self.live.pop(order.oid, None)
            _remember(self._ended, order.oid, order)
        if order.most:
            self.moved_at[dex_of(order.coin)] = self._clock.elapsed
        else:
            self._drop(order)

    def give_up(self, order: CountedOrder) -> None:
        """For an order that the venue does not show, long after it could have arrived.

        If it rests after all, a list of open orders will show it before it stops counting here.
        """
        self.end(order, self._clock.now_ms() + MAX_LAG_MS)

    def take_update(self, update: OrderUpdate, sender: str | None = None) -> CountedOrder:
        found = update.order
        order = self._recognise(found, None if update.is_live else update.status, sender)
        if update.status.lower().endswith("rejected"):  # These must not push real orders out.
            names = self.newest_names.get(order.client or "", [])
            names[:] = [name for name in names if name not in (found.oid, found.cloid)]
        if not update.is_live:
            # A cancelled order's size is what was left of it.
            unfilled = ZERO if update.status == "filled" else found.sz
            gone = (found.orig_sz or order.size) - unfilled
            # The venue also lowers an exit's size to the position's, and that is no fill.
            is_exit = order.reduce_only or found.reduce_only
            if is_exit and gone and update.status != "filled":
                order.most = max(min(order.most, gone), order.filled)
                self.end(order, update.status_timestamp)
            else:
                self.end(order, update.status_timestamp, gone)
        if not update.is_live or order.ended_ms is None:
            order.status = update.status
        return order

    def take_snapshot(self, dex: str, orders: list[VenueOrder], senders: Mapping[int, str]) -> None:
        listed = self._listed[dex] = {found.oid for found in orders}
        for found in orders:
            order = self._recognise(found, None, senders.get(found.oid))
            self.doubted.pop(order, None)
            if found.sz < order.left and not order.reduce_only:  # The list carries no time.
                order.has_filled(order.size - found.sz, self._clock.now_ms() + MAX_LAG_MS)
            # The feed does not say whether an order is a trigger or reduce-only.
            if found.is_trigger:
                order.trigger_price, order.tpsl = found.trigger_px, found.tpsl or order.tpsl
            order.reduce_only = order.reduce_only or found.reduce_only
        for oid, order in self.live.items():
            if oid not in listed and dex_of(order.coin) == dex:
                self.doubted[order] = None

    def take_fills(self, fills: Iterable[Fill]) -> None:
        for fill in fills:
            self.moved_at[dex_of(fill.coin)] = self._clock.elapsed
            if (order := self.named(fill.oid)) is None:
                _remember(self._early_fills, fill.oid, [*self._early_fills.get(fill.oid, ()), fill])
                continue
            order.take_fill(fill)
            self._count_filled(order, fill.time, fill.px * fill.sz)
            if order.size and order.heard >= order.size:
                self.end(order, order.heard_ms, order.heard)
            elif order.ended_ms is not None and order.heard >= order.most:
                order.ended_ms = min(order.ended_ms, order.heard_ms)

    def take_reading(self, dex: str, reading_ms: int, explained: Collection[str]) -> None:
        """An ended order is dropped once the reading includes it and its fills have arrived.

        `explained` has the markets in which the fills account for the reading.
        """
        for order in [order for order in self.counted if dex_of(order.coin) == dex]:
            order.take_reading(reading_ms)
            if order.ended_ms is None or order.ended_ms >= reading_ms:
                continue
            # The venue reduces an exit to the position's size, so any fill may have completed it.
            has_fills = order.heard >= order.filled or (order.reduce_only and order.heard)
            if not order.client or order.is_recalled or (has_fills and order.coin in explained):
                self._drop(order)
            elif order.ended_ms + GAP_MS < reading_ms:
                unheard = (order.filled if order.coin in explained else order.most) - order.heard
                self._count_filled(order, order.ended_ms, max(unheard, ZERO) * order.price)
                self._drop(order)

    def _count_filled(self, order: CountedOrder, at_ms: int, usd: Decimal) -> None:
        if order.client and not order.reduce_only and usd:
            by_client = self.filled_usd.setdefault(at_ms // DAY_MS, {})
            by_client[order.client] = by_client.get(order.client, ZERO) + usd
            self.filled_usd = {d: v for d, v in self.filled_usd.items() if d >= at_ms // DAY_MS - 1}

    def _recognise(
        self, found: VenueOrder, ended_as: str | None, sender: str | None
    ) -> CountedOrder:
        if order := self.named(found.oid):
            return order
        unnamed = (o for o in self.counted if o.oid is None and o.ended_ms is None)
        alike = [order for order in unnamed if order.could_be(found)]
        # With no cloid to tell them apart, the older ones are more likely to have been lost.
        order = alike[0 if found.cloid else -1] if alike else None
        # An earlier try with the same cloid may be what was rejected or cancelled.
        if order is None or (order.may_share_cloid and ended_as not in (None, "filled")):
            seen = self.add(CountedOrder.seen(found))
            seen.client = order.client if order else sender
            # Its fills came before a restart, perhaps, and will not come again.
            seen.is_recalled, order = bool(ended_as and not order), seen
        self.name(order, found.oid)
        return order

    def _drop(self, order: CountedOrder) -> None:
        self.counted.pop(order, None)
        self.doubted.pop(order, None)
        if order.oid is not None:
            self.live.pop(order.oid, None)


def filled_or_open_usd(
    orders: Iterable[CountedOrder],
    filled: FilledUsd,
    day: int,
    marks: Mapping[str, Decimal | None],
) -> dict[str, Decimal]:
    """By client: today's fills of its openings, plus whatever may still fill or have filled."""
    totals: defaultdict[str, Decimal] = defaultdict(Decimal)
    for by_client in (by_client for at, by_client in filled.items() if at >= day):
        for client, usd in by_client.items():
            totals[client] += usd
    for o in orders:
        if o.client and not o.reduce_only:
            size, mark = max(o.most - o.heard, ZERO), marks.get(o.coin) or o.price
            totals[o.client] += order_value(o.is_buy, o.price, size, o.trigger_price, mark)
    return totals


def _remember(recent: OrderedDict[Any, Any], key: int | str, value: object) -> None:
    recent[key] = value
    if len(recent) > _REMEMBERED:
        recent.popitem(last=False)
