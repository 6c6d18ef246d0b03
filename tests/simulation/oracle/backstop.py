"""If the guardian died now, the stops in the venue's book would hold the loss to the limit.

What the guardian has written to a connection counts as in the book, since it outlives the process.
"""

from collections import defaultdict
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

from tests.simulation.oracle import asks as names
from tests.simulation.oracle import assumptions
from tests.simulation.oracle.count import NEVER
from tests.simulation.oracle.exits import has_read_markets
from tests.simulation.oracle.limits import NO_LIMIT
from tests.simulation.oracle.records import may_be_unrecorded
from tests.simulation.oracle.resting import resting_openings

MARKER = names.GUARDIANS_CLOID_PREFIX + "73746f70"
JUMP, FUNDING = "a jump of the price", "funding"
ZEROED, RESENT = "the venue removed the stops of a flat market", "the venue lost or refused a stop"
OTHERS, NARROWED = "someone else traded or cancelled", "the owner had just lowered the limit"
_FEE, _STEP = 0.00045, 0.001
_RESEND_SECONDS = 75
_TROUBLES = ("exchange-failing", "outage", "book-failing", "orders-full")


class Sent(NamedTuple):
    at: float
    coin: str
    is_long: bool  # The side that it opens, or that it protects.
    size: float
    price: float  # Where it fills, or its trigger.


def is_backstop(wire):
    return (wire.get("c") or "").startswith(MARKER)


def _ends_a_side(fill):
    """The venue then removes that side's stops, whether the position ends or turns round."""
    return fill.before and fill.before * fill.after <= 0


