"""The rules by which clients share anything scarce, and the meters that those rules need."""

import asyncio
from bisect import insort
from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

RESERVE_PERCENT = 8  # Kept for exits, and split equally among the clients and the guardian.
T = TypeVar("T")


def is_fair(own: int, wanted: int, left: int) -> bool:
    """Whether a party may take `wanted` more from a common pool.

    It may hold at most seven times what is still free. So a party that is alone gets seven eighths,
    a newcomer finds room, and parties that all want more tend towards equal parts.
    """
    return own + wanted <= 7 * (left - wanted)


def middle(oldest_first: Sequence[T]) -> T:
    """Picks which connection or subscription to drop when there are too many.

    The one of median age most likely belongs to a flood. Dropping it spares those from before the
    flood, and the newest one.
    """
    return oldest_first[len(oldest_first) // 2]


class Window:
    """A sum over the last minute."""

    def __init__(self, elapsed: Callable[[], float], seconds: int = 60) -> None:
        self._elapsed = elapsed
        self._seconds = seconds
        self._spent: deque[tuple[float, int]] = deque()
        self._total = 0

    def add(self, amount: int) -> None:
        self._spent.append((self._elapsed(), amount))
        self._total = self.total() + amount

    def give_back(self, amount: int, added_at: float) -> None:
        """Takes back part of what was added at `added_at` or just after it."""
        insort(self._spent, (added_at, -amount))
        self._total -= amount

    def total(self) -> int:
        horizon = self._elapsed() - self._seconds
        while self._spent and self._spent[0][0] <= horizon:
            self._total -= self._spent.popleft()[1]
        return self._total

    def seconds_until_room(self) -> int:
        return int(self._spent[0][0] + self._seconds - self._elapsed()) + 1 if self._spent else 1


class Quota:
    """So many a minute."""

    def __init__(self, elapsed: Callable[[], float], per_minute: int) -> None:
        self._taken, self._most = Window(elapsed), per_minute

    def take(self, share: float = 1) -> bool:
        """Takes one, unless that share of them all has been taken."""
        if is_free := self._taken.total() < self._most * share:
            self._taken.add(1)
        return is_free


class Pace:
    """Lets `burst` callers go at once after a quiet time, and then one every `seconds`."""

    def __init__(self, elapsed: Callable[[], float], seconds: float, burst: int) -> None:
        self._elapsed, self._seconds, self._burst = elapsed, seconds, burst
        self._turn_at = float("-inf")

    async def take_if_free(self) -> None:
        """For a caller that keeps its own pace, and must neither wait nor make a queue longer."""
        if self._turn_at + self._seconds <= self._elapsed():
            await self.wait()

    async def wait(self) -> None:
        now = self._elapsed()
        self._turn_at = max(self._turn_at, now - self._burst * self._seconds) + self._seconds
        await asyncio.sleep(max(self._turn_at - now, 0))
