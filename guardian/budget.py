"""Shares out the venue's weight for this IP address, so that nothing can starve an exit."""

from collections import deque
from collections.abc import Callable
from enum import Enum

from mandate.errors import MandateError
from venue.weights import info_weight

_VENUE_MINUTE_SECONDS = 62  # It counts a request on arrival, which may be a moment later.


class Window:
    """A sum over the last minute."""

    def __init__(self, elapsed: Callable[[], float], seconds: int = 60) -> None:
        self._elapsed = elapsed
        self._seconds = seconds
        self._spent: deque[tuple[float, int]] = deque()
        self._total = 0

    def add(self, amount: int) -> None:
        self._spent.append((self._elapsed(), amount))
        self._total += amount

    def total(self) -> int:
        horizon = self._elapsed() - self._seconds
        while self._spent and self._spent[0][0] <= horizon:
            self._total -= self._spent.popleft()[1]
        return self._total

    def seconds_until_room(self) -> int:
        return int(self._spent[0][0] + self._seconds - self._elapsed()) + 1 if self._spent else 1


class Use(Enum):
    """The most that each use may take, and the total past which it stops, in percent."""

    CLIENT_READS = (50, 70)
    OWN_READS = (24, 90)  # Under a quarter, with room for rows, which are charged afterwards.
    OPENINGS = (100, 85)
    EXITS = (100, 100)


class Budget:
    def __init__(self, weight_per_minute: int | None, elapsed: Callable[[], float]) -> None:
        self.elapsed = elapsed
        self._limit = weight_per_minute
        self._windows = {use: Window(elapsed, _VENUE_MINUTE_SECONDS) for use in Use}

    def take(self, use: Use, weight: int) -> bool:
        """Charges `weight` if there is room. An exit is charged and never refused."""
        if self._limit is not None and use is not Use.EXITS:
            share, stop = use.value
            total = sum(window.total() for window in self._windows.values()) + weight
            own = self._windows[use].total() + weight
            if own * 100 >= share * self._limit or total * 100 > stop * self._limit:
                return False
        self.charge(use, weight)
        return True

    def pay_for_read(self, use: Use, kind: str) -> None:
        if not self.take(use, info_weight(kind)):
            message = "these reads have used their share of the venue's request budget"
            raise MandateError("rate-limited", message, "wait a minute")

    def charge(self, use: Use, weight: int) -> None:
        if self._limit is not None:
            self._windows[use].add(weight)
