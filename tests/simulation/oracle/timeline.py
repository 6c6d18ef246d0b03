"""A value that changes over time."""

from bisect import bisect_left, bisect_right


class Timeline:
    def __init__(self, first=0):
        self._times, self._values = [float("-inf")], [first]

    @property
    def latest(self):
        return self._values[-1]

    def set(self, at, value):
        self._times.append(at)
        self._values.append(value)

    def during(self, start, end):
        """Every value that it had at some moment from `start` to `end`."""
        first = max(0, bisect_left(self._times, start) - 1)
        return self._values[first : bisect_right(self._times, end)]

    def changes(self, start, end):
        """The times at which it was set, after `start` and up to `end`."""
        return self._times[bisect_right(self._times, start) : bisect_right(self._times, end)]

    def spans(self):
        """The start, the end and the value of each stretch."""
        return zip(self._times, [*self._times[1:], float("inf")], self._values, strict=True)
