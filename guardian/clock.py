"""The guardian follows the venue's time, so a local clock jump cannot reset the daily limits."""

from collections.abc import Callable

MAX_LAG_MS = 60_000  # We assume that an answer or push with no timestamp is at most this old.
_MOST_BEHIND_MS = 3_600_000
NEVER = float("-inf")
# Between reports we count a little slowly. A local clock that runs fast would otherwise drift
# ahead of the venue, until every reading looked old.
_PACE = 0.999


class VenueClock:
    """Once the venue has reported, `now_ms` is never ahead of it. It is behind if reads lag."""

    def __init__(self, elapsed: Callable[[], float], wall_ms: Callable[[], int]) -> None:
        self.elapsed, self.wall_ms = elapsed, wall_ms
        self.reported_ms: int | None = None  # The newest time that the venue itself has given.
        self._base_ms, self._base_at = 0, 0.0
        self._is_confirmed = False

    def confirm(self, venue_ms: int) -> None:
        """For a time that is at most `MAX_LAG_MS` old. The time on positions may be older."""
        self.report(venue_ms)
        self._is_confirmed = True

    def report(self, venue_ms: int) -> None:
        if self.reported_ms is None or venue_ms > self.now_ms():
            self._base_ms, self._base_at = venue_ms, self.elapsed()
        self.reported_ms = max(venue_ms, self.reported_ms or 0)

    def error_ms(self) -> int | None:
        """How far the venue's time may be ahead of `now_ms`, or None if it has never reported."""
        if self.reported_ms is None:
            return None
        behind_ms = self.wall_ms() - self.now_ms() if self._is_confirmed else _MOST_BEHIND_MS
        return MAX_LAG_MS + min(max(behind_ms, 0), _MOST_BEHIND_MS)

    def now_ms(self) -> int:
        if self.reported_ms is None:
            return self.wall_ms()
        return self._base_ms + int((self.elapsed() - self._base_at) * 1000 * _PACE)
