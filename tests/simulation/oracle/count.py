"""The true loss: one count over the counted markets, through amendments and rotations.

The guardian chooses the moment at which a market joins or leaves the count, and at which a
rotation drops a gain. Each is only known to lie between two times, so the profit is a range.
"""

from dataclasses import dataclass

from tests.simulation.oracle import assumptions
from tests.simulation.oracle.record import DAY_MS
from tests.simulation.oracle.results import CENT, Range, Results
from tests.simulation.oracle.timeline import Timeline

NEVER = float("inf")


@dataclass
class Market:
    listed_at: float
    joined_from: float  # The earliest moment of its baseline.
    baseline: Range | None = None  # Set once the guardian must have taken it.
    dropped_from: float = NEVER  # From then on, it may leave the count once it is flat.
    left_from: float = NEVER
    busy_at: float = 0  # When it was last listed, or held a position or an order of ours.


class Worst:
    """The worst loss that has lasted long enough for any working guardian to have seen it."""

    def __init__(self):
        self.usd, self._stored = Timeline(0.0), 0.0

    def take(self, now, usd, is_stored):
        if usd > self.usd.latest:
            self.usd.set(now, usd)
        if is_stored:
            self._stored = max(self._stored, usd)

    def restart(self, now):
        """What was seen only while the disk was full ends with the process."""
        if self._stored < self.usd.latest:
            self.usd.set(now, self._stored)


