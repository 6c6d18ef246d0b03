"""What each market has truly made: closed profit, less fees, plus funding, plus unrealised."""

from collections import defaultdict
from dataclasses import dataclass

from tests.simulation.oracle.timeline import Timeline

CENT = 0.01


@dataclass(frozen=True, slots=True)
class Range:
    """An amount of USD whose moment is not known exactly."""

    low: float = 0.0
    high: float = 0.0

    def __add__(self, other):
        return Range(self.low + other.low, self.high + other.high)

    def __sub__(self, other):
        return Range(self.low - other.high, self.high - other.low)

    def __or__(self, other):
        return Range(min(self.low, other.low), max(self.high, other.high))

    def __str__(self):
        return f"{self.low:.2f} to {self.high:.2f}"


class Results:
    def __init__(self, record):
        self._record, self._realised = record, defaultdict(float)
        self._traded, self._funding = defaultdict(Timeline), defaultdict(Timeline)

    def take_change(self, coin, fill=None):
        """A fill, or a new mark."""
        record = self._record
        if fill:
            self._realised[coin] -= float(fill.loss)
        elif not record.size_held(coin):
            return
        last = record.fills[coin][-1]
        unrealised = last.after * (record.marks[coin].latest - last.entry)
        self._traded[coin].set(record.now(), self._realised[coin] + float(unrealised))

    def take_funding(self):
        for coin, paid in self._record.account.funding_paid.items():
            if self._funding[coin].latest != -float(paid):
                self._funding[coin].set(self._record.now(), -float(paid))

    def was_paid(self, since):
        self.take_funding()
        return any(paid.changes(since, self._record.now()) for paid in self._funding.values())

    def between(self, coin, start, end, funding_from):
        """Funding is read apart from the positions, so it has a start of its own."""
        traded = self._traded[coin].during(start, end)
        funding = self._funding[coin].during(min(start, funding_from), self._record.now())
        return Range(min(traded) + min(funding), max(traded) + max(funding))
