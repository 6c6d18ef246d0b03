"""The guardian's time is the venue's, so a local clock that jumps grants no new day."""

import sys
import time

# Both go on while the computer sleeps; otherwise old account would wake up looking fresh.
_STEADY = time.CLOCK_BOOTTIME if sys.platform == "linux" else time.CLOCK_MONOTONIC


def elapsed() -> float:
    """Seconds on a clock that nobody can set."""
    return time.clock_gettime(_STEADY)


class VenueClock:
    def __init__(self) -> None:
        self.reported_ms: int | None = None
        self._reported_at = 0.0

    def report(self, venue_ms: int) -> None:
        if self.reported_ms is None or venue_ms > self.reported_ms:
            self.reported_ms, self._reported_at = venue_ms, elapsed()

    def now_ms(self) -> int:
        if self.reported_ms is None:
            return time.time_ns() // 1_000_000
        return self.reported_ms + int((elapsed() - self._reported_at) * 1000)
