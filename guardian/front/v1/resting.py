"""Shows open orders, and reads back from the venue which of them still rest."""

from collections.abc import Iterable

from msgspec.structs import replace

from account.events import Kind
from account.shapes import OrderLookup, OrderUpdate, VenueOrder
from account.standing import OpenOrder
from guardian.front.v1 import answers
from guardian.front.v1.call import EXIT_FETCH_SECONDS, Call
from guardian.front.v1.results import tidy
from mandate.errors import MandateError
from mandate.markets import dex_of
from mandate.senders import BACKSTOP

UNREAD = "the venue's open orders could not be read back, so `resting` is as last known"


def visible(orders: Iterable[OpenOrder]) -> list[OpenOrder]:
    """Those that the venue has named, without the backstop."""
    return [order for order in orders if order.oid is not None and order.client != BACKSTOP]


def order_view(call: Call, order: OpenOrder, status: str = "open") -> answers.OpenOrder:
    is_whole, left = order.whole_position, order.size
    if is_whole and status == "open":
        left = abs(call.view.holding(order.market).size)
    return answers.OpenOrder(
        status=status,
        market=order.market,
        kind=_kind(order),
        client=order.client,
        side="buy" if order.is_buy else "sell",
        trigger_price=tidy(order.trigger_price),
        price=tidy(order.price),
        size=tidy(left),
        whole_position=is_whole,
        awaits_fill=order.awaits_fill,
        reduce_only=order.reduce_only,
        oid=order.oid or 0,
        cloid=order.cloid,
    )


def _kind(order: OpenOrder) -> answers.OrderKind:
    if order.tpsl:
        return "stop_loss" if order.tpsl == "sl" else "take_profit"
    return "trigger" if order.trigger_price else "limit" if order.is_described else "unknown"


def as_listed(call: Call, rows: list[VenueOrder]) -> list[OpenOrder]:
    return [
        replace(order, client=call.access.placed_by(order.oid, order.cloid), is_described=True)
        for order in call.view.as_listed(rows)
    ]


async def read_resting(call: Call, market: str) -> tuple[list[OpenOrder], list[str]]:
    """Everyone's orders in this market, and a warning if the venue did not list them in time."""
    view, dex = call.view, dex_of(market)
    known = (order for order in view.orders() if order.client != BACKSTOP)
    if view.is_fresh(Kind.ORDERS, dex) and all(order.market != market for order in known):
        return [], []
    try:
        rows = await call.ask(
            "frontendOpenOrders", list[VenueOrder], EXIT_FETCH_SECONDS, user=view.address, dex=dex
        )
        orders, warnings = as_listed(call, rows), []
    except MandateError:
        orders, warnings = visible(view.orders()), [UNREAD]
    return [order for order in orders if order.market == market], warnings


def order_name(call: Call) -> int | str:
    name: str = call.path.id
    return name.lower() if name.startswith("0x") else int(name)


async def look_up(call: Call) -> OrderUpdate:
    found = await call.ask("orderStatus", OrderLookup, user=call.view.address, oid=order_name(call))
    if found.order is None:
        raise MandateError("not-found", "the venue knows no such order", "check the oid or cloid")
    return found.order
