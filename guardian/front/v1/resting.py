"""Shows open orders, and reads back from the venue which of them still rest."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace

from account.counted_order import CountedOrder
from account.events import Kind
from account.shapes import VenueOrder
from guardian.front.v1.answers import OpenOrder, OrderKind
from guardian.front.v1.call import Call
from guardian.front.v1.results import tidy
from guardian.front.v1.submitting import EXIT_FETCH_SECONDS
from mandate.errors import MandateError
from mandate.markets import dex_of

UNREAD = "the venue's open orders could not be read back, so `resting` is as last known"
_KINDS: dict[str | None, OrderKind] = {"sl": "stop_loss", "tp": "take_profit", None: "trigger"}


def order_views(
    call: Call, orders: Iterable[CountedOrder], status: str = "open"
) -> list[OpenOrder]:
    waiting = call.access.account.orders.waiting_stops()
    return [_view(call, order, status, order.cloid in waiting) for order in orders]


def _view(call: Call, order: CountedOrder, status: str, awaits_fill: bool) -> OpenOrder:
    is_whole = order.reduce_only and not order.size
    left = order.left
    if is_whole and status == "open":
        left = abs(call.access.account.likely_size(order.coin))
    return OpenOrder(
        status=status,
        market=order.coin,
        kind=_KINDS[order.tpsl] if order.tpsl or order.trigger_price else "limit",
        client=call.access.placed_by(order.oid, order.cloid),
        side="buy" if order.is_buy else "sell",
        price=tidy(order.price),
        size=tidy(left),
        whole_position=is_whole,
        trigger_price=tidy(order.trigger_price),
        awaits_fill=awaits_fill,
        reduce_only=order.reduce_only,
        oid=order.oid or 0,
        cloid=order.cloid,
    )


def as_counted(order: VenueOrder) -> CountedOrder:
    return replace(CountedOrder.seen(order), left=order.sz, oid=order.oid)


async def read_resting(call: Call, market: str) -> tuple[list[OpenOrder], list[str]]:
    """Everyone's orders in this market, and a warning if the venue did not list them in time."""
    account = call.access.account
    is_known = account.is_fresh(Kind.ORDERS, dex_of(market))
    if is_known and all(order.coin != market for order in account.orders.unended()):
        return [], []
    try:
        async with asyncio.timeout(EXIT_FETCH_SECONDS):
            listed = await call.lookups.info(
                "frontendOpenOrders", list[VenueOrder], user=account.address, dex=dex_of(market)
            )
        orders, warnings = list(map(as_counted, listed)), []
    except (MandateError, TimeoutError):
        orders, warnings = list(account.orders.live.values()), [UNREAD]
    return order_views(call, (order for order in orders if order.coin == market)), warnings
