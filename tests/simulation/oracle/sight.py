"""How late the venue's readings are. This comes from the faults alone, never from the guardian."""

from tests.simulation.oracle import assumptions

_LAGS = ("read-lag", "position-lag", "feed-lag")
_HIDDEN_SHARE = 0.1  # Of its value: how far a hidden fill's result may be from what marks suggest.


class Sight:
    """Each look says what a working guardian must know by now.

    It has read positions of a moment after `read_after`. It has also read every fill up to
    `whole_after`, and stored what follows from them.
    """

    def __init__(self, record):
        self._record = record
        self.read_after = self.whole_after = self.funding_after = 0.0
        self.excuse = None  # Why the last look moved nothing on.
        self.seconds = assumptions.ACT_WITHIN  # The time that it had for this.

    def look(self):
        record, now = self._record, self._record.now()
        is_calm = record.is_calm(now)
        self.seconds = assumptions.ACT_WITHIN_WHEN_CALM if is_calm else assumptions.ACT_WITHIN
        start = now - self.seconds
        self.excuse = None
        if not record.is_one_run(now - assumptions.ACT_WITHIN, now):
            self.excuse = "the guardian was down"
        elif not is_calm and self.was_blind(start, now):
            self.excuse = "the venue gave no positions"
        else:
            self.read_after = start if is_calm else start - self.lag(start)
            whole = self.read_after - (0 if is_calm else assumptions.FILLS_AGE)
            troubles = ("info-failing", "fill-withheld", "disk-full", "ledger-lost")
            if is_calm or not any(record.most(name, whole, now) for name in troubles):
                self.whole_after = max(self.whole_after, whole)
                self.funding_after = self.whole_after - assumptions.FUNDING_AGE * is_calm

    def was_blind(self, start, end):
        most = self._record.most
        return most("positions-failing", start, end) and most("feed-failing", start, end)

    def lag(self, start):
        return max(self._record.most(name, start, self._record.now()) for name in _LAGS)

    def oldest(self):
        """The earliest moment that the guardian's newest positions can describe."""
        start = self._record.now() - assumptions.POSITION_HORIZON
        return min(self.read_after, start - self.lag(start))

    def hidden_usd(self, coin):
        """The doubt that is left by fills which neither the feed nor a query has given."""
        record, now = self._record, self._record.now()
        is_unread = record.most("fills-failing", now - assumptions.ACT_WITHIN, now)
        hidden = (
            fill
            for fill in record.fills_since(coin, self.whole_after)
            if fill.oid in record.withheld
            or (is_unread and record.most("feed-failing", fill.at, now))
            or (is_unread and not record.is_one_run(fill.at - assumptions.ACT_WITHIN, now))
        )
        return _HIDDEN_SHARE * sum(float(abs(f.after - f.before) * f.price) for f in hidden)
