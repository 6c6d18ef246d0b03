"""Protects an opening that fills only in part as it is placed.

The venue holds an attached stop back until its opening has filled in full, and cancels it with the
opening. So the part that has filled gets a stop-loss of its own, at the same price.
"""

from decimal import Decimal

from msgspec.structs import replace

from guardian.front.v1.answers import OrderResult
from guardian.front.v1.call import Call
from guardian.front.v1.resting import read_resting
from guardian.front.v1.results import accepted, stop_view
from journal.entries import RequestEntry
from mandate.actions import Order, Place, orders_of
from mandate.errors import MandateError
from mandate.terms import plain

_NEAR = Decimal("0.001")  # The best offer may lie this share of the mark on its other side.
_NEEDS_A_FULL_FILL = "the order filled only in part, so this was not placed; set it on the position"


async def protect_what_filled(call: Call, entry: RequestEntry, result: OrderResult) -> None:
    order, *exits = orders_of(entry.action)
    if result.status == "resting" and _may_have_crossed(call, entry, order):
        await _read_filled_size(call, result)
    if not 0 < (filled := Decimal(result.filled_size or 0)) < order.size:
        return
    stop = next((o for o in exits if o.kind.trigger and o.kind.trigger.tpsl == "sl"), None)
    if result.status == "filled":
        for attached in result.attached:
            attached.error = attached.error or _NEEDS_A_FULL_FILL
    second = replace(call, key=f"{call.key} stop", reply_headers={})  # No caller's key has a space.
    if stop is None or (call.is_replay and not call.record_of(second.key)):
        return
    own_stop = replace(stop, size_text=plain(filled), cloid=None)
    try:
        record = await second.submit(lambda: Place((own_stop,), "na"))
        placed = stop_view(orders_of(record.request.action)[0], accepted(record))
    except MandateError as error:
        result.warnings.append(f"what has filled may have no stop-loss, so set one: {error}")
        return
    kept = (each for each in result.attached if each.kind != "stop_loss" or not each.error)
    result.attached = [*kept, placed]


def _may_have_crossed(call: Call, entry: RequestEntry, order: Order) -> bool:
    market = entry.situation.markets[order.asset]
    mark, side = (market and market.mark) or order.price, 1 if order.is_buy else -1
    return not call.body.post_only and side * (order.price / mark - 1) >= -_NEAR


async def _read_filled_size(call: Call, result: OrderResult) -> None:
    """The venue's answer says only that the order rests."""
    resting, unread = await read_resting(call, result.market)
    known = call.view.order(result.oid or 0)
    listed = (result.size - order.size for order in resting if order.oid == result.oid)
    if filled := max([known.filled if known else Decimal(0), *listed]):
        result.filled_size = plain(filled)
        result.warnings.append(f"{plain(filled)} of {result.size} has filled, and the rest waits")
    elif unread:
        result.warnings.append("a part of this may have filled; read the state")
