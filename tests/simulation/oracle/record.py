"""What truly happened in a run: at the venue, in the owner's settings, and by way of faults.

Times are seconds since the run began.
"""

import traceback
from collections import Counter, defaultdict
from contextlib import contextmanager
from decimal import Decimal
from typing import NamedTuple

from tests.simulation.oracle import assumptions
from tests.simulation.oracle.timeline import Timeline

DAY_MS = 86_400_000
ZERO = Decimal(0)


class Fill(NamedTuple):
    at: float
    oid: int
    price: Decimal
    before: Decimal  # The position's size, which is negative when short.
    after: Decimal
    entry: Decimal  # The position's entry price afterwards.
    loss: Decimal  # The fee, less the closed profit.


class Violation(NamedTuple):
    at: float
    kind: str
    text: str


class Record:
    """`conditions` holds, by name, whatever the actors switch on and off.

    "run" numbers the guardian's runs, and is 0 from when it is asked to stop. "process" is 1 until
    it has ended. "read-lag", "feed-lag" and "latency" are in seconds. The others count the faults
    or settings that are active.
    """

    def __init__(self, clock, epoch_ms, on_violation):
        self.now, self.epoch_ms, self._on_violation = clock, epoch_ms, on_violation
        self.conditions = defaultdict(Timeline)
        self.mandates = {}  # By agent, a timeline of limits with `expires_at`.
        self.in_force = Timeline(())  # The limits of one mandate, or of two during a rotation.
        self.policy = Timeline({})  # Limits by client, and the account's under None.
        self.walls = {}  # By client. They stand for the whole run.
        self.marks, self.leverages = {}, {}  # Timelines by coin.
        self.fills = defaultdict(list)  # By coin.
        self.own_orders = {}  # By oid, the ask behind each order placed under the guardian's key.
        self.withheld = set()  # The oids whose fills the venue hides, or has hidden for a while.
        # The parts that judge as time passes. `judges.appoint` supplies them.
        self.sight = self.loss = self.closings = self.resting = self.outside = self.backstop = None
        self.counters = Counter()
        self.history = []
        self.violation = None

    def watch(self, state, address):
        self.state, self.account = state, state.open_account(address)
        self.marks = {coin: Timeline(mark) for coin, mark in state.marks.items()}
        state.marks = _WatchedMarks(state.marks, self)
        state.on_fill = self._take_fill

    def unix_ms(self):
        return self.epoch_ms + int(self.now() * 1000)

    def day(self, at):
        return (self.epoch_ms + int(at * 1000)) // DAY_MS

    def set(self, name, value):
        self.conditions[name].set(self.now(), value)

    @contextmanager
    def condition(self, name, amount=1):
        self.set(name, self.conditions[name].latest + amount)
        try:
            yield
        finally:
            self.set(name, round(self.conditions[name].latest - amount, 6))

    def most(self, name, start, end):
        return max(self.conditions[name].during(start, end))

    def always(self, name, start, end):
        return all(self.conditions[name].during(start, end))

    def is_one_run(self, start, end):
        runs = self.conditions["run"].during(start, end)
        return len(runs) == 1 and runs[0] > 0

    def is_calm(self, since):
        is_disturbed = self.most("disturbed", since - assumptions.CALM_AFTER, self.now())
        return not is_disturbed and self.is_one_run(since - assumptions.ACT_WITHIN, self.now())

    def oldest_reading(self, judged_from, age):
        """The earliest moment that an undated reading of this age can describe."""
        start, end = judged_from - age - assumptions.MAX_UNDATED_LAG, self.now()
        lag = max(self.most("read-lag", start, end), self.most("feed-lag", start, end))
        return judged_from - age - lag - 2 * self.most("latency", start, end)

    def fills_since(self, coin, start):
        fills = self.fills[coin]
        first = len(fills)
        while first and fills[first - 1].at >= start:
            first -= 1
        return fills[first:]

    def size_held(self, coin):
        return self.fills[coin][-1].after if self.fills[coin] else ZERO

    def agents_part(self, coin, before=float("inf")):
        """In a shared market, what others bought is theirs, as far as the position still has it."""
        held = owners = ZERO
        for fill in (fill for fill in self.fills[coin] if fill.at <= before):
            is_owners = coin in self.outside.shared and fill.oid not in self.own_orders
            held = fill.after
            owners = sorted((ZERO, owners + (held - fill.before) * is_owners, held))[1]
        return held - owners

    def last_flat(self, coin, before=float("inf")):
        """The last moment at which the account held nothing there, or went through zero."""
        for fill in reversed(self.fills[coin]):
            if fill.at <= before and fill.before * fill.after <= 0:
                return fill.at if fill.after else min(before, self.now())
        return min(before, self.now())

    def size_at(self, coin, at):
        later = self.fills_since(coin, at)
        return later[0].before if later else self.size_held(coin)

    def placed_at(self, order):
        return (order.placed_ms - self.epoch_ms) / 1000

    def ended_at(self, order):
        return (order.reports[-1].status["statusTimestamp"] - self.epoch_ms) / 1000

    def count(self, group, name):
        self.counters[group, name] += 1

    def judged(self, check, excuse):
        """Counts a check that can be excused: as passed, or under the reason for its excuse."""
        self.counters[("excused", check, excuse) if excuse else ("checked", check)] += 1

    def tell(self, *words, is_detail=False):
        """Adds a line to the history. Its words are turned into text only if it is shown."""
        self.history.append((self.now(), is_detail, words))

    def violate(self, kind, text):
        if self.violation is None:
            self.violation = Violation(self.now(), kind, text)
            self._on_violation()

    def violate_by_exception(self, kind, error):
        self.violate(
            kind, "".join(traceback.format_exception(error, limit=-8, chain=False)).strip()
        )

    def _take_fill(self, user, row):
        coin, size, before = row["coin"], Decimal(row["sz"]), Decimal(row["startPosition"])
        after = before + size if row["side"] == "B" else before - size
        entry = self.account.positions[coin].entry if after else ZERO
        loss = Decimal(row["fee"]) - Decimal(row["closedPnl"])
        fill = Fill(self.now(), row["oid"], Decimal(row["px"]), before, after, entry, loss)
        self.fills[coin].append(fill)
        self.loss.take_change(coin, fill)
        self.outside.take_trade(coin, fill.oid)
        self.backstop.take_fill(coin, fill)
        words = ("fill of", fill.oid, "at", fill.price, "takes", coin, "from", before, "to", after)
        self.tell(*words, "and loses", loss, is_detail=True)
        if "liquidation" in row:
            self.count("reached", "a liquidation")


class _WatchedMarks(dict):
    def __init__(self, marks, record):
        super().__init__(marks)
        self._record = record

    def __setitem__(self, coin, mark):
        super().__setitem__(coin, mark)
        self._record.marks[coin].set(self._record.now(), mark)
        self._record.loss.take_change(coin)
