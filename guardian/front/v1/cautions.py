"""What a caller should know before it sends an order that would pass."""

from collections.abc import Iterator
from decimal import Decimal

from account.statuses import statuses_of
from guardian.front.v1.call import Call
from journal.entries import RequestEntry
from journal.records import Record, requests_of
from mandate.actions import Order, Place, orders_of
from mandate.markets import dex_of
from mandate.refusal import cents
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
    opposes = side * call.view.holding(market.name).size < 0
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
    if market.leverage and not (opposes or order.reduce_only):
        margin_usd = order.size * market.mark / market.leverage.value
        if margin_usd > (balance_usd := call.view.balance_usd(market.name)):
            yield (
                f"this needs {cents(margin_usd)} USD of margin, and the balance on the"
                f" {dex_of(market.name) or 'main'} dex is {cents(balance_usd)} USD, so the venue"
                " may reject it; only the owner can move funds there"
            )


def _earlier_like(call: Call, order: Order, now_ms: int) -> str | None:
    for _, record in requests_of(call.client, call.access.newest_entries(_REACH)):
        if not isinstance(record, Record):
            continue
        if (entry := record.request).at_ms < now_ms - _RECENT_MS:
            break
        if not (entry.approved and isinstance(entry.action, Place)):
            continue
        if _direction(earlier := entry.action.orders[0]) != _direction(order):
            continue
        what = f"{call.body.side} of {earlier.size_text} at {iso_time(entry.at_ms)}"
        if record.is_unsettled():
            return f"the outcome of your {what} is not known yet, and this would be a second order"
        is_placed = not statuses_of(record.reply())[0].error
        same_price = earlier.price == order.price or not (order.may_rest or earlier.may_rest)
        if is_placed and same_price and abs(earlier.size - order.size) <= order.size * _ALIKE:
            return f"you placed a like {what}, and this would be a second order"
    return None


def _direction(order: Order) -> tuple[int, bool, bool]:
    return order.asset, order.is_buy, order.reduce_only
