"""What became of an action: from the venue's answer or, if that was lost, by asking."""

import asyncio
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from guardian.account.open_orders import CountedOrder
from guardian.account.state import MAX_LAG_MS, NEVER, Account, Kind
from guardian.journal.entries import RequestEntry
from guardian.request import DONE, NEVER_ARRIVED
from mandate.actions import (
    BatchModify,
    ByCloid,
    ByOid,
    Cancel,
    CancelByCloid,
    Modify,
    UpdateLeverage,
    changes_of,
    orders_of,
)
from mandate.errors import MandateError
from mandate.situation import Leverage
from mandate.terms import plain
from venue.account import look_up_order, read_fills
from venue.client import Venue
from venue.shapes import Answer, AssetData, OrderUpdate, is_error, itemise


def _name(cancel: ByOid | ByCloid) -> int | str:
    return cancel.oid if isinstance(cancel, ByOid) else cancel.cloid


@dataclass(slots=True)
class InFlight:
    """An approved action between its record and its outcome. Its orders count meanwhile."""

    entry: RequestEntry
    account: Account
    orders: list[CountedOrder]
    targets: list[CountedOrder | None]  # The live orders that it cancels or modifies.

    @classmethod
    def begin(cls, entry: RequestEntry, account: Account) -> "InFlight":
        action, counted = entry.action, account.orders
        names = [change.oid for change in changes_of(action)]
        if isinstance(action, Cancel | CancelByCloid):
            names = [_name(cancel) for cancel in action.cancels]
        targets = [counted.find(name) for name in names]
        orders = [
            counted.add(CountedOrder.sending(_coin(entry, order.asset), order, entry.at_ms))
            for order in orders_of(action)
        ]
        return cls(entry, account, orders, targets)

    def in_doubt(self) -> list[int]:
        """Like `land`, for a lost answer: no order is known to be rejected."""
        if isinstance(action := self.entry.action, UpdateLeverage):
            self.account.stamp(Kind.LEVERAGE, _coin(self.entry, action.asset), NEVER)
        return []

    def land(self, answer: Answer) -> list[int]:
        """Updates the account from the answer. Returns the indexes of the rejected orders."""
        action, counted = self.entry.action, self.account.orders
        if isinstance(action, UpdateLeverage):
            if answer.status == "ok":
                setting = Leverage(action.leverage, action.is_cross)
                self.account.confirm_leverage(_coin(self.entry, action.asset), setting)
            return []
        statuses = itemise(answer, len(self.orders or self.targets))
        may_stay = isinstance(action, Modify | BatchModify) and action.always_place
        for target, status in zip(self.targets, statuses, strict=False):
            if target and not target.ended:
                known = status is not None or answer == DONE
                if is_error(status) or may_stay or not known:
                    counted.doubted.add(target)
                else:
                    counted.end(target, self.account.clock.now_ms())
        for order, status in zip(self.orders, statuses, strict=False):
            self._land_order(order, status)
        return [index for index in range(len(self.orders)) if is_error(statuses[index])]

    def _land_order(self, order: CountedOrder, status: Any) -> None:
        counted, now_ms = self.account.orders, self.account.clock.now_ms()
        if is_error(status):
            counted.forget(order)
            return
        match status:
            case {"resting": {"oid": int(oid)}}:
                counted.placed(order, oid, now_ms)
            case {"filled": {"oid": int(oid), "totalSz": str(size)}}:
                counted.placed(order, oid, now_ms)
                whole = plain(order.size) in (size, size.removesuffix(".0"))
                if whole or order.reduce_only:
                    counted.end(order, now_ms, filled=True)
                elif not order.ended:  # The rest may be resting.
                    counted.doubted.add(order)
            case _ if order.oid is None and not order.ended:  # Placed, but not named.
                counted.doubted.add(order)

    async def settle(self, venue: Venue) -> Answer:
        """Asks until the outcome is certain, at the latest a minute after the action expires."""
        found: dict[int, Any] = {}
        count, pause = len(self.orders or self.targets) or 1, 0.25
        while True:
            deadline_ms = (self.entry.expires_after_ms or 0) + MAX_LAG_MS
            expired = (self.account.clock.reported_ms or 0) > deadline_ms
            try:
                for index in set(range(count)) - found.keys():
                    if (status := await self._ask(venue, index, expired)) is not None:
                        found[index] = status
                    elif expired:
                        found[index] = {"error": NEVER_ARRIVED}
            except MandateError:
                pass
            if len(found) == count:
                return self._as_answer([found[index] for index in range(count)])
            await asyncio.sleep(pause)
            pause = min(pause * 2, 4)

    async def _ask(self, venue: Venue, index: int, expired: bool) -> Any:
        action, account = self.entry.action, self.account.address
        if isinstance(action, UpdateLeverage):
            coin = _coin(self.entry, action.asset)
            data = await venue.info("activeAssetData", AssetData, user=account, coin=coin)
            now = (data.leverage.value, data.leverage.type == "cross")
            return "success" if now == (action.leverage, action.is_cross) else None
        if isinstance(action, Cancel | CancelByCloid):
            update = await look_up_order(venue, account, _name(action.cancels[index]))
            return "success" if update and update.status == "canceled" else None
        order = self.orders[index]
        update = await look_up_order(venue, account, order.oid or order.cloid or 0)
        if not update or not self.account.orders.is_same(order, update.order):
            return None
        self.account.orders.take_update(update)
        return await self._status_of(venue, update, expired)

    async def _status_of(self, venue: Venue, update: OrderUpdate, expired: bool) -> Any:
        order = update.order
        names = {"oid": order.oid, "cloid": order.cloid}
        if update.status.lower().endswith("rejected"):
            return {"error": update.status}
        if update.is_live:
            return {"resting": names}
        recent = await read_fills(venue, self.account.address, order.timestamp)
        if fills := [fill for fill in recent if fill.oid == order.oid]:
            size = sum((fill.sz for fill in fills), Decimal(0))
            price = round(sum(fill.px * fill.sz for fill in fills) / size, 8)
        elif update.status != "filled" and (expired or order.orig_sz in (None, order.sz)):
            return {"error": f"{update.status}: it was placed, and has ended unfilled"}
        elif expired:  # Its fills have left the venue's history, so its limit price stands in.
            size, price = order.orig_sz or order.sz, order.limit_px
        else:
            return None  # The fills lag behind the order's status.
        return {"filled": {"totalSz": plain(size), "avgPx": plain(price), **names}}

    def _as_answer(self, statuses: list[Any]) -> Answer:
        if all(status == {"error": NEVER_ARRIVED} for status in statuses):
            return Answer("err", NEVER_ARRIVED)
        if isinstance(self.entry.action, UpdateLeverage | Modify):
            return Answer("err", statuses[0]["error"]) if is_error(statuses[0]) else DONE
        kind = "order" if self.orders else "cancel"
        return Answer("ok", {"type": kind, "data": {"statuses": statuses}})


def _coin(entry: RequestEntry, asset: int) -> str:
    market = entry.situation.markets[asset]
    assert market is not None  # An approved action's markets are all known.
    return market.name