class Count:
    def __init__(self, record):
        self._record, self._sight, self.results = record, record.sight, Results(record)
        self.markets = {}
        self._ended = Range()  # What the markets that have left made.
        self._dropped_gains, self._rotation = Range(), None
        self._day, self._day_start = record.day(0), Range()
        self.worst, self.worst_today = Worst(), Worst()
        self.worst_ever = Timeline(0.0)  # The most that the loss can have been, however briefly.

    def take_mandates(self):
        """Call it whenever the mandates that may be in force change."""
        now, oldest = self._record.now(), self._sight.oldest()
        listed = set.intersection(*(set(each["markets"]) for each in self._record.in_force.latest))
        # Under format 2 nothing happens before the first reading, so that baseline is exact.
        is_first = not self.markets and self._record.in_force.latest[0]["format"] == 2
        for coin, market in self.markets.items():
            self._note_leaving(coin, market)
            if coin not in listed:
                market.dropped_from = min(market.dropped_from, oldest)
                self._note_leaving(coin, market)
        for coin in sorted(listed):
            if (market := self.markets.get(coin)) and market.left_from == NEVER:
                market.dropped_from = NEVER
                continue
            if market:
                self._ended += self._made(coin, now, now)
            self.markets[coin] = Market(now, oldest, Range() if is_first else None)
            self._record.outside.take_new_market(coin, oldest)

    def take_change(self, coin, fill=None):
        self.results.take_change(coin, fill)
        if market := self.markets.get(coin):
            self._note_leaving(coin, market)
            self._note_worst_ever()

    def begin_rotation(self):
        self._settle_rotation()
        self._rotation = [self._sight.oldest(), NEVER]  # Its earliest start, and its end.

    def end_rotation(self):
        if self._rotation:
            self._rotation[1] = self._record.now()

    def begin_afresh(self):
        """The ledger is lost. Every market that was ever listed may join the new count."""
        record, oldest = self._record, self._sight.oldest()
        spans = record.in_force.spans()
        coins = {coin for _, _, each in spans for limits in each for coin in limits["markets"]}
        self.markets = {coin: Market(record.now(), oldest) for coin in sorted(coins)}
        self._ended = self._dropped_gains = Range()
        self._day_start, self.worst, self.worst_today = None, Worst(), Worst()
        self.take_mandates()

    def is_counted(self, coin):
        """Whether it certainly is. Any other in `markets` may be."""
        return coin in self.markets and self.markets[coin].left_from == NEVER

    def profit(self, start, end):
        return self._made_in_all(start, end) - self._dropped_gains - self._gain_in_rotation()

    def least_loss(self, start, *, is_daily=False):
        """The least that the loss has been from then until now."""
        now = self._record.now()
        if not is_daily:
            return -self.profit(start, now).high - CENT
        if self._day_start is None or self._record.day(start) != self._day:
            return 0.0
        return self._day_start.low - self._made_in_all(start, now).high - CENT

    def worst_loss(self, since, *, is_daily=False):
        """The least that a working guardian has held as the worst loss from then until now."""
        if is_daily and self._record.day(since) != self._day:
            return 0.0
        worst = self.worst_today if is_daily else self.worst
        return min(worst.usd.during(since, self._record.now()))

    def tick(self):
        record, sight, now = self._record, self._sight, self._record.now()
        self.results.take_funding()
        self._note_worst_ever()
        self._turn_the_day()
        if not record.conditions["run"].latest or not record.is_one_run(now - 2, now):
            self.worst.restart(now)
            self.worst_today.restart(now)
        if sight.excuse or record.most("ledger-lost", sight.read_after, now):
            return
        for coin, market in list(self.markets.items()):
            self._settle(coin, market)
        if self._rotation and self._rotation[1] < sight.whole_after:
            self._settle_rotation()
        doubt = sum(map(sight.hidden_usd, self.markets))
        is_stored = not record.most("disk-full", now - sight.seconds, now)
        for worst, is_daily in ((self.worst, False), (self.worst_today, True)):
            worst.take(now, self.least_loss(sight.read_after, is_daily=is_daily) - doubt, is_stored)

    def _made_in_all(self, start, end):
        return sum((self._made(coin, start, end) for coin in self.markets), self._ended)

    def _made(self, coin, start, end):
        market, funding_from = self.markets[coin], self._sight.funding_after
        made = self.results.between(coin, min(start, market.left_from), end, funding_from)
        return made - (market.baseline or self._baseline(coin))

    def _baseline(self, coin):
        start = self.markets[coin].joined_from
        return self.results.between(coin, start, self._record.now(), start)

    def _note_leaving(self, coin, market):
        if market.left_from == NEVER and self._record.last_flat(coin) >= market.dropped_from:
            fills = self._record.fills_since(coin, market.dropped_from)
            flat = (fill.at for fill in fills if fill.before * fill.after <= 0)
            was_flat = not self._record.size_at(coin, market.dropped_from)
            market.left_from = market.dropped_from if was_flat else next(flat)

    def _settle(self, coin, market):
        record, whole_after = self._record, self._sight.whole_after
        if market.baseline is None and whole_after > market.listed_at:
            market.baseline = self._baseline(coin)
        if market.left_from == NEVER:
            market.busy_at = record.now()
            return
        has_orders = any(order.market.name == coin for order in record.account.open.values())
        if has_orders or record.size_held(coin) or len(record.in_force.latest) > 1:
            market.busy_at = record.now()
        elif whole_after > max(market.busy_at, market.listed_at) + assumptions.OPEN_ORDERS_AGE:
            self._ended += self._made(coin, record.now(), record.now())
            del self.markets[coin]

    def _gain_in_rotation(self):
        """A rotation turns the profit into min(profit, 0)."""
        if self._rotation is None:
            return Range()
        start, ended_at = self._rotation
        profit = self._made_in_all(start, self._record.now()) - self._dropped_gains
        is_done = ended_at < self._sight.whole_after
        return Range(max(0, profit.low) * is_done, max(0, profit.high))

    def _settle_rotation(self):
        self._dropped_gains, self._rotation = self._dropped_gains + self._gain_in_rotation(), None

    def _note_worst_ever(self):
        now = self._record.now()
        is_settled = not self._rotation and all(each.baseline for each in self.markets.values())
        loss = CENT - self.profit(now if is_settled else self._sight.oldest(), now).low
        if loss > self.worst_ever.latest:
            self.worst_ever.set(now, loss)

    def _turn_the_day(self):
        """Its start is a reading near midnight, or the venue's price for that moment."""
        record, now = self._record, self._record.now()
        if (day := record.day(now - assumptions.CLOCK_TOLERANCE - 1)) != self._day:
            midnight = (day * DAY_MS - record.epoch_ms) / 1000
            start = midnight - assumptions.POSITION_HORIZON
            self._day, self.worst_today = day, Worst()
            end = midnight + assumptions.CLOCK_TOLERANCE
            self._day_start = self._made_in_all(start - self._sight.lag(start), end)
