"""Leaves the backstop out of the orders that clients read, until it has filled.

One stop of size 0 in its lists halts some bots, and others would adopt it or try to cancel it.
"""

from contextlib import suppress
from typing import Any

import msgspec

from account.shapes import VenueOrder
from guardian.front.access import Access
from mandate.senders import BACKSTOP

# The queries and the feeds that list orders, and the fields in which some of them do.
LISTING = frozenset(
    {"openOrders", "frontendOpenOrders", "historicalOrders", "webData2"}
    | {"orderUpdates", "userHistoricalOrders", "user"}
)
_FIELDS = ("orders", "openOrders", "orderHistory", "nonUserCancel")


def without_backstops(access: Access, data: Any) -> Any:
    """`data` itself if it shows no backstop."""
    if isinstance(data, list):
        rows = [row for row in data if not _is_hidden(access, row)]
        return data if len(rows) == len(data) else rows
    if isinstance(data, dict):
        kept = {name: without_backstops(access, data[name]) for name in _FIELDS if name in data}
        return data if all(rows is data[name] for name, rows in kept.items()) else data | kept
    return data


def _is_hidden(access: Access, row: Any) -> bool:
    match row:
        case {"order": {"oid": int(oid)} as order, "status": str(status)}:
            known = access.view.order(oid)
            has_filled = status not in ("open", "triggered") and known and known.filled
            return not (status == "filled" or has_filled) and is_backstop(access, order)
        case {"oid": int()}:
            return is_backstop(access, row)
    return False


def is_backstop(access: Access, order: dict[str, Any]) -> bool:
    if client := access.view.client_of(order["oid"]):
        return client == BACKSTOP
    # The guardian may not have heard of it yet, or may have forgotten it.
    with suppress(msgspec.ValidationError):
        row = msgspec.convert(order, VenueOrder)
        if order.get("isPositionTpsl") or not row.sz:
            return access.placed_by(row.oid, row.cloid) == BACKSTOP
    return False
