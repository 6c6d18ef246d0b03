"""What a caller should know before it sends an order that would pass."""

from collections.abc import Iterator
from decimal import Decimal

from account.shapes import is_error, itemise
from guardian.front.v1.call import Call
from journal.entries import RequestEntry, decode_entry, read_heading
from mandate.actions import Order, Place, orders_of
from mandate.terms import MINUTE_MS, iso_time, plain

_RECENT_MS = 5 * MINUTE_MS
_REACH = 400  # Entries searched, of all clients together.
_ALIKE = Decimal("0.05")  # The same amount in USD is another size at another mark.


def cautions(call: Call, entry: RequestEntry) -> Iterator[str]:
    order = orders_of(entry.action)[0]
    market = entry.situation.markets[order.asset]
    if repeat := _earlier_like(call, order, entry.at_ms):
        yield repeat
    if market is None or market.mark is None:
        return
    side = 1 if order.is_buy else -1
    opposes = side * call.access.account.likely_size(market.name) < 0
    if order.reduce_only and not opposes:
        held = "short" if order.is_buy else "long"
        yield f"there is no {held} position to reduce, so the venue will reject this"
    if opposes and not order.reduce_only:
        yield "this trades against the position, but counts as an opening; to shrink it, close it"
    if call.body.price and side * (order.price - market.mark) >= 0:
        then = (
            "the venue may reject it as post-only" if call.body.post_only else "it may fill at once"
        )
        yield f"the price is at or through the mark, {plain(market.mark)}, so {then}"


def _earlier_like(call: Call, order: Order, now_ms: int) -> str | None:
    for _, body in call.access.newest_entries(_REACH):
        heading = read_heading(body)
        if heading.at_ms < now_ms - _RECENT_MS:
            break
        entry = decode_entry(body) if heading.client == call.client and heading.nonce else None
        if not isinstance(entry, RequestEntry) or not isinstance(entry.action, Place):
            continue
        earlier, record = entry.action.orders[0], entry.key and call.access.record_of(entry.key)
        if not record or _direction(earlier) != _direction(order):
            continue
        what = f"{call.body.side} of {earlier.size_text} at {iso_time(entry.at_ms)}"
        if record.is_unsettled():
            return f"the outcome of your {what} is not known yet, and this would be a second order"
        is_placed = not is_error(itemise(record.reply(), len(entry.action.orders))[0])
        same_price = earlier.price == order.price or not (order.may_rest or earlier.may_rest)
        if is_placed and same_price and abs(earlier.size - order.size) <= order.size * _ALIKE:
            return f"you placed a like {what}, and this would be a second order"
    return None


def _direction(order: Order) -> tuple[int, bool, bool]:
    return order.asset, order.is_buy, order.reduce_only
