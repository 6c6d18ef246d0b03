"""Each key's profit, worked out from the venue's truth, and the losses that a guardian has seen.

The guardian chooses the moment of a baseline, so the oracle keeps every amount that it may have
had. Each figure that the guardian shows must fit one of them, and rules out the others.
"""

import asyncio
from bisect import insort
from dataclasses import dataclass
from typing import NamedTuple

from tests.simulation.oracle import assumptions
from tests.simulation.oracle.figures import CENT, Figures
from tests.simulation.oracle.record import DAY_MS
from tests.simulation.oracle.records import is_remembered
from tests.simulation.oracle.results import Results


@dataclass
class Stage:
    """A stretch in which the key's mandates have listed the same markets."""

    listed_at: float
    coins: frozenset
    baseline: Figures | None = None  # Set once the guardian must have taken it.
    taken_by: float = float("inf")


class Seen(NamedTuple):
    """A whole reading that the guardian has certainly had."""

    dated_from: float
    known_at: float
    loss: float  # At least this much, since the count began.


class Count:
    """Of one key and one ledger."""

    def __init__(self, record, results, agent, since):
        self._record, self._results, self.agent, self.since = record, results, agent, since
        self._stages, self._seen, self._worst_first = [], [], []

    def stages(self):
        coins = self._stages[-1].coins if self._stages else frozenset()
        for start, _, limits in list(self._record.mandates[self.agent].spans())[1:]:
            if not coins.issuperset(limits["markets"]):
                coins = coins.union(limits["markets"])
                self._stages.append(Stage(max(start, self.since), coins))
        for stage in self._stages:
            if stage.baseline and not is_remembered(self._record, stage.taken_by):
                stage.baseline, stage.taken_by = None, float("inf")
        return self._stages

    def settle(self, listed_by):
        """Every baseline has been taken by now. Returns None if a market is too new for that."""
        stages = self.stages()
        if stages[-1].listed_at >= listed_by:
            return None
        for stage, baseline in zip(stages, self._baselines(), strict=True):
            stage.baseline, stage.taken_by = baseline, min(stage.taken_by, self._record.now())
        return stages[-1]

    def see(self, dated_from, loss):
        self._seen.append(seen := Seen(dated_from, self._record.now(), loss))
        insort(self._worst_first, seen, key=lambda each: -each.loss)

    def worst_seen(self, known_by, dated_from=float("-inf")):
        """Of the readings that a restart cannot have lost."""
        for each in self._worst_first:
            is_in_time = each.known_at < known_by and each.dated_from >= dated_from
            if is_in_time and is_remembered(self._record, each.known_at):
                return each.loss
        return float("-inf")

    def least_loss(self, start, end):
        stage = self._stages[-1]
        return stage.baseline.least - self._results.read_between(stage.coins, start, end).most

    def may_have_lost(self, usd):
        """Whether any whole reading so far can have shown this loss."""
        stages, results, now = self.stages(), self._results, self._record.now()
        ends = [min(stage.taken_by, now) for stage in stages[1:]] + [now]
        for stage, baseline, end in zip(stages, self._baselines(), ends, strict=True):
            start = results.oldest_position(stage.listed_at)
            for at in reversed(results.moments(stage.coins, start, end)):
                shown = results.read_between(stage.coins, at - assumptions.SAME_MOMENT, at)
                if baseline.most - shown.least >= usd - CENT:
                    return True
        return False

    def most_loss_at_midnight(self, midnight):
        """The day begins at the last reading before it. None if markets were added since."""
        record, stage = self._record, self._stages[-1]
        if self._results.oldest_position(self._stages[0].listed_at) >= midnight:
            return 0.0
        before = (s for s in reversed(self._seen) if s.known_at < midnight)
        last = next((s.dated_from for s in before if is_remembered(record, s.known_at)), None)
        start = self._results.oldest_position(last or self._stages[0].listed_at)
        if len(self._stages) > 1 and stage.taken_by >= start:
            return None
        loss = stage.baseline.most - self._results.read_between(stage.coins, start, midnight).least
        return loss if last else max(loss, 0.0)

    def _baselines(self):
        total, coins, results = Figures(), frozenset(), self._results
        for stage in self._stages:
            if stage.baseline is None:
                start = results.oldest_position(stage.listed_at)
                total += results.read_between(stage.coins - coins, start, self._record.now())
            total, coins = stage.baseline or total, stage.coins
            yield total


