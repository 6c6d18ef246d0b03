"""The venue's earlier states, from which a lagging read is answered."""

from bisect import bisect_right
from collections import deque
from dataclasses import replace

from venue.practice.state import State

KEPT_CHANGES = 2000


class Past:
    def __init__(self, first: State) -> None:
        self._states = deque([(0, first.snapshot())], maxlen=KEPT_CHANGES)

    def record(self, state: State) -> None:
        now = state.now_ms()
        # The times must ascend, even after the clock was set back.
        while self._states and self._states[-1][0] >= now:
            self._states.pop()
        self._states.append((now, state.snapshot()))

    def at(self, time_ms: int) -> State:
        """The state at that time, or the oldest that is kept, with its clock stopped there."""
        index = bisect_right(self._states, time_ms, key=lambda entry: entry[0])
        since_ms, state = self._states[max(0, index - 1)]
        return replace(state, stopped_at_ms=max(time_ms, since_ms))
