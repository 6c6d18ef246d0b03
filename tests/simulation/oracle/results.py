"""What markets have truly made: closed profit, less fees, plus funding, plus unrealised profit."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from functools import reduce
from operator import add, attrgetter

from tests.simulation.oracle import assumptions
from tests.simulation.oracle.figures import Figures

_AT = attrgetter("at")
_MOST_AMOUNTS = 32  # Each round trip doubles them. Beyond this many, only their range is kept.


class Results:
    def __init__(self, record):
        self._record = record
        self._realised = defaultdict(lambda: [0.0])  # By coin, after each number of fills.

    def oldest_position(self, at):
        """The earliest moment that positions which are believed at this time can describe."""
        start = at - assumptions.POSITION_HORIZON
        lags = (self._record.most(name, start, at) for name in ("position-lag", "read-lag"))
        return start - max(lags)

    def read_between(self, coins, start, end):
        """What whole readings can show, if their positions are dated from `start` to `end`."""
        record, total = self._record, Figures()
        undated_from = min(start, record.oldest_reading(start, assumptions.FILLS_AGE))
        fills_from = undated_from if record.most("disturbed", undated_from, end) else end + 1
        for dex in {coin.rpartition(":")[0] for coin in coins}:
            here = [coin for coin in coins if coin.rpartition(":")[0] == dex and record.fills[coin]]
            # Only a fill shows that another dex has come into use.
            moments = self.moments(here, min(start, fills_from) if dex else start, end)
            columns = [self._amounts(coin, moments, fills_from) for coin in here]
            if sums := [reduce(add, row) for row in zip(*columns, strict=True)]:
                total += Figures(each for figures in sums for each in figures.ranges)
        return total + self._funding(coins, undated_from, end)

    def moments(self, coins, start, end):
        """`start`, and each later time at which a mark or a position changed."""
        record, found = self._record, {start}
        for coin in coins:
            found.update(record.marks[coin].changes(start, end))
            found.update(fill.at for fill in record.fills_since(coin, start) if fill.at <= end)
        return sorted(found)

    def _amounts(self, coin, moments, fills_from):
        """Fills since `fills_from` that lead back to the same size may have been missed."""
        fills, realised = self._record.fills[coin], self._realised[coin]
        for fill in fills[len(realised) - 1 :]:
            realised.append(realised[-1] - float(fill.loss))
        done, by_size = bisect_left(fills, fills_from, key=_AT), {}
        for at in moments:
            if not (count := bisect_right(fills, at, key=_AT)):
                yield Figures()
                continue
            for index, fill in enumerate(fills[done:count], done):
                found = by_size.setdefault(fill.before, Figures.of(realised[index]))
                found = found.plus(-float(fill.loss)) | by_size.get(fill.after, Figures.of())
                is_few = len(found.ranges) <= _MOST_AMOUNTS
                by_size[fill.after] = found if is_few else Figures([(found.least, found.most)])
            done, last = max(done, count), fills[count - 1]
            unrealised = last.after * (self._record.marks[coin].during(at, at)[-1] - last.entry)
            yield (by_size.get(last.after) or Figures.of(realised[count])).plus(float(unrealised))

    def _funding(self, coins, start, end):
        record, sums = self._record, [0.0]
        for row in record.account.fundings:
            at = (row["time"] - record.epoch_ms) / 1000
            if row["delta"]["coin"] in coins and at <= end:
                sums = [*sums[: 0 if at < start else None], sums[-1] + float(row["delta"]["usdc"])]
        return Figures.of(*sums)
