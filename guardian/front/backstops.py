"""Leaves the backstop out of the orders that clients read, until it has filled.

One stop of size 0 in its lists halts some bots, and others would adopt it or try to cancel it.
"""

from typing import Any

import msgspec

from account.shapes import VenueOrder
from guardian.view import View
from mandate.senders import BACKSTOP

# The queries and the feeds that list orders, and the fields in which some of them do.
LISTING = frozenset(
    {"openOrders", "frontendOpenOrders", "historicalOrders", "webData2"}
    | {"orderUpdates", "userHistoricalOrders", "user"}
)
_FIELDS = ("orders", "openOrders", "orderHistory", "nonUserCancel")


def without_backstops(view: View, data: Any) -> Any:
    """`data` itself if it shows no backstop."""
    if isinstance(data, list):
        rows = [row for row in data if not _is_hidden(view, row)]
        return data if len(rows) == len(data) else rows
    if isinstance(data, dict):
        kept = {name: without_backstops(view, data[name]) for name in _FIELDS if name in data}
        return data if all(rows is data[name] for name, rows in kept.items()) else data | kept
    return data


def _is_hidden(view: View, row: Any) -> bool:
    match row:
        case {"order": {"oid": int(oid)} as order, "status": str(status)}:
            known = view.order(oid)
            has_filled = status not in ("open", "triggered") and known and known.filled
            return not (status == "filled" or has_filled) and _is_backstop(view, order)
        case {"oid": int()}:
            return _is_backstop(view, row)
    return False


def _is_backstop(view: View, order: dict[str, Any]) -> bool:
    try:
        return view.is_backstop(msgspec.convert(order, VenueOrder))
    except msgspec.ValidationError:  # A notice of a cancel has little more than the oid.
        return view.client_of(order["oid"]) == BACKSTOP
