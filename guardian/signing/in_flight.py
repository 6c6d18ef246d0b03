"""What became of an action: from the venue's answer or, if that was lost, by asking."""

import asyncio
from contextlib import suppress
from decimal import Decimal
from typing import Any

from account.clock import MAX_LAG_MS
from account.counted_order import ZERO, CountedOrder
from account.shapes import Answer, is_error, itemise
from account.state import Account, Kind
from guardian.readings.reader import Reader
from guardian.request import DONE, NEVER_ARRIVED, NO_SUCH_ORDER, Record
from mandate.actions import BatchModify, Cancel, Modify, UpdateLeverage, orders_of, targets_of
from mandate.errors import MandateError
from mandate.situation import Leverage
from mandate.terms import plain


class InFlight:
    """An approved action between its record and its outcome. Its orders count from the start."""

    def __init__(self, record: Record, account: Account, *, restored: bool = False) -> None:
        self._entry, self._account, self._counted = record.request, account, account.orders
        self._seq = record.seq
        self._action = action = record.request.action
        self._targets = [account.orders.find(name) for name in targets_of(action)]
        saved = {order.place: order for order in account.orders.counted} if restored else {}
        self._orders = [
            saved.get((record.seq, index)) or self._count(index)
            for index in range(len(orders_of(action)))
        ]
        self._note_leverage(confirmed=False)

    def land(self, answer: Answer) -> list[int]:
        """Takes the venue's own answer. Returns the indexes of the orders that it rejected."""
        self._note_leverage(confirmed=answer.status == "ok")
        statuses = itemise(answer, len(self._orders or self._targets))
        may_stay = isinstance(self._action, Modify | BatchModify) and self._action.always_place
        for index, (target, status) in enumerate(zip(self._targets, statuses, strict=False)):
            if target and target.ended_ms is None:
                has_failed = is_error(status) and not self._was_gone(index, target, status)
                if has_failed or may_stay or (status is None and answer != DONE):
                    self._counted.doubted[target] = None
                else:
                    self._counted.end(target, self._acted_by_ms())
        for index in range(len(self._orders)):
            self._land_order(index, statuses[index])
        return [index for index in range(len(self._orders)) if is_error(statuses[index])]

    async def settle(self, reader: Reader) -> Answer:
        """Asks until the outcome is certain, at the latest a minute after the action expires."""
        found: dict[int, Any] = {}
        count, pause, clock = len(self._orders or self._targets) or 1, 0.25, self._account.clock
        expires_ms = self._entry.expires_after_ms
        while True:
            if expires_ms is None and clock.reported_ms:  # An exit sent with no known time.
                expires_ms = clock.now_ms() + MAX_LAG_MS
            expired = expires_ms is not None and clock.now_ms() > expires_ms + MAX_LAG_MS
            with suppress(MandateError):
                for index in [index for index in range(count) if index not in found]:
                    if (status := await self._ask(reader, index, expired)) is not None:
                        found[index] = status
                    elif expired:
                        found[index] = {"error": NEVER_ARRIVED}
            if len(found) == count:
                break
            await asyncio.sleep(pause)
            pause = min(pause * 2, 8)
        for order in (*self._orders, *self._targets):
            if order and order.ended_ms is None:
                self._counted.doubted[order] = None
        return self._as_answer([found[index] for index in range(count)])

    def _was_gone(self, index: int, target: CountedOrder, status: Any) -> bool:
        """The venue says the same of an order that rests in another market than the one named."""
        if not isinstance(self._action, Cancel) or target.is_attached:
            return False
        is_its_market = self._coin(self._action.cancels[index].asset) == target.coin
        return is_its_market and str(status["error"]).startswith(NO_SUCH_ORDER)

    def _acted_by_ms(self) -> int:
        """The venue acts only before the expiry, whatever our own clock says."""
        return self._entry.expires_after_ms or self._account.clock.now_ms() + MAX_LAG_MS

    def _note_leverage(self, *, confirmed: bool) -> None:
        if isinstance(action := self._action, UpdateLeverage):
            setting = Leverage(action.leverage, action.is_cross)
            self._account.sent_leverage(self._coin(action.asset), setting, confirmed=confirmed)

    def _count(self, index: int) -> CountedOrder:
        return self._counted.add(CountedOrder.sent(self._seq, self._entry, index))

    def _name(self, index: int, oid: int) -> CountedOrder:
        # We had confused it with another order that has the same cloid.
        if self._orders[index].oid not in (None, oid):
            self._orders[index] = self._count(index)
        self._counted.name(self._orders[index], oid)
        return self._orders[index]

    def _land_order(self, index: int, status: Any) -> None:
        order, may_rest = self._orders[index], orders_of(self._action)[index].may_rest
        match status:
            case {"error": _} if order.oid is None:
                self._counted.end(order, self._acted_by_ms(), ZERO)
            case {"resting": {"oid": int(oid)}}:
                self._name(index, oid)
            case {"filled": {"oid": int(oid), "totalSz": str(text)}} if _is_number(text):
                order = self._name(index, oid)
                order.has_filled(size := Decimal(text), self._acted_by_ms())
                if _is_number(price := str(status["filled"].get("avgPx"))):
                    order.answered_price = Decimal(price)
                if size >= order.size or not may_rest:
                    self._counted.end(order, self._acted_by_ms(), size)
                elif order.ended_ms is None:  # The rest may be resting.
                    self._counted.doubted[order] = None
            case _ if order.oid is None:  # It was placed, but the answer does not name it.
                self._counted.doubted[order] = None

    async def _ask(self, reader: Reader, index: int, expired: bool) -> Any:
        if isinstance(action := self._action, UpdateLeverage):
            coin, asked_at = self._coin(action.asset), self._account.clock.elapsed()
            await asyncio.wait([reader.read(Kind.LEVERAGE, coin)])
            is_new = reader.answered_at.get((Kind.LEVERAGE, coin), 0) >= asked_at
            is_set = self._account.leverages.get(coin) == Leverage(action.leverage, action.is_cross)
            return "success" if is_new and is_set else None
        if not self._orders:
            target = self._targets[index]
            if not (target and target.status == "canceled"):
                update = await reader.look_up(targets_of(action)[index], is_exit=True)
                target = self._counted.take_update(update) if update else None
            return "success" if target and target.status == "canceled" else None
        order = self._orders[index]
        if order.status is None:  # Otherwise the feed has told of it.
            name = order.oid or order.cloid or 0
            if (update := await reader.look_up(name, is_exit=order.reduce_only)) is None:
                return None
            found = self._counted.take_update(update)
            # Until the action has expired, ours may yet turn up beside another with its cloid.
            if found is not order and (
                found.place or not expired or not order.could_be(update.order)
            ):
                return None
            order = found
        return await self._status_of(reader, order, expired)

    async def _status_of(self, reader: Reader, order: CountedOrder, expired: bool) -> Any:
        names, status = {"oid": order.oid, "cloid": order.cloid}, order.status or ""
        if status.lower().endswith("rejected"):
            return {"error": status}
        if order.ended_ms is None:
            return {"resting": names}
        # The venue cuts an exit to the position, so only its fills say how much of it has filled.
        if order.heard < (order.most if order.reduce_only else order.filled):
            await asyncio.wait([reader.read(Kind.FILLS)])
        if not order.filled:
            return {"error": f"{status}: it was placed, and has ended unfilled"}
        if order.heard:
            size, price = order.heard, round(order.heard_usd / order.heard, 8)
        elif expired:  # Its fills have left the venue's history, so its limit price stands in.
            size, price = order.filled, order.price
        else:
            return None  # The fills lag behind the order's status.
        return {"filled": {"totalSz": plain(size), "avgPx": plain(price), **names}}

    def _as_answer(self, statuses: list[Any]) -> Answer:
        if all(status == {"error": NEVER_ARRIVED} for status in statuses):
            return Answer("err", NEVER_ARRIVED)
        if isinstance(self._action, UpdateLeverage | Modify):
            return Answer("err", statuses[0]["error"]) if is_error(statuses[0]) else DONE
        kind = "order" if self._orders else "cancel"
        return Answer("ok", {"type": kind, "data": {"statuses": statuses}})

    def _coin(self, asset: int) -> str:
        market = self._entry.situation.markets[asset]
        assert market is not None  # An approved action's markets are all known.
        return market.name


def _is_number(text: str) -> bool:
    return text.replace(".", "", 1).isdecimal()
