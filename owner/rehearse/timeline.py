"""Turns the venue's record into the requests that must have been sent, and what followed them."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from account.catalog import Perp
from account.shapes import Fill, Funding, Position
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


class Ended(NamedTuple):
    oid: int


class Start(NamedTuple):
    """A market as the period begins."""

    size: Decimal
    cost_usd: Decimal  # The size at its entry price.
    mark: Decimal


Event = Sent | Fill | Funding | Ended
# Within one millisecond, orders come before ends. A modify is an order and an end at one moment,
# and the guardian counts both orders until the old one has ended.
_RANK = {Sent: 0, Fill: 1, Funding: 2, Ended: 3}


class Timeline:
    def __init__(self, record: Record) -> None:
        self.record, perps = record, record.catalog.by_name
        self.fills = [fill for fill in record.history.all_fills if fill.time >= record.since_ms]
        events: list[tuple[int, Event]] = [(fill.time, fill) for fill in self.fills]
        events += [(paid.time, paid) for paid in record.funding]
        for placed in placed_orders("", record.history):
            if placed.coin in perps:
                events += _events_of(placed, perps[placed.coin], record.since_ms)
        self.events = sorted(events, key=lambda event: (event[0], _RANK[type(event[1])]))
        self.requests = [e for _, e in self.events if isinstance(e, Sent) and e.is_judged]
        by_market: dict[str, list[Fill]] = {coin: [] for coin in record.positions}
        for fill in self.fills:
            by_market.setdefault(fill.coin, []).append(fill)
        self.starts = {
            coin: _start(fills, record.positions.get(coin))
            for coin, fills in by_market.items()
            if coin in perps
        }


def _events_of(placed: Placed, perp: Perp, since_ms: int) -> Iterator[tuple[int, Event]]:
    until_ms = placed.row.open_until_ms if placed.row else placed.fills[-1].time
    if until_ms < since_ms or (order := _order(placed, perp, since_ms)) is None:
        return
    first = placed.fills[0] if placed.fills else None
    arrival_price = first.px if first and first.time - placed.seen_ms < _ON_ARRIVAL_MS else None
    is_judged = placed.seen_ms >= since_ms and not _is_the_venues(placed)
    yield placed.seen_ms, Sent(placed, perp, order, arrival_price, is_judged)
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


def _start(fills: list[Fill], now: Position | None) -> Start:
    if not fills:
        assert now is not None
        return Start(now.szi, now.cost_usd, now.mark or ZERO)
    # Fills of one millisecond come in any order. The first begins where no other ends.
    tied = [fill for fill in fills if fill.time == fills[0].time]
    ends = {(fill.start_position or ZERO) + fill.change for fill in tied}
    first = next((fill for fill in tied if fill.start_position not in ends), fills[0])
    size = first.start_position or ZERO
    return Start(size, _first_cost(size, fills, now) if size else ZERO, first.px)


def _first_cost(size: Decimal, fills: list[Fill], now: Position | None) -> Decimal:
    """Works back from the first entry price that a closed PnL or the present position reveals."""
    held, added_usd = size, ZERO
    for fill in fills:
        if held * fill.change < 0:
            entry = fill.px - fill.closed_pnl / min(fill.sz, abs(held)).copy_sign(held)
            return entry * held - added_usd
        held, added_usd = held + fill.change, added_usd + fill.change * fill.px
    return now.cost_usd - added_usd if now and now.szi == held else size * fills[0].px
