"""Protects an opening that fills only in part, as it is placed or later.

The venue holds an attached stop back until its opening has filled in full, and cancels it with the
opening. So each part that has filled gets a stop-loss of its own, at the same price.
"""

import asyncio
import json
from contextlib import suppress
from decimal import Decimal

from msgspec.structs import replace

from account.protection import protection
from account.standing import OpenOrder, stop_losses
from guardian.front.access import Access
from guardian.front.v1.answers import OrderResult
from guardian.front.v1.call import Call
from guardian.front.v1.resting import read_resting
from guardian.front.v1.results import accepted, stop_view
from guardian.request import Request
from journal.entries import RequestEntry
from journal.records import Record
from mandate.actions import MAX_BATCH, Action, ByOid, Cancel, Order, Place, orders_of
from mandate.errors import MandateError
from mandate.terms import plain

_NEAR = Decimal("0.001")  # The best offer may lie this share of the mark on its other side.
_LOOK_SECONDS = 0.5
_NEEDS_A_FULL_FILL = "the order filled only in part, so this was not placed; set it on the position"


async def protect_what_filled(call: Call, record: Record, result: OrderResult) -> None:
    entry = record.request
    order = orders_of(entry.action)[0]
    if result.status == "resting" and _may_have_crossed(call, entry, order):
        await _read_filled_size(call, result)
    if not 0 < (filled := Decimal(result.filled_size or 0)) < order.size:
        return
    if result.status == "filled":
        for attached in result.attached:
            attached.error = attached.error or _NEEDS_A_FULL_FILL
    is_placed = call.access.record_of(_key(record, 0))
    if _attached_stop(record) is None or (call.is_replay and not is_placed):
        return
    try:
        own = await _place_stop(call.access, record, 0, filled)
        placed = stop_view(orders_of(own.request.action)[0], accepted(own))
    except MandateError as error:
        result.warnings.append(f"what has filled may have no stop-loss, so set one: {error}")
        return
    kept = (each for each in result.attached if each.kind != "stop_loss" or not each.error)
    result.attached = [*kept, placed]


async def protect_later_fills(access: Access) -> None:
    """Follows each such opening until it has ended. The journal says which stops were placed."""
    followed: dict[int, tuple[Record, Decimal]] = {}  # By oid, with the size last acted on.
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        orders = access.view.orders()
        waiting = {(o.place[0], 0) for o in orders if o.awaits_fill and o.tpsl == "sl" and o.place}
        for order in (order for order in orders if order.place in waiting):
            if order.oid and order.oid not in followed and (record := _record_of(access, order)):
                followed[order.oid] = record, Decimal(0)
        for oid, (record, done) in list(followed.items()):
            if (known := access.view.order(oid)) is None:
                del followed[oid]
            elif known.filled > done and await _follow(access, record, known):
                followed[oid] = record, known.filled


def _record_of(access: Access, order: OpenOrder) -> Record | None:
    """None for an order from `/exchange`, whose bot expects no stop but those that it sent."""
    record = access.record_sending(order.cloid or "")
    if record is None or order.place != (record.seq, 0):
        return None
    return record if "route" in json.loads(bytes(record.request.request)) else None


async def _follow(access: Access, record: Record, order: OpenOrder) -> bool:
    """Whether it is done with what has filled. A stop that fails is tried at the next fill."""
    earlier: list[Record] = []
    while found := access.record_of(_key(record, len(earlier))):
        earlier.append(found)
    if order.filled >= orders_of(record.request.action)[0].size:
        return not earlier or await _cancel_stops_of_parts(access, record, earlier)
    covered = sum(orders_of(each.request.action)[0].size for each in earlier if _took(each))
    # The client may have closed that part, or set a stop for it. It is not looked at again, since
    # a later position is not the one that this stop was meant for.
    held = access.view.holding(order.market).size
    armed = stop_losses(access.view.orders(), order.market, order.is_buy)
    size = min(order.filled - covered, protection(held, None, armed).uncovered)
    if size > 0 and (held > 0) == order.is_buy:
        with suppress(MandateError):
            await _place_stop(access, record, len(earlier), size)
    return True


async def _cancel_stops_of_parts(access: Access, record: Record, earlier: list[Record]) -> bool:
    """With the attached stop they would close too much. They go only while that one is live."""
    armed = {
        order.place[0]: order.oid
        for order in access.view.orders()
        if order.place and order.oid and order.tpsl == "sl" and not order.awaits_fill
    }
    if record.seq not in armed:
        return False
    asset = orders_of(record.request.action)[0].asset
    if targets := [ByOid(asset, armed[each.seq]) for each in earlier if each.seq in armed]:
        with suppress(MandateError):
            await _submit(access, record, Cancel(tuple(targets[:MAX_BATCH])), None)
    return True


def _took(record: Record) -> bool:
    with suppress(MandateError):
        return bool(accepted(record))
    return False


def _attached_stop(record: Record) -> Order | None:
    _, *exits = orders_of(record.request.action)
    return next((o for o in exits if o.kind.trigger and o.kind.trigger.tpsl == "sl"), None)


def _key(record: Record, number: int) -> str:
    return f"{record.request.client} stop {number} of entry {record.seq}"


async def _place_stop(access: Access, record: Record, number: int, size: Decimal) -> Record:
    stop = _attached_stop(record)
    assert stop
    action = Place((replace(stop, size_text=plain(size), cloid=None),), "na")
    return await _submit(access, record, action, _key(record, number))


async def _submit(access: Access, record: Record, action: Action, key: str | None) -> Record:
    """In the name of the client, and of the request, that asked for the stop."""
    terms = access.view.terms()
    request = Request(
        client=record.request.client,
        asked=bytes(record.request.request),
        build=lambda: action,
        vault_address=None if terms.account == terms.owner else terms.account,
        idempotency_key=key,
    )
    return await access.submit(request)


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