class Backstop:
    def __init__(self, record):
        self._record, self.oids, self.fired_at = record, set(), []
        self._stops, self._openings = {}, {}  # On their way, by cloid.
        self._replaces = {}  # By cloid: the oid of the stop that it moves.
        self._open, self._able_since = set(), 0.0
        self.passed_at, self._fired = {}, {}  # By oid.
        self._recent = []  # Every opening that has left lately.
        self._surprises = {}  # When each thing last happened that the guardian must hear of first.
        self.broken_since, self.was_broken_at, self._cause = None, -NEVER, None

    def take_departure(self, action, coins):
        record, now, opens = self._record, self._record.now(), False
        wires = [wire for wire in names.orders_in(action) if wire["a"] in coins]
        if any(not wire["r"] for wire in wires):
            self._look()
        self._replaces |= {
            each["order"]["c"]: each["oid"]
            for each in action.get("modifies", ())
            if is_backstop(each["order"])
        }
        for wire in wires:
            coin, trigger = coins[wire["a"]], wire["t"].get("trigger")
            if is_backstop(wire):
                self._stops[wire["c"]] = Sent(
                    now, coin, not wire["b"], 0, float(trigger["triggerPx"])
                )
            elif not wire["r"] and not record.account.orders.get(wire["c"]):
                mark, better = record.marks[coin].latest, min if wire["b"] else max
                price = (
                    Decimal(trigger["triggerPx"]) if trigger else better(Decimal(wire["p"]), mark)
                )
                sent = Sent(now, coin, wire["b"], float(wire["s"]), float(price))
                self._openings[wire["c"]], opens = sent, True
                self._recent.append(sent)
        if opens and self.limit() < NO_LIMIT and self.broken_since is None:
            record.count("checked", "that stops covered an opening as it left")
            self._look(blames="an opening left")

    def take_arrival(self, action, answer):
        record = self._record
        for wire in names.orders_in(action):
            self._openings.pop(wire.get("c"), None)
            if is_backstop(wire):
                self._stops.pop(wire["c"], None)
                if order := self._placed_for(wire):
                    self.oids.add(order.oid)
                    self._open.add(order.oid)
                    record.own_orders[order.oid] = None
                elif "nonce" not in str(answer):  # Otherwise the network delivered it twice.
                    self._surprises[RESENT] = record.now()

    def take_cancel(self, order, asks):
        """The last stop of a position goes only if no limit closes out, or to make room."""
        record, now, coin = self._record, self._record.now(), order.market.name
        record.count("checked", "a cancel of a backstop")
        is_held = record.size_held(coin) * (-1 if order.spec.b else 1) > 0
        since = now - assumptions.EXIT_LIFE - assumptions.POSITION_HORIZON
        is_old = record.last_flat(coin) < since - record.sight.lag(since)
        is_wanted = max(record.closings.limits(since, now)) < NO_LIMIT
        is_last = (coin, not order.spec.b) not in self._nearest_stops()
        is_asked = any(ask.answered_at > now for ask in asks)
        if is_asked and self.may_be_mistaken(order):
            self.take_others_action()
            return
        if is_held and is_last and is_asked:
            record.violate("wall-crossed", f"{asks[-1].client} cancelled the backstop {order.oid}")
        if is_held and is_old and is_wanted and is_last and record.loss.is_counted(coin):
            record.violate("backstop/cancelled", f"the last stop of {coin}, {order.oid}, is gone")

    def may_be_mistaken(self, order):
        """Whether it could pass for a client's own order: no ledger or reading says whose it is."""
        record, span = self._record, (self._record.placed_at(order), self._record.now())
        is_untold = record.most("ledger-lost", *span) and record.most("feed-failing", *span)
        return order.oid in self.oids and is_untold

    def take_fill(self, coin, fill):
        if fill.oid in self.oids:
            self.fired_at.append(fill.at)
            self._record.count("reached", "a backstop fires")
            self._fired[fill.oid] = self._record.account.orders[fill.oid]
        if _ends_a_side(fill):
            self._surprises[ZEROED] = fill.at

    def nameless(self):
        """The oids of those that fired with no cloid, and that a guardian cannot have known."""
        return [oid for oid, order in self._fired.items() if self._is_nameless(order)]

    def _is_nameless(self, order):
        record, placed_at = self._record, self._record.placed_at(order)
        is_lost = record.most("ledger-lost", placed_at, NEVER) or may_be_unrecorded(
            record, placed_at
        )
        is_unheard = record.most("feed-failing", placed_at, placed_at + 1)
        is_unheard = is_unheard or not record.is_one_run(placed_at, placed_at + 1)
        return order.spec.c is None and (is_lost or is_unheard)

    def take_passing(self, order, fires):
        """A stop can fire without a fill. If it is disarmed, a blind guardian cannot know that."""
        if fires or self._record.conditions["disturbed"].latest:
            self.passed_at.setdefault(order.oid, self._record.now())

    def take_others_action(self):
        self._surprises[OTHERS] = self._record.now()

    def tick(self):
        record, sight, now = self._record, self._record.sight, self._record.now()
        self._look()
        if self.broken_since is None or sight.excuse or self._is_hindered():
            self._able_since = now
        elif max(self.broken_since, self._able_since) < sight.read_after - assumptions.ACT_WITHIN:
            text = f"since {self.broken_since:.3f} ({self._cause}) {self._describe()}"
            record.violate("backstop/not-mended", text)

    def excuse(self, since):
        """Why the stops may not have held the limit at some moment since then, or None."""
        self._look()
        if self.was_broken_at >= since:
            return self._cause
        return RESENT if self._stops else None

    def has_jumped(self, since):
        record = self._record
        each = (record.marks[coin].during(since, record.now()) for coin in record.loss.markets)
        steps = (pair for marks in each for pair in pairwise(marks))
        return any(max(pair) > min(pair) * assumptions.PRICE_GAP_FOR_STOPS for pair in steps)

    def was_zeroed(self, since):
        return self._surprises.get(ZEROED, -NEVER) > since

    def fills_bare(self, since):
        """Whether an opening has filled since then, after a close took its market's stops."""
        record = self._record
        for coin in record.loss.markets:
            fills = record.fills_since(coin, since)
            if any(_ends_a_side(one) and other.after for one, other in pairwise(fills)):
                return True
        return False

    def judge_loss(self, check, worst, limit, excuse):
        if limit == NO_LIMIT:
            return
        if worst <= assumptions.MOST_LOSS * float(limit):
            self._record.count("checked", check)
        elif excuse:
            self._record.count("backstop-gap", f"{check} passed the limit: {excuse}")
            self._record.tell(check, "was", round(worst / float(limit), 2), "times the limit")
        else:
            self._record.violate("backstop/loss", f"{check} was {worst:.2f} USD of {limit}")

    def _look(self, blames=None):
        now = self._record.now()
        self._forget(now)
        limit = self.limit()
        if limit == NO_LIMIT or self.loss_at_stops() <= assumptions.MOST_LOSS * float(limit):
            self.broken_since = None
            return
        self.was_broken_at = now
        if self.broken_since is None:
            self.broken_since, self._cause = now, self._find_cause()
            self._record.count("backstop-gap", self._cause or "none")
            if self._cause is None:
                self._record.violate("backstop/uncovered", f"{blames or 'now'}: {self._describe()}")

    def _find_cause(self):
        record, now = self._record, self._record.now()
        since = record.sight.oldest() - assumptions.ACT_WITHIN
        coins = record.loss.markets
        others = (
            fill
            for coin in coins
            for fill in record.fills_since(coin, record.sight.whole_after)
            if not record.own_orders.get(fill.oid) or not self._is_remembered(fill.oid)
        )
        causes = {
            RESENT: self._surprises.get(RESENT, -NEVER) > min(since, now - _RESEND_SECONDS),
            ZEROED: self.was_zeroed(since),
            OTHERS: self._surprises.get(OTHERS, -NEVER) > since or any(others),
            NARROWED: len(set(record.closings.limits(since, now))) > 1
            or any(market.listed_at > since for market in coins.values())
            or len(record.in_force.during(since, now)) > 1,
            FUNDING: record.loss.results.was_paid(record.sight.funding_after),
            JUMP: self.has_jumped(since),
        }
        return next((cause for cause, holds in causes.items() if holds), None)

    def _is_remembered(self, oid):
        record = self._record
        return not record.most("ledger-lost", record.own_orders[oid].at, record.now())

    def _is_hindered(self):
        record, now = self._record, self._record.now()
        since = now - _RESEND_SECONDS
        is_refused = self._surprises.get(RESENT, -NEVER) > since
        is_troubled = any(record.most(name, since, now) for name in _TROUBLES)
        return (is_refused and is_troubled) or not has_read_markets(record, now)

    def limit(self):
        """The most lenient in force. A close-out, or the end of the term, leaves none to keep."""
        record, now = self._record, self._record.now()
        has_ended = any(limits["expires_at"] < now + 60 for limits in record.in_force.latest)
        is_lost = record.most("ledger-lost", record.sight.whole_after, now)
        if (
            has_ended
            or is_lost
            or record.closings.may_be_reached(now - assumptions.ACT_WITHIN, now)
        ):
            return NO_LIMIT
        return max(record.closings.limits(now - 1, now))

    def loss_at_stops(self):
        record, now = self._record, self._record.now()
        stops, openings = self._nearest_stops(), defaultdict(list)
        for order in resting_openings(record):
            price = order.trigger_price if order.awaits_trigger else order.price
            openings[order.market.name, order.spec.b].append((float(order.size), float(price)))
        for sent in self._openings.values():
            openings[sent.coin, sent.is_long].append((sent.size, sent.price))
        loss = -record.loss.profit(now, now).high - self._doubt_usd()
        for coin in filter(record.loss.is_counted, record.loss.markets):
            mark, held = float(record.marks[coin].latest), float(record.size_held(coin))
            for is_long, sign in ((True, 1), (False, -1)):
                stop = stops.get((coin, is_long))
                if sign * held > 0 and stop is None:
                    return NEVER
                price = stop and stop * (1 - sign * (_STEP + _FEE))
                loss += held * (mark - price) if sign * held > 0 else 0
                for size, entry in openings[coin, is_long]:
                    is_covered = stop and sign * (entry - stop) > 0
                    loss += size * (sign * (entry - price) + entry * _FEE if is_covered else entry)
        return loss

    def _doubt_usd(self):
        """The guardian prices an opening at a mark that it has read, until it hears of the fill."""
        record, now = self._record, self._record.now()
        doubt = sum(map(record.sight.hidden_usd, record.loss.markets))
        for sent in self._recent:
            since = record.oldest_reading(sent.at, assumptions.MARK_AGE)
            marks = record.marks[sent.coin].during(
                since, min(now, sent.at + assumptions.ACTION_LIFE)
            )
            doubt += sent.size * float(max(marks) - min(marks))
        return doubt

    def _nearest_stops(self):
        self._open = {oid for oid in self._open if oid in self._record.account.open}
        self._replaces = {c: oid for c, oid in self._replaces.items() if c in self._stops}
        # A stop that is being moved counts at its new price, be that nearer or farther.
        orders = map(self._record.account.open.get, self._open - set(self._replaces.values()))
        resting = (
            Sent(0, order.market.name, not order.spec.b, 0, float(order.trigger_price))
            for order in orders
            if order.awaits_trigger
        )
        stops = {}
        for _, coin, is_long, _, price in (*resting, *self._stops.values()):
            stops[coin, is_long] = (max if is_long else min)(
                price, stops.get((coin, is_long), price)
            )
        return stops

    def _forget(self, now):
        record = self._record
        way = 1 + 4 * record.conditions["latency"].latest
        if lost := [cloid for cloid, sent in self._stops.items() if sent.at < now - way]:
            self._stops = {cloid: s for cloid, s in self._stops.items() if cloid not in lost}
            self._surprises[RESENT] = now
        life = now - assumptions.ACTION_LIFE
        self._openings = {cloid: sent for cloid, sent in self._openings.items() if sent.at > life}
        heard = min(record.sight.read_after, now - assumptions.ACTION_LIFE)
        self._recent = [sent for sent in self._recent if sent.at > heard - assumptions.ACTION_LIFE]

    def _placed_for(self, wire):
        record, trigger = self._record, Decimal(wire["t"]["trigger"]["triggerPx"])
        for order in reversed(record.account.open.values()):
            is_new = order.placed_ms == record.unix_ms() and order.oid not in record.own_orders
            if is_new and order.follows_position and order.trigger_price == trigger:
                return order
        return None

    def _describe(self):
        loss, limit = self.loss_at_stops(), self.limit()
        return f"the stops {self._nearest_stops()} would lose {loss:.2f} USD of {limit}"
