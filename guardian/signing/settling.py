"""Finds out what became of an action whose answer was lost, by asking the venue."""

import asyncio
from contextlib import suppress
from typing import Any

from account.clock import MAX_LAG_MS
from account.counted_order import CountedOrder
from account.events import Kind, OrderChanged
from account.in_flight import InFlight
from account.shapes import DONE, Answer, OrderUpdate
from account.statuses import statuses_of
from guardian.readings.reader import Reader
from guardian.request import NEVER_ARRIVED
from mandate.actions import Modify, UpdateLeverage, targets_of
from mandate.errors import MandateError
from mandate.situation import Leverage
from mandate.terms import plain
from venue.pauses import pauses


async def settle(flight: InFlight, reader: Reader) -> Answer:
    """Asks until the outcome is certain, at the latest a minute after the action expires."""
    found: dict[int, Any] = {}
    count, expires_ms = len(flight.orders or flight.targets) or 1, flight.sent.expires_ms
    for pause in pauses(0.25, 8):
        clock = reader.live.account.clock
        if expires_ms is None and clock.reported_ms:  # An exit sent with no known time.
            expires_ms = clock.now_ms() + MAX_LAG_MS
        expired = expires_ms is not None and clock.now_ms() > expires_ms + MAX_LAG_MS
        with suppress(MandateError):
            for index in [index for index in range(count) if index not in found]:
                if (status := await _ask(flight, reader, index, expired)) is not None:
                    found[index] = status
                elif expired:
                    found[index] = {"error": NEVER_ARRIVED}
        if len(found) == count:
            break
        await asyncio.sleep(pause)
    return _as_answer(flight, [found[index] for index in range(count)])


async def _ask(flight: InFlight, reader: Reader, index: int, expired: bool) -> Any:
    if isinstance(action := flight.sent.action, UpdateLeverage):
        coin, asked_at = flight.sent.coins[action.asset], reader.live.elapsed()
        await asyncio.wait([reader.read(Kind.LEVERAGE, coin)])
        account = reader.live.account
        is_new = account.age(Kind.LEVERAGE, coin) <= account.clock.elapsed - asked_at
        is_set = account.leverages.get(coin) == Leverage(action.leverage, action.is_cross)
        return "success" if is_new and is_set else None
    if not flight.orders:
        target = flight.targets[index]
        if not (target and target.status == "canceled"):
            update = await reader.look_up(targets_of(action)[index], is_exit=True)
            target = _take(reader, update) if update else None
        return "success" if target and target.status == "canceled" else None
    order = flight.orders[index]
    if order.status is None:  # Otherwise the feed has told of it.
        update = await reader.look_up(order.oid or order.cloid or 0, is_exit=order.reduce_only)
        if update is None or (found := _take(reader, update)) is None:
            return None
        # Until the action has expired, ours may yet turn up beside another with its cloid.
        if found is not order and (found.place or not expired or not order.could_be(update.order)):
            return None
        order = found
    return await _status_of(reader, order, expired)


def _take(reader: Reader, update: OrderUpdate) -> CountedOrder | None:
    reader.live.apply(OrderChanged(update))
    return reader.live.account.orders.named(update.order.oid)


async def _status_of(reader: Reader, order: CountedOrder, expired: bool) -> Any:
    names, status = {"oid": order.oid, "cloid": order.cloid}, order.status or ""
    if status.lower().endswith("rejected"):
        return {"error": status}
    if order.ended_ms is None:
        return {"resting": names}
    # The venue cuts an exit to the position, so only its fills say how much of it has filled.
    has_filled = status == "filled"  # A stop of size 0 shows it in no other way.
    if order.heard < (order.most if order.reduce_only else order.filled) or (
        has_filled and not order.heard
    ):
        await asyncio.wait([reader.read(Kind.FILLS)])
    if not (order.filled or has_filled) and (expired or not order.most):
        return {"error": f"{status}: it was placed, and has ended unfilled"}
    if order.heard:
        size, price = order.heard, round(order.heard_usd / order.heard, 8)
    elif expired:  # Its fills have left the venue's history, so its limit price stands in.
        size, price = order.filled, order.price
    else:
        return None  # The fills lag behind the order's status.
    return {"filled": {"totalSz": plain(size), "avgPx": plain(price), **names}}


def _as_answer(flight: InFlight, statuses: list[Any]) -> Answer:
    if all(status == {"error": NEVER_ARRIVED} for status in statuses):
        return Answer("err", NEVER_ARRIVED)
    kind = "order" if flight.orders else "cancel"
    answer = Answer("ok", {"type": kind, "data": {"statuses": statuses}})
    if isinstance(flight.sent.action, UpdateLeverage | Modify):
        return Answer("err", error) if (error := statuses_of(answer)[0].error) else DONE
    return answer
