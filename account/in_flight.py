"""An approved action between its record and its outcome. Its orders count from the start."""

from decimal import Decimal

from account.clock import MAX_LAG_MS
from account.counted_order import ZERO, CountedOrder
from account.events import Sent
from account.shapes import DONE, NO_SUCH_ORDER, Answer
from account.state import State
from account.statuses import Status, statuses_of
from mandate.actions import BatchModify, Cancel, Modify, UpdateLeverage, orders_of, targets_of
from mandate.situation import Leverage


class InFlight:
    def __init__(self, sent: Sent, account: State) -> None:
        self.sent, self._account, self._counted = sent, account, account.orders
        self.targets = [account.orders.find(name) for name in targets_of(sent.action)]
        # After a restart, the stored account may hold some of its orders already.
        stored = {order.place: order for order in account.orders.counted}
        self.orders = [
            stored.get((sent.seq, index)) or self._count(index)
            for index in range(len(orders_of(sent.action)))
        ]
        # What the venue has cancelled or moved. None stands for an order that we cannot name.
        self.hit: set[CountedOrder | None] = set()
        self._note_leverage(confirmed=False)

    def land(self, answer: Answer) -> None:
        """Takes the venue's own answer."""
        self._note_leverage(confirmed=answer.status == "ok")
        action, statuses = self.sent.action, statuses_of(answer, len(self.orders or self.targets))
        may_stay = isinstance(action, Modify | BatchModify) and action.always_place
        for index, (target, status) in enumerate(zip(self.targets, statuses, strict=False)):
            if status.kind != "error":
                self.hit.add(target)
            if target and target.ended_ms is None:
                has_failed = status.kind == "error" and not self._was_gone(index, target, status)
                if has_failed or may_stay or (status.kind == "unknown" and answer != DONE):
                    self._counted.doubted[target] = None
                else:
                    self._counted.end(target, self._acted_by_ms())
        for index in range(len(self.orders)):
            self._land_order(index, statuses[index])

    def doubt(self) -> None:
        """Without the venue's own answer, only a look-up says what became of each order."""
        for order in (*self.orders, *self.targets):
            if order and order.ended_ms is None:
                self._counted.doubted[order] = None

    def _was_gone(self, index: int, target: CountedOrder, status: Status) -> bool:
        """The venue says the same of an order that rests in another market than the one named."""
        if not isinstance(action := self.sent.action, Cancel) or target.is_attached:
            return False
        is_its_market = self.sent.coins[action.cancels[index].asset] == target.coin
        return is_its_market and status.text.startswith(NO_SUCH_ORDER)

    def _acted_by_ms(self) -> int:
        """The venue acts only before the expiry, whatever our own clock says."""
        return self.sent.expires_ms or self._account.clock.now_ms() + MAX_LAG_MS

    def _note_leverage(self, *, confirmed: bool) -> None:
        if isinstance(action := self.sent.action, UpdateLeverage):
            coin, setting = (
                self.sent.coins[action.asset],
                Leverage(action.leverage, action.is_cross),
            )
            self._account.sent_leverage(coin, setting, confirmed=confirmed)

    def _count(self, index: int) -> CountedOrder:
        return self._counted.add(CountedOrder.sent(self.sent, index))

    def _name(self, index: int, oid: int) -> CountedOrder:
        # We had confused it with another order that has the same cloid.
        if self.orders[index].oid not in (None, oid):
            self.orders[index] = self._count(index)
        self._counted.name(self.orders[index], oid)
        return self.orders[index]

    def _land_order(self, index: int, status: Status) -> None:
        order = self.orders[index]
        if status.oid is not None:
            order = self._name(index, status.oid)
            if status.kind == "filled":
                self._land_fill(index, status.size, status.price)
        elif order.oid is None and status.kind == "error":
            self._counted.end(order, self._acted_by_ms(), ZERO)
        elif order.oid is None:  # It was placed, but the answer does not name it.
            self._counted.doubted[order] = None

    def _land_fill(self, index: int, size: Decimal, price: Decimal | None) -> None:
        order = self.orders[index]
        order.has_filled(size, self._acted_by_ms())
        order.answered_price = price or order.answered_price
        if size >= order.size or not orders_of(self.sent.action)[index].may_rest:
            self._counted.end(order, self._acted_by_ms(), size)
        elif order.ended_ms is None:  # The rest may be resting.
            self._counted.doubted[order] = None
