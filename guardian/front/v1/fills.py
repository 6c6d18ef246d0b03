"""The routes that tell what has filled, and why."""

from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cache

import msgspec
from msgspec import UNSET
from msgspec.structs import asdict

from account.shapes import Fill
from guardian.front.v1.answers import Cause, ClosedPosition, FillsPage, FillView, OrderView
from guardian.front.v1.call import Call
from guardian.front.v1.resting import as_listed, look_up, order_view
from guardian.front.v1.results import tidy
from guardian.front.v1.schemas import FillsQuery
from mandate.actions import orders_of
from mandate.errors import MandateError
from mandate.senders import BACKSTOP, FORGOTTEN, GUARDIAN
from mandate.terms import DAY_MS, MINUTE_MS, iso_time
from venue.account import FILLS_PER_PAGE

_NO_CLIENT = (None, BACKSTOP, GUARDIAN, FORGOTTEN)
_CLOSED_BY: dict[Cause, str] = {
    "order": "your own order",
    "stop_loss": "your stop-loss",
    "take_profit": "your take-profit",
    "backstop": "the backstop, the stop that the guardian keeps at the owner's loss limit",
    "close_out": "the guardian, because the owner's loss limit was reached",
    "flatten": "the guardian, at the owner's command",
    "liquidation": "the venue, which liquidated it",
    "other_client": "another client",
    "outside": "an order that is not in the guardian's journal, such as the owner's",
}


async def fills(call: Call) -> FillsPage:
    """The caller's own fills and whatever closed its positions, with fees and closed PnL."""
    query: FillsQuery = call.query
    market = None if query.market is UNSET else call.perp(query.market).name
    rows, is_all = await _read_fills(call, call.view.now().ms - query.hours * 60 * MINUTE_MS)
    found = [*_concerning(call, [fill for fill in rows if market in (None, fill.coin)])][::-1]
    views = [
        FillView(
            at=iso_time(fill.time),
            market=fill.coin,
            cause=_cause(call, fill),
            side="buy" if fill.side == "B" else "sell",
            size=tidy(fill.sz),
            price=tidy(fill.px),
            fee_usd=tidy(fill.fee),
            closed_pnl_usd=tidy(fill.closed_pnl),
            oid=fill.oid,
            cloid=fill.cloid,
        )
        for fill in found[: query.limit]
    ]
    return FillsPage(views, more=len(found) > query.limit or not is_all)


async def order(call: Call) -> OrderView:
    """Asks the venue about an order."""
    update = await look_up(call)
    found, is_filled = update.order, update.status == "filled"
    gone = (found.orig_sz or found.sz) - (0 if is_filled else found.sz)
    known, filled, usd = call.view.order(found.oid), Decimal(0), Decimal(0)
    if known and known.filled_usd:
        filled, usd = known.filled, known.filled_usd
    if filled < gone or (is_filled and not gone):  # A stop on the whole position has no size.
        with suppress(MandateError):
            rows, _ = await _read_fills(call, found.timestamp)
            rows = [fill for fill in rows if fill.oid == found.oid]
            if (size := sum((fill.sz for fill in rows), Decimal(0))) > filled:
                filled, usd = size, sum((fill.sz * fill.px for fill in rows), Decimal(0))
    # The venue cuts an exit to the position, so only its fills show how much of it has filled.
    if filled < gone and not found.reduce_only:
        filled, usd = gone, Decimal(0)
    return OrderView(
        **asdict(order_view(call, as_listed(call, [found])[0], update.status)),
        filled_size=tidy(filled),
        average_price=tidy(round(usd / filled, 8)) if usd else None,
    )


def closed_positions(call: Call) -> Iterator[ClosedPosition]:
    """How the last position ended, in each of the caller's markets that has been flat since."""
    view, markets = call.view, call.view.limits(call.client).narrowest["markets"][0]
    for fill in view.last_fills():
        is_recent = fill.time > view.now().ms - 7 * DAY_MS and fill.coin in markets
        if is_recent and fill.start_position == -fill.change and not view.holding(fill.coin).size:
            yield ClosedPosition(
                market=fill.coin,
                side="long" if fill.side == "A" else "short",
                at=iso_time(fill.time),
                price=tidy(fill.px),
                cause=(cause := _cause(call, fill)),
                closed_by=_CLOSED_BY[cause],
            )


def _concerning(call: Call, oldest_first: list[Fill]) -> Iterator[Fill]:
    """The caller's own fills, and whatever else reduced a position that it had added to."""
    placed_by = cache(call.access.placed_by)
    markets = call.view.limits(call.client).narrowest["markets"][0]
    holds: dict[str, bool] = {}  # A position that is older than these fills has no entry.
    for fill in oldest_first:
        sender, before = placed_by(fill.oid, fill.cloid), fill.start_position or 0
        is_own, after = sender == call.client, before + fill.change
        may_hold = fill.coin in markets and sender in _NO_CLIENT
        if is_own or (before * fill.change < 0 and holds.get(fill.coin, may_hold)):
            yield fill
        if before * after <= 0 or is_own:
            holds[fill.coin] = is_own and bool(after)


def _cause(call: Call, fill: Fill) -> Cause:
    if fill.liquidated(call.view.address):
        return "liquidation"
    sender, known = call.access.placed_by(fill.oid, fill.cloid), call.view.order(fill.oid)
    if sender == BACKSTOP:
        return "backstop"
    if sender not in (call.client, GUARDIAN):
        return "outside" if sender in _NO_CLIENT else "other_client"
    cloid = fill.cloid or (known and known.cloid)
    record = call.access.record_sending(cloid) if cloid else None
    if sender == GUARDIAN:
        reason = record and msgspec.json.decode(record.request.request).get("reason")
        return "flatten" if reason == "flatten" else "close_out"
    sent = (o for o in orders_of(record.request.action) if o.cloid == cloid) if record else ()
    trigger = next((order.kind.trigger for order in sent if order.reduce_only), None)
    # An order from before a hand-over is in no journal here.
    tpsl = trigger.tpsl if trigger else known and known.reduce_only and known.tpsl
    return "stop_loss" if tpsl == "sl" else "take_profit" if tpsl == "tp" else "order"


async def _read_fills(call: Call, since_ms: int) -> tuple[list[Fill], bool]:
    """The account's fills, oldest first, and whether they are all. It reads two pages at most."""
    user = call.view.address
    rows = await call.ask("userFillsByTime", list[Fill], user=user, startTime=since_ms)
    if not (is_all := len(rows) < FILLS_PER_PAGE):  # That page holds the oldest.
        rows = (await call.ask("userFills", list[Fill], user=user))[::-1]
    return sorted((fill for fill in rows if fill.time >= since_ms), key=lambda f: f.time), is_all
