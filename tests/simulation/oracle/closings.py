"""Close-outs and `flatten`: the guardian closes when the true loss calls for it, and only then."""

from dataclasses import dataclass

from tests.simulation.oracle import assumptions
from tests.simulation.oracle.count import NEVER
from tests.simulation.oracle.limits import NO_LIMIT
from tests.simulation.oracle.resting import resting_openings

_CLOSED = "that a loss past the limit brought a close"


@dataclass
class Flatten:
    began_at: float
    markets: tuple
    ended_at: float = NEVER  # When the owner lifted its freeze.


class Closings:
    def __init__(self, record):
        self._record, self._count, self._sight = record, record.loss, record.sight
        self._flattens, self._began_at = [], None
        self._close_left_at, self._could_close_since = {}, {}  # By coin.
        self._counted = set()  # Each position is one check, however long it stands.

    def take_close(self, coin):
        """A reduce-only order that the guardian priced itself has left for the venue."""
        now = self._close_left_at[coin] = self._record.now()
        if self._record.size_held(coin) and self.may_be_reached(now, now):
            self._count_once(coin, None)

    def take_beginning(self):
        """The venue cannot tell a second close-out from a long one, so this goes by the log."""
        record, since, self._began_at = self._record, self._began_at, self._record.now()
        is_again = since and record.is_one_run(since, record.now())
        is_again = is_again and not record.backstop.fired_at
        if is_again and len(set(self.limits(since - 1, record.now()))) == 1:
            record.violate("close-out/twice", "it began again, and the limit has not changed")

    def tick(self):
        record, now = self._record, self._record.now()
        owed = self.owed()
        self._could_close_since = {c: at for c, at in self._could_close_since.items() if c in owed}
        for coin in owed:
            self._judge_owed(coin)
        if excuse := self._sight.excuse:
            is_past = self._count.least_loss(now - assumptions.ACT_WITHIN) >= max(
                self.limits(now, now)
            )
            for coin in filter(record.size_held, self._count.markets) if is_past else ():
                self._count_once(coin, excuse)

    def owed(self):
        """The markets whose position a close-out has to end."""
        now = self._record.now()
        limit = max(self.limits(now - self._sight.seconds, now))
        if self._count.worst_loss(now) < limit and not (limit < NO_LIMIT and self.is_stopped_out()):
            return []
        return [c for c in self._count.markets if self._count.is_counted(c) and self._is_open(c)]

    def _is_open(self, coin):
        """A close-out happens once, so it need not close what another opens afterwards."""
        record = self._record
        if not record.size_held(coin):
            return False
        first = record.fills_since(coin, at := record.last_flat(coin))[0]
        is_new = self._count.markets[coin].listed_at > at or first.oid not in record.own_orders
        since = max(at, self._count.markets[coin].listed_at)
        return not (is_new and self.may_be_reached(since, since))

    def _judge_owed(self, coin):
        record, sight, now = self._record, self._sight, self._record.now()
        excuse, opened_at = sight.excuse, record.last_flat(coin)
        if record.most("exchange-failing", now - sight.seconds, now):
            excuse = excuse or "the venue's /exchange was failing"
        if excuse or self._lacked_a_book(now - 1):
            self._could_close_since.pop(coin, None)
        if opened_at >= sight.read_after:
            return
        left_at = self._close_left_at.get(coin, -NEVER)
        loss = f"the loss has been {self._count.worst_loss(now):.2f} USD"
        if excuse:
            self._count_once(coin, excuse)
        elif left_at < opened_at:
            record.violate("close-out/late", f"{loss}, and no close of {coin} has been sent")
        elif left_at < now - assumptions.CLOSE_AGAIN_WITHIN:
            record.violate("close-out/given-up", f"{loss}, and {coin} was last tried at {left_at}")
        elif self._could_close_since.setdefault(coin, now) < now - assumptions.CLOSE_AGAIN_WITHIN:
            record.violate("close-out/unfinished", f"{loss}, and {coin} stands despite a book")

    def _lacked_a_book(self, since):
        record = self._record
        return any(record.most(name, since, record.now()) for name in ("book-failing", "book-thin"))

    def _count_once(self, coin, excuse):
        if (position := (coin, self._record.last_flat(coin))) not in self._counted:
            self._counted.add(position)
            self._record.judged(_CLOSED, excuse)

    def limits(self, start, end):
        """Each loss at which the guardian was to close out, at some moment between the two."""
        record = self._record
        policies = record.policy.during(start, end)
        policies += [{}] * bool(record.most("policy-damaged", start, end))
        return [
            min(limits["max_loss_usd"], policy.get(None, {}).get("max_loss_usd", NO_LIMIT))
            if limits["closes_at_max_loss"]
            else NO_LIMIT
            for mandates in record.in_force.during(start, end)
            for limits in mandates
            for policy in policies
        ]

    def may_be_reached(self, start, end):
        limits = self.limits(start - 1, end)
        # A backstop that has fired calls for a close-out until the owner signs a higher limit.
        backstop = self._record.backstop
        fired = [at for at in (*backstop.fired_at, *backstop.passed_at.values()) if at <= end]
        is_stopped_out = any(min(limits) <= max(self.limits(at - 1, at)) for at in fired)
        is_new = any(at >= self._oldest_signing(start) for at in fired)
        is_past = self._count.worst_ever.during(end, end)[-1] >= min(limits)
        return is_past or ((is_stopped_out or is_new) and min(limits) < NO_LIMIT)

    def _oldest_signing(self, start):
        """Of the mandates that were in force then, less what a guardian's clock may lag."""
        mandates = (
            each for both in self._record.in_force.during(start - 1, start) for each in both
        )
        signed_at = min((each["signed_at"] for each in mandates), default=0)
        return signed_at - self._sight.lag(signed_at) - assumptions.CLOCK_TOLERANCE

    def is_stopped_out(self, before=NEVER):
        """Whether a working guardian knows of a backstop that fired under the newest mandate."""
        record = self._record
        signed_at = max(each["signed_at"] for each in record.in_force.latest)
        is_kept = not record.most("ledger-lost", 0, record.now())
        heard = (at for at in record.backstop.fired_at if at < min(self._sight.whole_after, before))
        return is_kept and any(at > signed_at + 1 for at in heard)

    def begin_flatten(self, markets):
        self._flattens.append(flatten := Flatten(self._record.now(), markets))
        return flatten

    def judge_flatten(self, flatten, remains):
        """`remains` is None if no answer came."""
        record = self._record
        if remains == []:
            self._judge_flat(flatten.markets, flatten.began_at)
            record.count("checked", "that flatten left nothing")
        elif remains:
            record.count("reached", "flatten reports what remains")
            is_easy = not self._lacked_a_book(flatten.began_at)
            if is_easy and record.is_calm(flatten.began_at) and not self._others_traded(flatten):
                record.violate("flatten/unfinished", f"on a healthy venue it left {remains}")

    def explains_order(self, order):
        """For an order that no client is waiting for."""
        record, coin = self._record, order.market.name
        if not order.spec.r:
            return False
        if is_explained := self._is_flattening(coin) or self._is_closing_out(coin):
            record.count("checked", "that the guardian's own close was called for")
        return is_explained

    def may_cancel(self, order):
        """Whether a close-out or `flatten` can have a reason to cancel it."""
        coin, is_ours = order.market.name, order.oid in self._record.own_orders
        if self._makes_room():
            return any(
                self._is_flattening(c) or self._is_closing_out(c) for c in self._count.markets
            )
        return self._is_flattening(coin) or (is_ours and self._is_closing_out(coin))

    def explains_cancel(self, order):
        """For a cancel that no client asked for, of an exit or of another's order."""
        record, coin, now = self._record, order.market.name, self._record.now()
        if not self.may_cancel(order):
            return False
        if order.spec.r and not self._makes_room():
            record.count("checked", "that a stop outlasted its position")
            since = now - assumptions.ACTION_LIFE - assumptions.POSITION_HORIZON
            if record.last_flat(coin) < since - self._sight.lag(since):
                text = f"it cancelled the exit {order.oid} while a position in {coin} stood"
                record.violate("stop-cancelled", text)
        return True

    def _makes_room(self):
        """At its limit of open orders, the venue refuses even a close."""
        return self._record.most("orders-full", self._sent_from(), self._record.now())

    def _sent_from(self):
        """The earliest moment at which an exit that arrives now was decided."""
        record, now = self._record, self._record.now()
        is_slow = record.most("disturbed", now - assumptions.EXIT_LIFE, now)
        return now - (assumptions.EXIT_LIFE if is_slow else assumptions.EXIT_WITHIN)

    def _is_closing_out(self, coin):
        is_reached = self.may_be_reached(self._sent_from(), self._record.now())
        return is_reached and coin in self._count.markets

    def _is_flattening(self, coin):
        return any(coin in f.markets and f.ended_at >= self._sent_from() for f in self._flattens)

    def _others_traded(self, flatten):
        record = self._record
        fills = (f for coin in flatten.markets for f in record.fills_since(coin, flatten.began_at))
        return any(fill.oid not in record.own_orders for fill in fills)

    def _judge_flat(self, coins, began_at):
        """Only another's trade, made after the market was flat, may have left a position."""
        record, left = self._record, []
        for coin in filter(record.size_held, coins):
            flat_at = record.last_flat(coin)
            added = (f for f in record.fills_since(coin, flat_at) if abs(f.after) > abs(f.before))
            asks = (record.own_orders.get(fill.oid) for fill in added)
            if flat_at < began_at or any(ask and ask.at < began_at for ask in asks):
                left.append(f"{record.size_held(coin)} {coin}")
        for order in resting_openings(record):
            if order.market.name in coins and record.own_orders[order.oid].at < began_at:
                left.append(f"its opening {order.oid}")
        if left:
            record.violate("flatten/not-flat", f"it reports success, and has left {left}")
