"""The routes that tell what has filled."""

from contextlib import suppress
from decimal import Decimal
from functools import cache
from itertools import islice

from msgspec import UNSET
from msgspec.structs import asdict

from account.shapes import Fill
from guardian.front.v1.answers import FillsPage, FillView, OrderView
from guardian.front.v1.call import Call
from guardian.front.v1.resting import as_counted, order_views
from guardian.front.v1.results import tidy
from guardian.front.v1.schemas import FillsQuery
from guardian.front.v1.views import venue_order
from mandate.errors import MandateError
from mandate.terms import MINUTE_MS, iso_time
from venue.account import FILLS_PER_PAGE


async def fills(call: Call) -> FillsPage:
    query: FillsQuery = call.query
    market = None if query.market is UNSET else call.perp(query.market).name
    since_ms = call.access.account.clock.now_ms() - query.hours * 60 * MINUTE_MS
    rows, is_all = await _read_fills(call, since_ms)
    placed_by = cache(call.access.placed_by)
    wanted = (fill for fill in rows if market in (None, fill.coin))
    own = (fill for fill in wanted if placed_by(fill.oid, fill.cloid) == call.client)
    found = list(islice(own, query.limit + 1))
    views = [
        FillView(
            at=iso_time(fill.time),
            market=fill.coin,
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
    update = await venue_order(call)
    found, is_filled = update.order, update.status == "filled"
    gone = (found.orig_sz or found.sz) - (0 if is_filled else found.sz)
    known = call.access.account.orders.named(found.oid)
    filled, usd = (known.heard, known.heard_usd) if known else (Decimal(0), Decimal(0))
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
        **asdict(order_views(call, [as_counted(found)], update.status)[0]),
        filled_size=tidy(filled),
        average_price=tidy(round(usd / filled, 8)) if usd else None,
    )


async def _read_fills(call: Call, since_ms: int) -> tuple[list[Fill], bool]:
    """The account's fills, newest first, and whether they are all. It reads two pages at most."""
    user = call.access.account.address
    rows = await call.ask("userFillsByTime", list[Fill], user=user, startTime=since_ms)
    if not (is_all := len(rows) < FILLS_PER_PAGE):  # That page holds the oldest.
        rows = (await call.ask("userFills", list[Fill], user=user))[::-1]
    rows = [fill for fill in reversed(rows) if fill.time >= since_ms]
    return sorted(rows, key=lambda fill: -fill.time), is_all
