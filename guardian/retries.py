"""When an order that the venue still shows may be cancelled again."""

from collections.abc import Callable, Iterable

from account.counted_order import CountedOrder

_LONGEST_PAUSE_SECONDS = 30


class Retries:
    """Each try uses one of the account's actions, which exits need, so the pauses double."""

    def __init__(self, elapsed: Callable[[], float]) -> None:
        self._elapsed = elapsed
        self._next: dict[CountedOrder, tuple[float, float]] = {}  # When, and the pause after that.

    def due(self, orders: Iterable[CountedOrder]) -> list[CountedOrder]:
        now = self._elapsed()
        self._next = {order: at for order, at in self._next.items() if order.ended_ms is None}
        due = [order for order in orders if self._next.get(order, (now, 0))[0] <= now]
        for order in due:
            pause = self._next.get(order, (0, 1))[1]
            self._next[order] = now + pause, min(pause * 2, _LONGEST_PAUSE_SECONDS)
        return due
