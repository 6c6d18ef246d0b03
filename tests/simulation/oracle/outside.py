"""A trade that the guardian did not send freezes the home, and nothing else does by itself."""

from typing import NamedTuple

from tests.simulation.oracle import assumptions


class Trade(NamedTuple):
    at: float
    oid: int
    must_freeze: bool  # It is in a market that is certainly counted.


class Outside:
    def __init__(self, record):
        self._record, self._trades, self._waiting = record, [], []
        self.shared = set()
        self._frozen_at = float("-inf")  # When the home was last seen frozen.

    def take_trade(self, coin, oid):
        """A fill or an opening order. Whose it is shows once its action has been traced."""
        if coin not in self.shared:
            market, sight = self._record.loss.markets.get(coin), self._record.sight
            is_counted = self._record.loss.is_counted(coin) and market.listed_at < sight.whole_after
            self._waiting.append((coin, Trade(self._record.now(), oid, is_counted)))

    def see_frozen(self):
        self._frozen_at = self._record.now()

    def tick(self):
        record, now = self._record, self._record.now()
        self._sort_out()
        read_until = record.sight.whole_after - assumptions.OPEN_ORDERS_AGE
        for coin, trade in [each for each in self._trades if each[1].at < read_until]:
            self._trades.remove((coin, trade))
            is_hidden = trade.oid in record.withheld or record.most(
                "ledger-lost", trade.at - assumptions.MAX_UNDATED_LAG, now
            )
            is_shown = trade.oid in record.account.open or any(
                fill.oid == trade.oid for fill in record.fills_since(coin, trade.at)
            )
            if trade.must_freeze and is_shown and not is_hidden:
                record.count("checked", "that an outside trade froze the home")
                if self._frozen_at < trade.at and not record.most("frozen", trade.at, now):
                    record.violate("not-frozen", f"another traded {coin} at {trade.at:.3f}")

    def judge_freeze(self):
        """For a freeze that the owner did not ask for."""
        self._sort_out()
        self._record.count("checked", "that a freeze had its outside trade")
        if not any(coin in self._record.loss.markets for coin, _ in self._trades):
            self._record.violate("wrong-freeze", "nobody else has traded in a counted market")

    def _sort_out(self):
        self._trades += [
            (coin, trade)
            for coin, trade in self._waiting
            if trade.oid not in self._record.own_orders
        ]
        self._waiting = []
