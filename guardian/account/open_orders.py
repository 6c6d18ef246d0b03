"""The orders that count towards a position.

An order counts from the moment it is approved until the venue confirms its end and a position
reading asked for after that, which must include its fills, has arrived. Absence from a snapshot
confirms nothing: the snapshot may be older than the order.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Self

from mandate.actions import Order
from mandate.markets import dex_of
from mandate.situation import order_value
from venue.shapes import OrderUpdate, VenueOrder

_REMEMBERED = 5000


@dataclass(slots=True, eq=False, kw_only=True)
class CountedOrder:
    coin: str
    is_buy: bool
    price: Decimal
    size: Decimal
    trigger_price: Decimal | None
    reduce_only: bool
    cloid: str | None
    since_ms: int
    oid: int | None = None  # None until the venue has named it.
    ended: bool = False

    @classmethod
    def sending(cls, coin: str, order: Order, now_ms: int) -> Self:
        return cls(
            coin=coin,
            is_buy=order.is_buy,
            price=order.price,
            size=order.size,
            trigger_price=order.trigger_price,
            reduce_only=order.reduce_only,
            cloid=order.cloid,
            since_ms=now_ms,
        )

    @classmethod
    def seen(cls, order: VenueOrder) -> Self:
        return cls(
            coin=order.coin,
            is_buy=order.side == "B",
            price=order.limit_px,
            size=order.sz,
            trigger_price=order.trigger_px if order.is_trigger else None,
            reduce_only=order.reduce_only,
            cloid=order.cloid,
            since_ms=order.timestamp,
        )

    def value_usd(self, mark: Decimal) -> Decimal:
        if self.reduce_only:
            return Decimal(0)
        return order_value(self.is_buy, self.price, self.size, self.trigger_price, mark)

    def could_be(self, order: VenueOrder) -> bool:
        """A cloid can be used again, so an older order that has it is not this one."""
        same = (order.cloid, order.coin, order.side == "B") == (self.cloid, self.coin, self.is_buy)
        # The venue cuts an exit to the position, and may reprice a trigger that fires.
        sized = self.reduce_only or order.orig_sz in (None, self.size)
        priced = self.trigger_price is not None or order.limit_px == self.price
        return same and sized and priced and order.timestamp >= self.since_ms - 1000


class OpenOrders:
    def __init__(self, elapsed: Callable[[], float]) -> None:
        self._elapsed = elapsed
        self.live: dict[int, CountedOrder] = {}
        self.doubted: set[CountedOrder] = set()  # To be asked about, one by one.
        self.moved_at: dict[str, float] = {}  # When an order last ended or filled, by dex.
        self._by_cloid: dict[str, list[CountedOrder]] = {}  # Sent or live.
        self._ended: dict[
            CountedOrder, tuple[float, int]
        ] = {}  # When we learned it; when it happened.
        self._ended_oids: OrderedDict[int, None] = OrderedDict()
        self._filled_cloids: OrderedDict[str, None] = OrderedDict()
        self._counted: defaultdict[str, set[CountedOrder]] = defaultdict(set)

    def open_usd(self, coin: str, mark: Decimal) -> dict[bool, Decimal]:
        """The value of the counted buys under True, and of the sells under False."""
        sides = {True: Decimal(0), False: Decimal(0)}
        for order in self._counted[coin]:
            sides[order.is_buy] += order.value_usd(mark)
        return sides

    def find(self, name: int | str) -> CountedOrder | None:
        """The live order with this oid or cloid, if there is exactly one."""
        if isinstance(name, int):
            return self.live.get(name)
        found = [order for order in self._by_cloid.get(name, ()) if order.oid is not None]
        return found[0] if len(found) == 1 else None

    def is_same(self, order: CountedOrder, found: VenueOrder) -> bool:
        if order.oid is not None:
            return order.oid == found.oid
        is_anothers = found.oid in self.live or found.oid in self._ended_oids
        return not is_anothers and order.could_be(found)

    def is_taken(self, cloid: str) -> bool:
        return cloid in self._by_cloid or cloid in self._filled_cloids

    def add(self, order: CountedOrder) -> CountedOrder:
        self._counted[order.coin].add(order)
        if order.cloid:
            self._by_cloid.setdefault(order.cloid, []).append(order)
        return order

    def placed(self, order: CountedOrder, oid: int, now_ms: int) -> None:
        if order.ended or order.oid == oid:
            return
        if order.oid is not None:
            del self.live[order.oid]
        if twin := self.live.get(oid):
            self.forget(twin)
        order.oid, self.live[oid] = oid, order
        self.doubted.discard(order)
        if oid in self._ended_oids:
            self.end(order, now_ms)

    def end(self, order: CountedOrder, at_ms: int, *, filled: bool = False) -> None:
        self.moved_at[dex_of(order.coin)] = self._elapsed()
        if filled and order.cloid:
            _remember(self._filled_cloids, order.cloid)
        if not order.ended:
            self._retire(order)
            self._ended[order] = self._elapsed(), at_ms

    def forget(self, order: CountedOrder) -> None:
        """For an order that never existed, and so has no fills."""
        if not order.ended:
            self._retire(order, remember=False)
            self._counted[order.coin].remove(order)

    def take_update(self, update: OrderUpdate) -> None:
        found, at_ms = update.order, update.status_timestamp
        if order := self._recognise(found, at_ms, add=update.is_live):
            if not update.is_live:
                self.end(order, at_ms, filled=update.status == "filled")
        elif not update.is_live:
            _remember(self._ended_oids, found.oid)

    def take_snapshot(self, dex: str, orders: list[VenueOrder], now_ms: int) -> None:
        for found in orders:
            if order := self._recognise(found, now_ms, add=True):
                self._revise(order, found, now_ms)
        listed = {found.oid for found in orders}
        absent = (order for oid, order in self.live.items() if oid not in listed)
        self.doubted.update(order for order in absent if dex_of(order.coin) == dex)

    def release(self, dex: str, asked_at: float, reading_ms: int) -> None:
        """Stops counting the ended orders whose fills this position reading includes."""
        for order, (learned_at, ended_ms) in list(self._ended.items()):
            if learned_at <= asked_at and ended_ms <= reading_ms and dex_of(order.coin) == dex:
                del self._ended[order]
                self._counted[order.coin].remove(order)
        if any(dex_of(order.coin) == dex for order in self._ended):
            self.moved_at[dex] = self._elapsed()  # This reading was not enough.

    def _recognise(self, found: VenueOrder, now_ms: int, *, add: bool) -> CountedOrder | None:
        if found.oid in self.live or found.oid in self._ended_oids:
            return self.live.get(found.oid)
        sent = (o for o in self._by_cloid.get(found.cloid or "", ()) if o.oid is None)
        order = next((o for o in sent if o.could_be(found)), None)
        if order is None and add:
            order = self.add(CountedOrder.seen(found))
        if order:
            self.placed(order, found.oid, now_ms)
        return order

    def _revise(self, order: CountedOrder, found: VenueOrder, now_ms: int) -> None:
        if found.sz < order.size:  # The filled part counts on until a position reading has it.
            part = replace(order, size=order.size - found.sz, oid=None, cloid=None)
            self.end(self.add(part), now_ms)
            order.size = found.sz
        if found.is_trigger:  # The feed tells neither of these.
            order.trigger_price = found.trigger_px
        order.reduce_only = order.reduce_only or found.reduce_only

    def _retire(self, order: CountedOrder, *, remember: bool = True) -> None:
        order.ended = True
        self.doubted.discard(order)
        if order.oid is not None:
            del self.live[order.oid]
            if remember:
                _remember(self._ended_oids, order.oid)
        if order.cloid:
            self._by_cloid[order.cloid].remove(order)
            if not self._by_cloid[order.cloid]:
                del self._by_cloid[order.cloid]


def _remember(recent: OrderedDict[Any, None], key: int | str) -> None:
    recent[key] = None
    if len(recent) > _REMEMBERED:
        recent.popitem(last=False)
