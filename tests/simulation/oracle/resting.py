"""Every resting opening of the guardian's is one that the limits in force allow."""

from decimal import Decimal

from tests.simulation.oracle import assumptions
from tests.simulation.oracle.asks import GUARDIANS_CLOID_PREFIX
from tests.simulation.oracle.limits import NO_LIMIT
from tests.simulation.oracle.record import ZERO

_ALLOWED = "that a resting opening was allowed"
_LONGEST_PAUSE_SECONDS = 35  # Between two cancels of one order.


def resting_openings(record):
    """The guardian's open openings, except those that a lost ledger has forgotten."""
    return [
        order
        for oid, order in record.account.open.items()
        if not order.spec.r
        and (ask := record.own_orders.get(oid))
        and not record.most("ledger-lost", ask.at, record.now())
    ]


def may_be_forgotten(record, order):
    """Once the ledger is lost, any older opening with a guardian's cloid may be this home's."""
    is_a_guardians = (order.spec.c or "").startswith(GUARDIANS_CLOID_PREFIX) and not order.spec.r
    return is_a_guardians and record.most("ledger-lost", record.placed_at(order), record.now())


class Resting:
    def __init__(self, record):
        self._record, self._cancel_left_at, self._counted = record, {}, set()

    def take_cancel(self, order):
        self._cancel_left_at[order.oid] = self._record.now()

    def tick(self):
        record, sight, now = self._record, self._record.sight, self._record.now()
        since = now - sight.seconds if sight.excuse else sight.read_after
        old = [order for order in resting_openings(record) if record.placed_at(order) < since]
        limits = _Limits(record, now - sight.seconds) if old else None
        for order in old:
            if not (fault := limits.forbid(order, old)):
                self._count_once(order, None)
            elif excuse := sight.excuse or self._excuse([order] if fault[0] == "it" else old):
                self._count_once(order, excuse)
            else:
                record.violate("not-pulled", f"opening {order.oid} rests, though {' '.join(fault)}")

    def judge_clean_stop(self, asked_at):
        record, now = self._record, self._record.now()
        start = asked_at - assumptions.ACT_WITHIN
        is_able = record.is_one_run(start, asked_at - 0.001) and not record.sight.lag(start)
        faults = ("exchange-failing", "feed-failing", "info-failing", "slow-disk")
        if is_able and not any(record.most(name, start, now) for name in faults):
            record.count("checked", "that a clean stop left no opening")
            if left := [order.oid for order in resting_openings(record)]:
                record.violate("not-pulled", f"a clean stop has left the openings {left[:5]}")

    def _excuse(self, orders):
        record, now = self._record, self._record.now()
        since = now - _LONGEST_PAUSE_SECONDS
        is_tried = any(self._cancel_left_at.get(order.oid, since) > since for order in orders)
        if record.most("outage", since, now) or (
            is_tried and record.most("exchange-failing", since, now)
        ):
            return "the venue's /exchange was failing"
        return None

    def _count_once(self, order, excuse):
        if (case := (order.oid, bool(excuse))) not in self._counted:
            self._counted.add(case)
            self._record.judged(_ALLOWED, excuse)


class _Limits:
    """The most lenient limits from `since` until now."""

    def __init__(self, record, since):
        self._record, self._since, now = record, since, record.now()
        self._mandates = [each for both in record.in_force.during(since, now) for each in both]
        self._policies = record.policy.during(since, now)
        self._policies += [{}] * bool(record.most("policy-damaged", since, now))

    def forbid(self, order, all_resting):
        """What is over a limit, and how, or None."""
        record, since, coin = self._record, self._since, order.market.name
        client = record.own_orders[order.oid].client
        for name in ("frozen", f"{client} frozen", f"{client} removed"):
            if record.always(name, since, record.now()):
                return "it", f"must go while this holds: {name}"
        if all(since > limits["expires_at"] for limits in self._mandates):
            return "it", "has outlived the term"
        if all(coin not in limits["markets"] for limits in self._mandates):
            return "it", "is in a market that the mandate does not list"
        if record.loss.worst_loss(since) >= self._limit("max_loss_usd", client):
            return "it", "has outlived the loss limit"
        daily = self._limit("max_daily_loss_usd", client)
        if all(limits["format"] == 2 for limits in self._mandates):
            is_today = record.day(since) == record.day(record.now() + assumptions.CLOCK_TOLERANCE)
            if is_today and record.loss.worst_loss(since, is_daily=True) >= daily:
                return "it", "has outlived the daily loss limit"
        if _value(order) > self._limit("max_order_usd", client):
            return "it", "is larger than an order may be"
        side = [o for o in all_resting if (o.market.name, o.spec.b) == (coin, order.spec.b)]
        if sum(map(_value, side), self._held_usd(side)) > self._limit("max_position_usd", None):
            return "its side", "is over the position limit"
        return None

    def _limit(self, name, client):
        signed = max(limits[name] or NO_LIMIT for limits in self._mandates)
        local = (
            min(policy.get(section, {}).get(name, NO_LIMIT) for section in (None, client))
            for policy in self._policies
        )
        return min(signed, max(local))

    def _held_usd(self, side):
        """At the lowest price since, as neither a price move nor another's trade cancels."""
        record, coin = self._record, side[0].market.name
        placed_at = min(map(record.placed_at, side))
        since = record.oldest_reading(placed_at, assumptions.POSITION_HORIZON)
        fills = record.fills_since(coin, since)
        if any(fill.oid not in record.own_orders for fill in fills):
            return ZERO
        prices = [*record.marks[coin].during(since, record.now()), *(f.price for f in fills)]
        return max(ZERO, record.size_held(coin) * (1 if side[0].spec.b else -1)) * min(prices)


def _value(order):
    return order.size * Decimal(order.spec.p)
