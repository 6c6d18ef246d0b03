"""A trade that the guardian did not send freezes the home, and nothing else does by itself."""

import re
from typing import NamedTuple

from tests.simulation.oracle import assumptions
from tests.simulation.oracle.count import NEVER

_SHOWN_AGAIN_SECONDS = 120  # A power cut can make a guardian forget that it has told of a trade.


class Trade(NamedTuple):
    at: float
    oid: int
    must_freeze: bool  # It is in a market that is certainly counted.
    may_freeze: bool


class Outside:
    def __init__(self, record):
        self._record, self._trades, self._waiting = record, [], []
        self.shared = set()
        self._shown_at = {}  # When the owner was first shown each outside order or position.
        self._frozen_at = float("-inf")  # When the home was last seen frozen.

    def take_trade(self, coin, oid):
        """A fill or an opening order. Whose it is shows once its action has been traced."""
        if coin not in self.shared:
            market, sight = self._record.loss.markets.get(coin), self._record.sight
            is_counted = self._record.loss.is_counted(coin) and market.listed_at < sight.whole_after
            self._waiting.append((coin, Trade(self._record.now(), oid, is_counted, bool(market))))

    def take_new_market(self, coin, oldest):
        """A position that another has there freezes the home too."""
        record = self._record
        if coin not in self.shared and (record.size_held(coin) or record.fills_since(coin, oldest)):
            self._shown_at[coin] = NEVER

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
        if max(self._shown_at.values(), default=-NEVER) < self._record.now() - _SHOWN_AGAIN_SECONDS:
            self._record.violate("wrong-freeze", "nobody else has traded in a counted market")

    def judge_shown(self, lines):
        """For the trades that `unfreeze` lists."""
        self._sort_out()
        for oid in map(int, re.findall(r"order (\d+)", " ".join(lines))):
            if oid not in self._shown_at:
                self._record.violate("wrong-freeze", f"order {oid} is no outside trade")
            self._shown_at[oid] = min(self._shown_at.get(oid, NEVER), self._record.now())
        for coin in re.findall(r"(\S+) worth", " ".join(lines)):
            if not any(
                fill.oid not in self._record.own_orders for fill in self._record.fills[coin]
            ):
                self._record.violate("wrong-freeze", f"nobody else has traded {coin}")
            self._shown_at[coin] = self._record.now()

    def _sort_out(self):
        for oid in self._record.backstop.nameless():
            self._shown_at.setdefault(oid, NEVER)
        for coin, trade in self._waiting:
            if trade.oid not in self._record.own_orders:
                self._trades.append((coin, trade))
                if coin in self._record.loss.markets or trade.may_freeze:
                    self._shown_at[trade.oid] = NEVER
        self._waiting = []