class Profits:
    def __init__(self, record):
        self._record, self.results, self._counts = record, Results(record), {}
        self.on_healthy_reading = lambda count, at: None

    def of(self, agent):
        spans = self._record.conditions["ledger-lost"].spans()
        since = max((start for start, _, is_lost in spans if is_lost), default=float("-inf"))
        if (agent, since) not in self._counts:
            self._counts[agent, since] = Count(self._record, self.results, agent, since)
        return self._counts[agent, since]

    def in_use(self, since):
        """The newest key's count, and the one before if a rotation was under way."""
        is_rotating = self._record.most("rotating", since, self._record.now())
        return [
            self.of(agent) for agent in list(self._record.mandates)[-2 if is_rotating else -1 :]
        ]

    def judge_figure(self, asked_at, profit):
        """`profit` is what `/v1/state` has just shown."""
        record, (count, *others) = self._record, self.in_use(asked_at)
        if others or record.most("ledger-lost", asked_at, record.now()):
            return
        if not (record.is_one_run(asked_at, record.now()) and (stage := count.settle(asked_at))):
            return
        start = self.results.oldest_position(asked_at)
        results = self.results.read_between(stage.coins, start, record.now())
        fitting = stage.baseline.near(results, -profit)
        if not fitting.ranges:
            truth = (
                f"the markets had made {results.ranges[-12:]}, from {stage.baseline.ranges[:12]}"
            )
            record.violate("wrong-profit", f"/v1/state shows {profit}, but {truth}")
            return
        stage.baseline = fitting
        is_exact = results.is_exact and fitting.is_exact
        record.count("checked", "the profit " + ("to the cent" if is_exact else "within a range"))
        if len({coin.rpartition(":")[0] for coin in stage.coins}) == 1:  # So it is of one moment.
            count.see(start, -profit - CENT)
            if self.is_healthy(asked_at):
                self.on_healthy_reading(count, record.now())

    def take_push(self):
        """The venue has pushed the positions."""
        loop = asyncio.get_running_loop()
        loop.call_later(assumptions.READING_ARRIVES, self._take_reading, self._record.now())

    def is_healthy(self, at):
        record, now = self._record, self._record.now()
        is_calm = not record.most("disturbed", at - assumptions.CALM_BEFORE_PULL, now)
        return is_calm and record.is_one_run(at - assumptions.FIRST_READS_WITHIN, now)

    def _take_reading(self, at):
        count, *others = self.in_use(at)
        if self.is_healthy(at) and not others and count.settle(at - assumptions.FIRST_READS_WITHIN):
            count.see(at, count.least_loss(at - 0.001, self._record.now()) - CENT)
            self.on_healthy_reading(count, at)

    def least_loss(self, opening, *, is_daily):
        """The least that a verdict on this opening can have compared with a loss limit."""
        record, count = self._record, self.of(opening.agent)
        if not count.settle(opening.judged_from):
            return 0.0
        start, before = opening.at - assumptions.POSITION_HORIZON, 0.0
        midnight = float("-inf")
        if is_daily:
            midnight = (opening.day * DAY_MS - record.epoch_ms) / 1000
            if start < midnight or (before := count.most_loss_at_midnight(midnight)) is None:
                return 0.0
        worst = count.worst_seen(opening.judged_from, midnight)
        return max(worst, count.least_loss(start, opening.at) - CENT) - before
