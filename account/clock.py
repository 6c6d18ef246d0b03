"""The guardian follows the venue's time, so a local clock jump cannot reset the daily limits."""

MAX_LAG_MS = 60_000  # We assume that an answer or push with no timestamp is at most this old.
_MOST_BEHIND_MS = 3_600_000
NEVER = float("-inf")
# Between reports we count a little slowly. A local clock that runs fast would otherwise drift
# ahead of the venue, until every reading looked old.
_PACE = 0.999
_JUMP_MS = 5000  # A time that is further ahead than this needs a second witness.
_AGREED_MS = 2000
_LASTING_SECONDS, _FORGOTTEN_SECONDS = 2, 30


class VenueClock:
    """Once the venue has reported, `now_ms` is never ahead of it. It is behind if reads lag."""

    def __init__(self, elapsed: float, wall_ms: int) -> None:
        self.elapsed, self.wall_ms = elapsed, wall_ms  # The computer's clocks, as last told.
        self.reported_ms: int | None = None  # The newest time that the venue itself has given.
        self._base_ms, self._base_at = 0, 0.0
        self._is_confirmed = False
        self._doubted_ms, self._doubted_at = 0, NEVER  # A jump that is not believed yet.

    def confirm(self, venue_ms: int) -> bool:
        """For a time that is at most `MAX_LAG_MS` old. The time on positions may be older."""
        wall_ms = self.wall_ms
        # We have followed a wrong time. Without the local clock's vote it could also be a lag, and
        # going back would then make old readings look fresh.
        if self.is_ahead_of(venue_ms) and abs(venue_ms - wall_ms) < abs(self.now_ms() - wall_ms):
            self.reported_ms = None
        if is_believed := self.report(venue_ms):
            self._is_confirmed, self._doubted_at = True, NEVER
        return is_believed

    def is_ahead_of(self, venue_ms: int) -> bool:
        """By more than a lag is likely to explain."""
        is_local = abs(venue_ms - self.wall_ms) < _AGREED_MS
        return self.now_ms() - venue_ms > (_JUMP_MS if is_local else MAX_LAG_MS)

    def report(self, venue_ms: int) -> bool:
        """Whether it is believed. One wrong time would otherwise spoil every later nonce."""
        ahead_ms = venue_ms - self.now_ms()
        is_local = -MAX_LAG_MS <= venue_ms - self.wall_ms <= _JUMP_MS
        if ahead_ms > _JUMP_MS and not is_local and not self._has_lasted(venue_ms):
            return False
        if self.reported_ms is None or ahead_ms > 0:
            self._base_ms, self._base_at = venue_ms, self.elapsed
        self.reported_ms = max(venue_ms, self.reported_ms or 0)
        return True

    def _has_lasted(self, venue_ms: int) -> bool:
        seconds = self.elapsed - self._doubted_at
        if seconds > _FORGOTTEN_SECONDS or (
            abs(venue_ms - self._doubted_ms - seconds * 1000) > MAX_LAG_MS
        ):
            self._doubted_ms, self._doubted_at = venue_ms, self.elapsed
            return False
        # At a start, only the local clock speaks against two reports that agree.
        return seconds >= _LASTING_SECONDS or self.reported_ms is None

    def lag_ms(self) -> int:
        """Lagging reads delay this clock. The local clock reveals that, unless it is far off."""
        lag_ms = self.wall_ms - self.now_ms()
        return lag_ms if 0 < lag_ms <= MAX_LAG_MS else 0

    def doubt_ms(self) -> int:
        """How far ahead a time is that has been neither believed nor contradicted."""
        seconds = self.elapsed - self._doubted_at
        if seconds > _FORGOTTEN_SECONDS:
            return 0
        return max(self._doubted_ms + int(seconds * 1000) - self.now_ms(), 0)

    def error_ms(self) -> int | None:
        """How far the venue's time may be ahead of `now_ms`, or None if it has never reported."""
        if self.reported_ms is None:
            return None
        behind_ms = self.wall_ms - self.now_ms() if self._is_confirmed else _MOST_BEHIND_MS
        return MAX_LAG_MS + min(max(behind_ms, self.doubt_ms()), _MOST_BEHIND_MS)

    def now_ms(self) -> int:
        if self.reported_ms is None:
            return self.wall_ms
        return self._base_ms + int((self.elapsed - self._base_at) * 1000 * _PACE)
