"""The amounts that a figure may have, when the moment that it describes is not known exactly."""

from bisect import bisect_left, bisect_right

CENT = 0.01


class Figures:
    """Sorted ranges of USD that do not overlap. An exact amount is a range with equal ends."""

    def __init__(self, ranges=((0.0, 0.0),)):
        self.ranges = []
        for low, high in sorted(ranges):
            if self.ranges and low <= self.ranges[-1][1] + CENT / 10:
                self.ranges[-1] = self.ranges[-1][0], max(high, self.ranges[-1][1])
            else:
                self.ranges.append((low, high))

    @classmethod
    def of(cls, *amounts):
        return cls((usd, usd) for usd in amounts)

    @property
    def least(self):
        return self.ranges[0][0]

    @property
    def most(self):
        return self.ranges[-1][1]

    @property
    def is_exact(self):
        return all(high - low < CENT for low, high in self.ranges)

    def __add__(self, other):
        return Figures((a + c, b + d) for a, b in self.ranges for c, d in other.ranges)

    def __or__(self, other):
        return Figures([*self.ranges, *other.ranges])

    def plus(self, usd):
        return Figures((low + usd, high + usd) for low, high in self.ranges)

    def near(self, other, shift):
        """The parts that are within a cent of `other` plus `shift`."""
        lows = [low + shift - CENT for low, _ in other.ranges]
        highs = [high + shift + CENT for _, high in other.ranges]
        return Figures(
            (max(low, lows[i]), min(high, highs[i]))
            for low, high in self.ranges
            for i in range(bisect_left(highs, low), bisect_right(lows, high))
        )
