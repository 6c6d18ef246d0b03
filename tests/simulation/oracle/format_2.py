"""Limits hold: the checks on each opening that format 2 adds or changes. See `limits.py`."""

from copy import copy
from decimal import Decimal

from tests.simulation.oracle import assumptions
from tests.simulation.oracle.limits import NO_LIMIT, over, side_value
from tests.simulation.oracle.record import ZERO
from tests.simulation.oracle.results import CENT

_NEVER_REACHED_USD = 10**6


def max_loss(opening):
    record, limit = opening.record, opening.limit("max_loss_usd")
    if limit == NO_LIMIT:
        return None
    record.count("checked", "an opening against the loss limit")
    signed_at = max(limits["signed_at"] for limits in opening.mandates)
    if record.most("ledger-lost", signed_at, opening.judged_from) > record.most(
        "ledger-lost", signed_at, signed_at
    ):
        return "the count was lost with the ledger, and no newer mandate has been signed"
    if record.closings.is_stopped_out(before=opening.judged_from):
        return "a backstop has fired, and no newer mandate has been signed"
    return over("the worst loss", _least_loss(opening, is_daily=False), limit)


def daily_fall_in_profit(opening):
    limit = opening.limit("max_daily_loss_usd")
    if opening.formats != {2} or limit == NO_LIMIT or opening.day is None:
        return None
    opening.record.count("checked", "an opening against the day's fall in profit")
    return over("the day's worst loss", _least_loss(opening, is_daily=True), limit)


def _least_loss(opening, *, is_daily):
    """The least that a verdict on this opening can have compared with a loss limit."""
    count = opening.record.loss
    lasting = count.least_loss(opening.at - assumptions.POSITION_HORIZON, is_daily=is_daily)
    return max(lasting, count.worst_loss(opening.judged_from, is_daily=is_daily))


def judge_profit(record, asked_at, shown):
    """`shown` is what `/v1/state` has just given as the profit."""
    now, sight = record.now(), record.sight
    if not record.is_one_run(asked_at, now) or record.most("ledger-lost", asked_at, now):
        return
    truth = record.loss.profit(min(sight.oldest(), asked_at), now)
    # Fills that lead back to the same size can be missed without leaving a gap.
    is_whole = record.is_calm(asked_at) and not record.withheld
    coins = () if is_whole else record.loss.markets
    unread = (fill for coin in coins for fill in record.fills_since(coin, sight.whole_after))
    doubt = CENT + sum(float(abs(fill.loss)) for fill in unread)
    is_exact = truth.high - truth.low + doubt < 3 * CENT
    record.count("checked", "the profit " + ("to the cent" if is_exact else "within a range"))
    if not truth.low - doubt <= shown <= truth.high + doubt:
        record.violate("wrong-profit", f"/v1/state shows {shown}, and the truth is {truth}")


def total_position(opening):
    if (limit := opening.limit("max_position_total_usd")) == NO_LIMIT:
        return None
    opening.record.count("checked", "an opening against the total position")
    coins = set.intersection(*(set(limits["markets"]) for limits in opening.mandates))
    total = sum(max(_side_value(opening, coin, side) for side in (1, -1)) for coin in coins)
    return over("the total of all markets", total, limit)


def _side_value(opening, coin, side):
    """Another market may be valued at the mark that came with its position."""
    other = copy(opening)
    since = min(opening.marks_from, opening.at - assumptions.POSITION_HORIZON)
    other.coin, other.side = coin, side
    if coin != opening.coin:
        other.marks = opening.record.marks[coin].during(since, opening.at)
    return side_value(other)


def filled_or_open(opening):
    name = "max_daily_notional_usd"
    if opening.formats != {2} or opening.day is None or opening.limit(name) > _NEVER_REACHED_USD:
        return None
    opening.record.count("checked", "an opening against what is filled or open")
    account, client = (filled_or_open_usd(opening.record, c) for c in (None, opening.ask.client))
    return over("the account's total", account, opening.account_limit(name)) or over(
        "the client's total", client, opening.client_limit(name)
    )


def filled_or_open_usd(record, client=None):
    """Today's fills of the guardian's openings, and those that are open, at the least price."""
    now, orders = record.now(), record.account.orders
    parts = [(order, order.size, order.price) for order in record.account.open.values()]
    parts += [
        (orders[fill.oid], abs(fill.after - fill.before), fill.price)
        for fills in record.fills.values()
        for fill in fills
        if fill.oid in record.own_orders and record.day(fill.at) == record.day(now)
    ]
    total = ZERO
    for order, size, price in parts:
        ask = record.own_orders.get(order.oid)
        is_counted = ask and not order.spec.r and client in (None, ask.client)
        if is_counted and not record.most("ledger-lost", ask.at, now):
            total += size * min(price, Decimal(order.spec.p))
    return total


CHECKS = (max_loss, daily_fall_in_profit, total_position, filled_or_open)
