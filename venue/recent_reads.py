"""The request weight that the owner's commands spent in the last minute while no guardian ran.

The next command counts it, and so does a guardian that starts within that minute.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Literal

import msgspec

from agentkey.home import IDENTITY, Home
from mandate.errors import MandateError
from venue.weights import OWNER_WEIGHT_PER_MINUTE, VENUE_MINUTE_SECONDS

RECENT_READS = "recent-reads.json"


class _Stored(msgspec.Struct, frozen=True):
    format: Literal["agent-mandate-recent-reads/1"]
    weights: dict[str, int]  # By the time at which they were paid, in unix milliseconds.


class RecentReads:
    """Without a home that it can read and write, it counts this command's reads only."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._weights: dict[int, int] = {}

    def total(self, now_ms: int) -> int:
        self._load()
        self._weights = {
            at_ms: weight
            for at_ms, weight in self._weights.items()
            if abs(now_ms - at_ms) < VENUE_MINUTE_SECONDS * 1000  # The clock may have gone back.
        }
        return sum(self._weights.values())

    def take(self, weight: int, now_ms: int) -> bool:
        """Charges `weight` if there is room."""
        with self._editing():
            if fits := self.total(now_ms) + weight <= OWNER_WEIGHT_PER_MINUTE:
                self._weights[now_ms] = self._weights.get(now_ms, 0) + weight
        return fits

    def give_back(self, weight: int, paid_ms: int) -> None:
        with self._editing():
            self._load()
            self._weights[paid_ms] = max(0, self._weights.get(paid_ms, 0) - weight)

    def _load(self) -> None:
        with suppress(MandateError, ValueError):
            if stored := self._home.load(RECENT_READS, _Stored):
                self._weights |= {int(at_ms): weight for at_ms, weight in stored.weights.items()}

    @contextmanager
    def _editing(self) -> Iterator[None]:
        """A full disk, or a home of another user's, must not stop a command that only reads."""
        with ExitStack() as lock:
            is_ours = False
            with suppress(MandateError, OSError):
                if self._home.has(IDENTITY):
                    lock.enter_context(self._home.editing())
                    is_ours = True
            yield
            if is_ours:
                weights = {str(at_ms): weight for at_ms, weight in self._weights.items()}
                with suppress(MandateError, OSError):
                    self._home.save(RECENT_READS, _Stored("agent-mandate-recent-reads/1", weights))
