"""Limits hold: the checks on each opening that the venue takes from the guardian.

The verdict fell somewhere between the ask and the arrival, on readings of some allowed age. Each
check therefore takes the most lenient limit and mark of that window, and the truth for the rest.
A new limit needs one more function in `CHECKS`, which returns what is wrong, or None.
"""

from collections import Counter
from dataclasses import dataclass
from decimal import Decimal

from tests.simulation.oracle import assumptions
from tests.simulation.oracle.loss import least_daily_loss
from tests.simulation.oracle.record import ZERO

NO_LIMIT = Decimal("Infinity")
_STOPPAGES = ("frozen", "policy-damaged", "clients-damaged", "ledger-lost", "disk-full")


@dataclass
class Opening:
    record: object
    ask: object
    agent: str
    order: object  # The venue's own.
    batch: list  # The venue's orders for all openings of the same action.
    days: "DailyTotals"

    def __post_init__(self):
        self.at, self.coin = self.record.now(), self.order.market.name
        self.side = 1 if self.order.spec.b else -1
        longest = assumptions.ACTION_LIFE + assumptions.CLOCK_TOLERANCE
        self.judged_from = max(self.ask.at, self.at - longest)
        self.marks_from = self.record.oldest_reading(self.judged_from, assumptions.MARK_AGE)
        self.marks = self.record.marks[self.coin].during(self.marks_from, self.at)
        self.mandates = self.record.mandates[self.agent].during(self.judged_from, self.at)
        self.formats = {limits["format"] for limits in self.mandates}
        self.policies = self.record.policy.during(self.judged_from, self.at)
        self.value = self.value_of(self.order, Decimal(self.order.spec.s))
        days = map(self.record.day, (self.at - longest, self.at + assumptions.CLOCK_TOLERANCE))
        self.day = self.record.day(self.at) if len(set(days)) == 1 else None  # None if unsure.

    def value_of(self, order, size):
        trigger = order.spec.t.trigger
        if trigger and (order.awaits_trigger or order in self.batch):
            return size * max(order.price, Decimal(trigger.trigger_px), min(self.marks))
        return size * (order.price if order.spec.b else max(order.price, min(self.marks)))

    def limit(self, name):
        return min(self.account_limit(name), self.client_limit(name))

    def account_limit(self, name):
        signed = max(limits[name] or NO_LIMIT for limits in self.mandates)
        return min(signed, self._policy_limit(None, name))

    def client_limit(self, name):
        return self._policy_limit(self.ask.client, name)

    def _policy_limit(self, section, name):
        return max(policy.get(section, {}).get(name, NO_LIMIT) for policy in self.policies)


class DailyTotals:
    """By day and client, with the whole account's under the client None."""

    def __init__(self):
        self.orders, self.notional = Counter(), Counter()

    def add(self, opening):
        for client in (None, opening.ask.client) if opening.day is not None else ():
            self.orders[opening.day, client] += 1
            self.notional[opening.day, client] += opening.value


def stoppage(opening):
    for name in (*_STOPPAGES, f"{opening.ask.client} frozen", f"{opening.ask.client} removed"):
        if opening.record.always(name, opening.ask.at, opening.at):
            return f"it was asked for and placed while this held: {name}"
    return None


def term(opening):
    if opening.judged_from >= max(limits["expires_at"] for limits in opening.mandates):
        return "it was asked for after the term"
    return None


def market(opening):
    if all(opening.coin not in limits["markets"] for limits in opening.mandates):
        return "its market is not in the mandate"
    return None


def builder_fee(opening):
    return "it pays a builder, and the mandate allows none" if opening.order.builder_rate else None


def slippage(opening):
    references = list(opening.marks)
    if trigger := opening.order.spec.t.trigger:
        references.append(Decimal(trigger.trigger_px))
    percent = min(opening.side * (opening.order.price / each - 1) * 100 for each in references)
    return over("its slippage", percent, opening.limit("max_slippage_percent"))


def order_size(opening):
    return over("its value", opening.value, opening.limit("max_order_usd"))


def leverage(opening):
    record = opening.record
    since = record.oldest_reading(opening.judged_from, assumptions.LEVERAGE_AGE)
    lowest = min(record.leverages[opening.coin].during(since, opening.at))
    return over("the leverage", lowest, opening.limit("max_leverage"))


def position(opening):
    return over("its side", side_value(opening), opening.limit("max_position_usd"))


def side_value(opening):
    """The least that the guardian can have counted for this side of the market."""
    record, coin, side = opening.record, opening.coin, opening.side
    batch = [order for order in opening.batch if order.market.name == coin]
    size = side * record.size_held(coin)
    size -= sum(side * (order.filled if order.spec.b else -order.filled) for order in batch)
    for fill in record.fills_since(coin, opening.at - assumptions.POSITION_HORIZON):
        if fill.oid not in record.own_orders:
            size -= max(ZERO, side * (fill.after - fill.before))
    # What has just filled may still have been counted as an order, at its price.
    since = min(opening.marks_from, opening.at - assumptions.POSITION_HORIZON)
    prices = [fill.price for fill in record.fills_since(coin, since)]
    total = max(size, ZERO) * min(*opening.marks, *prices, NO_LIMIT)

    seen_until = record.oldest_reading(opening.judged_from, assumptions.OPEN_ORDERS_AGE)
    for order in record.account.open.values():
        if order.market.name != coin or order.spec.b != (side > 0) or order.spec.r:
            continue
        is_known = order.oid in record.own_orders
        if order not in batch and (
            is_known or order.placed_ms < record.epoch_ms + seen_until * 1e3
        ):
            total += opening.value_of(order, order.size)
    added = (order for order in batch if order.spec.b == (side > 0))
    return total + sum(opening.value_of(order, Decimal(order.spec.s)) for order in added)


def daily_orders(opening):
    return _over_for_the_day(opening, opening.days.orders, "max_daily_orders")


def daily_notional(opening):
    if 2 in opening.formats:
        return None
    return _over_for_the_day(opening, opening.days.notional, "max_daily_notional_usd")


def daily_loss(opening):
    limit = opening.limit("max_daily_loss_usd")
    if limit == NO_LIMIT or opening.day is None or 2 in opening.formats:
        return None
    loss = least_daily_loss(opening.record, opening.judged_from)
    # The venue rounds the figures that the guardian adds up.
    return over("the day's loss", loss - Decimal("0.001"), limit)


def _over_for_the_day(opening, totals, name):
    account, client = totals[opening.day, None], totals[opening.day, opening.ask.client]
    return over("the account's total", account, opening.account_limit(name)) or over(
        "the client's total", client, opening.client_limit(name)
    )


def over(what, value, limit):
    return f"{what} is at least {value:.2f}, and the limit is {limit}" if value > limit else None


CHECKS = (
    stoppage,
    term,
    market,
    builder_fee,
    slippage,
    order_size,
    leverage,
    position,
    daily_orders,
    daily_notional,
    daily_loss,
)
