"""Turns the venue's record into the requests that must have been sent, and what followed them."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from account.catalog import Perp
from account.history import by_time, starts_of
from account.shapes import Fill, Payment
from mandate.actions import Limit, Order, OrderType, Trigger
from mandate.terms import plain
from owner.audit.placed import Placed, placed_orders
from owner.rehearse.reading import Record

ZERO = Decimal(0)
_ON_ARRIVAL_MS = 1000
_RESTING = OrderType(limit=Limit("Gtc"))  # No rule reads an order's time in force.


@dataclass(frozen=True, slots=True)
class Sent:
    placed: Placed
    perp: Perp
    order: Order
    arrival_price: Decimal | None  # What it first traded at, if it traded on arrival.
    is_judged: bool  # False if it is older than the period, or if the venue itself made it.

    @property
    def was_rejected(self) -> bool:
        return self.placed.ended_unfilled("rejected")

    @property
    def shows_mark(self) -> bool:
        """Exits, triggers and rejected orders that did not trade prove nothing about the price."""
        rested = not (self.order.reduce_only or self.order.trigger_price or self.was_rejected)
        return self.is_judged and (bool(self.arrival_price) or rested)

    def mark(self, last_known: Decimal) -> Decimal:
        """The last known price, moved as little as it takes to explain why the order waited."""
        order = self.order
        if self.arrival_price:
            return self.arrival_price
        level, was_above = order.price, order.is_buy
        if (trigger := order.kind.trigger) and order.trigger_price:
            level, was_above = order.trigger_price, (trigger.tpsl == "sl") != order.is_buy
        return (max if was_above else min)(last_known or level, level)


class Ended(NamedTuple):
    oid: int


Event = Sent | Fill | list[Payment] | Ended
# Within one millisecond, orders come before ends. A modify is an order and an end at one moment,
# and the guardian counts both orders until the old one has ended.
_RANK = {Sent: 0, Fill: 1, list: 2, Ended: 3}


class Timeline:
    def __init__(self, record: Record) -> None:
        self.record, perps = record, record.catalog.by_name
        self.fills = [fill for fill in record.history.all_fills if fill.time >= record.since_ms]
        events: list[tuple[int, Event]] = [(fill.time, fill) for fill in self.fills]
        events += by_time(record.funding).items()
        for placed in placed_orders("", record.history):
            if placed.coin in perps:
                events += _events_of(placed, perps[placed.coin], record)
        self.events = sorted(events, key=lambda event: (event[0], _RANK[type(event[1])]))
        self.requests = [e for _, e in self.events if isinstance(e, Sent) and e.is_judged]
        self.starts = starts_of(self.fills, record.positions)


def _events_of(placed: Placed, perp: Perp, record: Record) -> Iterator[tuple[int, Event]]:
    since_ms = record.since_ms
    until_ms = placed.row.open_until_ms if placed.row else placed.fills[-1].time
    if until_ms < since_ms or (order := _order(placed, perp, since_ms)) is None:
        return
    first = placed.fills[0] if placed.fills else None
    waited_ms = first.time - placed.seen_ms if first else _ON_ARRIVAL_MS
    # An order that has rested, however briefly, fills at its own price.
    has_rested = first and waited_ms > 0 and first.px == order.price
    arrival_price = first.px if first and waited_ms < _ON_ARRIVAL_MS and not has_rested else None
    is_judged = placed.seen_ms >= since_ms and not _is_the_venues(placed)
    yield placed.seen_ms, Sent(placed, perp, order, arrival_price, is_judged)
    if until_ms != record.history.read_at_ms:  # Otherwise it is still open.
        yield max(until_ms, placed.seen_ms), Ended(placed.oid)


def _is_the_venues(placed: Placed) -> bool:
    """Such as a settlement, or a fill of the venue's own deleveraging."""
    if placed.row:
        return False
    direction = placed.fills[0].dir
    return not (direction.startswith(("Open", "Close")) or ">" in direction)


def _order(placed: Placed, perp: Perp, since_ms: int) -> Order | None:
    row, size, kind = placed.row, placed.size, _RESTING
    if sent := placed.as_sent or (None if placed.fills else row):
        price = sent.limit_px
        if sent.trigger_px:
            is_stop = ("above" in sent.trigger_condition) == placed.is_buy
            trigger = Trigger(False, plain(sent.trigger_px), "sl" if is_stop else "tp")
            kind = OrderType(trigger=trigger)
    else:
        price = (max if placed.is_buy else min)(fill.px for fill in placed.fills)
    if row and placed.seen_ms < since_ms:  # Only what was left of it counts.
        size = min(size, row.final_sz + sum(f.sz for f in placed.fills if f.time >= since_ms))
    reduce_only = row.reduce_only if row else all(map(_only_reduces, placed.fills))
    if price <= 0 or (size <= 0 and not reduce_only):
        return None
    return Order(perp.asset, placed.is_buy, plain(price), plain(size), reduce_only, kind)


def _only_reduces(fill: Fill) -> bool:
    before = fill.start_position or ZERO
    return before * fill.change < 0 and fill.sz <= abs(before)
