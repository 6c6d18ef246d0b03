"""Close-outs and `flatten`: what the guardian says of them, and does, against the venue's truth."""

import asyncio
from dataclasses import dataclass

from tests.simulation.oracle import assumptions
from tests.simulation.oracle.limits import NO_LIMIT
from tests.simulation.oracle.pulls import resting_openings
from tests.simulation.oracle.records import is_remembered

_NOT_YET = float("inf")


@dataclass
class Closing:
    began_at: float
    count: object = None  # Set for a close-out.
    limit: object = None
    markets: tuple = ()  # Set for `flatten`.
    ended_at: float = _NOT_YET
    is_lifted: bool = False  # The guardian has seen a limit that the loss had not reached.

    def covers(self, coin):
        return coin in (self.count.stages()[-1].coins if self.count else self.markets)


class Closings:
    def __init__(self, record):
        self._record, self._profits, self._all = record, record.profits, []
        self._profits.on_healthy_reading = self._take_healthy_reading
        self._close_came_at = {}  # By coin.
        self._agent = None  # The key that the guardian says it is using.

    def hear(self, line):
        """A line of the guardian's log."""
        now, event = self._record.now(), line.partition(":")[0]
        if event.startswith("judging by mandate"):
            self._agent = line.rpartition(" ")[2].lower()
        elif event == "close-out-began":
            self._judge_start()
        elif event in ("close-out-done", "close-out-stopped"):
            counts = self._profits.in_use(now - assumptions.EXIT_LIFE)
            for closing in filter(None, map(self._last_close_out, counts)):
                if event == "close-out-done" and len(counts) == 1:
                    coins = closing.count.stages()[0].coins
                    self._judge_flat("close-out/not-flat", coins, closing.began_at)
                    self._record.count("checked", "the end of a close-out")
                elif event == "close-out-done":
                    self._record.count("exempt", "a close-out ended around a rotation")
                closing.ended_at = now

    def begin_flatten(self, markets):
        self._all.append(closing := Closing(self._record.now(), markets=markets))
        return closing

    def end_flatten(self, closing, remains):
        """`remains` is None if no answer came."""
        record = self._record
        closing.ended_at = record.now()
        if remains == []:
            self._judge_flat("flatten/not-flat", closing.markets, closing.began_at)
            record.count("checked", "that flatten left nothing")
        elif remains:
            record.count("reached", "flatten reports what remains")
            if self._profits.is_healthy(closing.began_at) and not self._others_traded(closing):
                record.violate("flatten/unfinished", f"on a healthy venue it left {remains}")

    def is_close_out_owed(self):
        """Whether one is under way, or has to begin."""
        record, count = self._record, self._profits.in_use(self._record.now())[-1]
        if last := self._last_close_out(count):
            limits = self._limits(count, last.began_at)
            return last.ended_at == _NOT_YET and max(limits) <= last.limit
        return count.worst_seen(record.now()) >= max(self._limits(count, record.now()))

    def take_order(self, wire, order):
        if order and wire["r"] and wire["t"] == {"limit": {"tif": "Ioc"}}:
            self._close_came_at[order.market.name] = self._record.now()

    def explains_order(self, order):
        """For an order that no client is waiting for."""
        if is_explained := order.spec.r and bool(self._covering(order.market.name)):
            self._record.count("checked", "a close by the guardian itself")
        return is_explained

    def explains_cancel(self, order):
        """For a cancel that no client asked for, of an exit or of another's order."""
        record, coin = self._record, order.market.name
        is_ours = order.oid in record.own_orders
        if not any(is_ours or closing.markets for closing in self._covering(coin)):
            return False
        if order.spec.r:
            record.count("checked", "that a stop outlasted its position")
            since = self._profits.results.oldest_position(record.now() - assumptions.ACTION_LIFE)
            if self._last_flat(coin) < since:
                text = f"it cancelled the exit {order.oid} while a position in {coin} stood"
                record.violate("stop-cancelled", text)
        return True

    def _covering(self, coin):
        record = self._record
        return [
            closing
            for closing in self._all
            if closing.covers(coin)
            and (
                record.now() <= closing.ended_at + self._longest_flight(closing.ended_at)
                or (closing.count and not is_remembered(record, closing.ended_at))
            )
        ]

    def _longest_flight(self, sent_at):
        is_slow = self._record.most("disturbed", sent_at - assumptions.EXIT_LIFE, sent_at)
        return assumptions.EXIT_LIFE if is_slow else assumptions.EXIT_WITHIN

    def _last_close_out(self, count, before=_NOT_YET):
        found = (each for each in reversed(self._all) if each.count is count)
        return next((each for each in found if each.began_at < before), None)

    def _limits(self, count, since):
        """Each loss at which this key was to close out, at some moment since then."""
        record, now = self._record, self._record.now()
        policies = record.policy.during(since, now)
        return [
            min(limits["max_loss_usd"], policy.get(None, {}).get("max_loss_usd", NO_LIMIT))
            if limits["closes_at_max_loss"]
            else NO_LIMIT
            for limits in record.mandates[count.agent].during(since, now)
            for policy in policies
        ]

    def _judge_start(self):
        record, now = self._record, self._record.now()
        record.count("checked", "the start of a close-out")
        count = self._profits.of(self._agent)
        limit, last = min(self._limits(count, now - 1)), self._last_close_out(count)
        is_due = limit != NO_LIMIT and count.may_have_lost(float(limit))
        if count not in self._profits.in_use(now) or not is_due:
            record.violate("close-out/early", "no reading can have shown a loss that calls for it")
        if last:
            is_raised = max(self._limits(count, last.began_at - 1)) > last.limit
            if not is_raised and is_remembered(record, last.began_at):
                record.violate("close-out/twice", f"one began at {last.began_at:.3f} already")
            last.ended_at = min(last.ended_at, now)
        self._all.append(Closing(now, count, limit))

    def _take_healthy_reading(self, count, at):
        record, last = self._record, self._last_close_out(count, before=at)
        limits = self._limits(count, at - 1)
        if last and not last.is_lifted:
            if last.ended_at < at - 1 and (limit := min(limits)) > last.limit:
                last.is_lifted = limit == NO_LIMIT or not count.may_have_lost(float(limit))
        elif count.worst_seen(_NOT_YET) >= max(limits) and self._is_counted(count):
            trips = assumptions.EXIT_NETWORK_TRIPS * record.most("latency", at, at)
            wait = at + assumptions.CLOSE_OUT_WITHIN + trips - record.now()
            asyncio.get_running_loop().call_later(wait, self._judge_delay, count, last, at)

    def _is_counted(self, count):
        """After a lost ledger nothing is closed until a newer mandate is signed."""
        signed_at = self._record.mandates[count.agent].latest["signed_at"]
        return not self._record.most("ledger-lost", signed_at, self._record.now())

    def _judge_delay(self, count, last, at):
        record = self._record
        is_due = count.worst_seen(_NOT_YET) >= max(self._limits(count, at - 1))
        if not (is_due and self._profits.is_healthy(at) and len(self._profits.in_use(at)) == 1):
            return
        record.count("checked", "that a close-out started in time")
        if (closing := self._last_close_out(count)) is last:
            record.violate("close-out/late", f"the reading of {at:.3f} showed the loss")
            return
        for coin in count.stages()[-1].coins:
            if self._last_flat(coin) < at and self._close_came_at.get(coin, 0) < closing.began_at:
                record.violate("close-out/late", f"no order has come to close {coin}")

    def _last_flat(self, coin):
        """The last moment at which the account held nothing there, or went through zero."""
        if not self._record.size_held(coin):
            return self._record.now()
        return next(f.at for f in reversed(self._record.fills[coin]) if f.before * f.after <= 0)

    def _others_traded(self, closing):
        record = self._record
        fills = (f for coin in closing.markets for f in record.fills_since(coin, closing.began_at))
        return any(fill.oid not in record.own_orders for fill in fills)

    def _judge_flat(self, kind, coins, began_at):
        """Only another's trade, made after the market was flat, may have left a position."""
        record = self._record
        for coin in coins:
            if not record.size_held(coin):
                continue
            flat_at = self._last_flat(coin)
            added = (f for f in record.fills_since(coin, flat_at) if abs(f.after) > abs(f.before))
            asks = (record.own_orders.get(fill.oid) for fill in added)
            if flat_at < began_at or any(ask and ask.at < began_at for ask in asks):
                record.violate(
                    kind, f"it reports success, and {record.size_held(coin)} {coin} stands"
                )
        for oid in resting_openings(record):
            if (
                record.account.open[oid].market.name in coins
                and record.own_orders[oid].at < began_at
            ):
                record.violate(kind, f"it reports success, and its opening {oid} still rests")
