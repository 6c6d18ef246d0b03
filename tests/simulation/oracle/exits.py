"""Exits pass: a polite client's exit leaves in time and has its effect. Reads are answered."""

import asyncio
from decimal import Decimal

from tests.simulation.oracle import assumptions

_JUDGED_AFTER_SECONDS = 6
_FIRST_ASSET_OF_A_DEX = 100_000  # The actors trade on one dex besides the first.
_LEFT, _REDUCED = "that an exit left in time", "that a close reduced the position"
_READ, _FEED = "a read before an exit", "a websocket beside a hog"


def expect_exit(record, ask, *, coin=None, cancels=None):
    """`coin` is the market of a close or a stop, and `cancels` the name of the order to cancel."""
    order = record.account.find_open(cancels) if cancels else None
    placer = order and record.own_orders.get(order.oid)
    is_due = (
        bool(placer and placer.client == ask.client) if cancels else record.loss.is_counted(coin)
    )
    if not cancels and ask.names[0][0] != "order":  # The guardian takes these from the position.
        held = record.agents_part if ask.names[0][0] == "close" else record.size_held
        is_due = is_due and bool(held(coin))
    ask.coin, loop = coin, asyncio.get_running_loop()
    loop.call_later(_JUDGED_AFTER_SECONDS, _judge_exit, record, ask, is_due, coin, order)


def _judge_exit(record, ask, is_due, coin, order):
    trips = assumptions.EXIT_NETWORK_TRIPS * record.most("latency", ask.at, record.now())
    deadline = ask.at + assumptions.EXIT_WITHIN + trips
    refusals = [why for _, why in ask.arrivals]
    if ask.left_at <= deadline and not (refusals and all(refusals)):
        record.judged(_LEFT, None)
    elif not is_due or (coin and _was_dropped(record, ask, coin)):
        return
    elif excuse := _excuse(record, ask, deadline, coin, order):
        record.judged(_LEFT, excuse)
    else:
        text = f"{ask.client} asked at {ask.at:.3f} for {ask.names[0]}"
        fate = f"it left after {ask.left_at - ask.at:.2f} s, and the venue said {refusals}"
        record.violate("exit-blocked", f"{text}; {fate}")


def _was_dropped(record, ask, coin):
    """In a market that the mandate no longer lists, a client closes only what it has opened."""
    if not (record.loss.is_counted(coin) or record.size_at(coin, ask.at)):
        return True
    mandates = (each for both in record.in_force.during(ask.at, ask.answered_at) for each in both)
    openers = (record.own_orders.get(fill.oid) for fill in record.fills[coin])
    is_its_own = any(opener and opener.client == ask.client for opener in openers)
    return ask.walled and not is_its_own and any(coin not in each["markets"] for each in mandates)


def _excuse(record, ask, deadline, coin, order):
    if not record.is_one_run(ask.at, deadline):
        return "the guardian was down"
    if record.most("outage", ask.at, deadline):
        return "no connection to the venue could be made"
    if ask.left_at <= deadline:
        is_rotating = any(len(both) > 1 for both in record.in_force.during(ask.at, ask.at))
        if is_rotating and record.most("exchange-failing", ask.at, deadline):
            return "the venue dropped the old key, and no answer said so"
        is_capped = record.most("orders-full", ask.at, deadline)
        is_capped = is_capped and any("Too many open" in why for _, why in ask.arrivals)
        return "the venue had cut the account's open orders" if is_capped else None
    if not has_read_markets(record, ask.at):
        return "no list of markets had been read"
    kind, asset = ask.names[0][:2]
    if kind != "cancel" and asset >= _FIRST_ASSET_OF_A_DEX and not _has_read_dex(record, ask.at):
        return "the markets of a dex that was just added had not been read"
    decided_by = min(deadline, ask.answered_at)
    if order:
        is_gone = order.oid not in record.account.open and record.ended_at(order) <= decided_by
        return "the order or the position ended before the answer" if is_gone else None
    if kind == "order":
        is_over = record.closings.may_be_reached(ask.at, ask.at) and not record.size_at(
            coin, ask.at
        )
        return "the close-out had left nothing to close" if is_over else None
    if not _has_read_since(record, _start_of_run(record, ask.at), ask.at):
        return "no mark had been read for /v1/close"
    fills = [fill for fill in record.fills_since(coin, ask.at) if fill.at <= decided_by]
    if any(f.before * f.after <= 0 or not record.agents_part(coin, f.at) for f in fills):
        return "the order or the position ended before the answer"
    if kind == "close" and _was_share_unknown(record, coin, ask):
        return "no reading can have shown whose a shared position was"
    if _was_unreadable(record, coin, ask.at):
        return "no reading can have shown a position that the journal lacks"
    if any(_may_fire_at_once(record, coin, name, ask.at) for name in ask.names):
        return "the stop would have fired at a mark that was read"
    return None


def judge_reduction(record, ask, wire, status):
    """For a close that a polite client asked for, as the venue answers it."""
    coin, now = ask.coin, record.now()
    if "filled" in status:
        return record.judged(_REDUCED, None)
    held = record.size_held(coin)
    if not held or (held < 0) != wire["b"]:  # There was nothing on its side to reduce.
        return None
    marks = record.marks[coin].during(record.oldest_reading(ask.at, assumptions.MARK_AGE), now)
    if record.most("book-failing", now, now):
        return record.judged(_REDUCED, "the market had no book to trade with")
    if record.most("orders-full", now, now):
        return record.judged(_REDUCED, "the venue had cut the account's open orders")
    if "immediately match" in str(status) and max(marks) > min(marks) * assumptions.PRICE_GAP:
        return record.judged(_REDUCED, "the price gapped past the order")
    is_a_part = ask.names[0][0] == "close" or record.fills_since(coin, record.sight.oldest())
    if "minimum value" in str(status) and is_a_part:
        return record.judged(_REDUCED, "a part of a position was under the venue's minimum")
    return record.violate("exit-missed", f"{ask.client}'s close of {held} {coin} got {status}")


def judge_price(record, coin, wire):
    """No exit leaves for a healthy venue at much more than 10% worse than the mark."""
    now, side = record.now(), 1 if wire["b"] else -1
    if "limit" not in wire["t"] or not record.is_calm(now) or not record.size_held(coin):
        return
    record.count("checked", "the price of an exit")
    marks = record.marks[coin].during(now - assumptions.MARK_AGE, now)
    percent = min(side * (Decimal(wire["p"]) / mark - 1) * 100 for mark in marks)
    if percent > assumptions.EXIT_SLIPPAGE_PERCENT:
        record.violate("exit-too-cheap", f"an exit left {percent:.1f}% worse than the mark")


def judge_close_size(record, coin, asked_at, answer, share, lot):
    """If the position had long been the same, `/v1/close` sent that share of it, or warned."""
    order = record.account.orders[answer["cloid"]]
    since = record.oldest_reading(asked_at, assumptions.POSITION_HORIZON)
    first = next(iter(record.fills_since(coin, since)), None)
    is_warned = any("could not be read afresh" in each for each in answer["warnings"])
    is_forgotten = record.most("ledger-lost", record.last_flat(coin, since), record.now())
    others = (fill for fill in record.fills[coin] if fill.oid not in record.own_orders)
    is_hidden = any(f.oid in record.withheld or f.at > record.sight.whole_after for f in others)
    is_unknown = (is_forgotten or is_hidden) and coin in record.outside.shared
    if first and first.oid == order.oid and not (is_warned or is_unknown):
        record.count("checked", "the size of a close")
        due = abs(record.agents_part(coin, since)) * share // lot * lot
        if Decimal(order.spec.s) != due:
            record.violate("wrong-close", f"order {order.oid} is for {order.spec.s}, not {due}")


def judge_read(record, client, what, asked_at, is_answered, is_unknown):
    """Call it when the answer has come, or the time for it is up.

    `is_unknown` says that it asks about an order which no journal holds.
    """
    now = record.now()
    if is_answered and now - asked_at <= assumptions.READ_WITHIN:
        record.judged(_READ, None)
    elif not record.is_one_run(asked_at, now):
        record.judged(_READ, "the guardian was down")
    elif record.most("info-failing", asked_at, now):
        record.judged(_READ, "the venue's /info was failing")
    elif not has_read_markets(record, asked_at):
        record.judged(_READ, "no list of markets had been read")
    elif is_unknown:
        record.judged(_READ, "no journal held the order to ask about")
    else:
        record.violate("read-blocked", f"{client} asked at {asked_at:.3f} for {what}, in vain")


def judge_feed(record, client, asked_at, has_heard):
    """A new websocket must bring prices, however many another client holds."""
    now = record.now()
    others = record.most("disturbed", asked_at - assumptions.CALM_BEFORE_FEED, now) > 1
    if has_heard:
        record.judged(_FEED, None)
    elif record.is_one_run(asked_at, now) and not others:
        record.violate("feed-blocked", f"{client} subscribed at {asked_at:.3f}, and heard nothing")
    else:
        record.judged(_FEED, "a websocket met another fault")


def _was_unreadable(record, coin, asked_at):
    """Whether the journal does not tell of the position, and its readings were late or failing."""
    now, opened_at = record.now(), record.last_flat(coin, before=asked_at)
    since = record.oldest_reading(asked_at, assumptions.POSITION_HORIZON)
    others = any(fill.oid not in record.own_orders for fill in record.fills_since(coin, since))
    others = others or record.most("ledger-lost", opened_at, now)
    # A reading that lags by less than this passes for fresh, and hides a resting order's fill.
    others = others or opened_at > asked_at - assumptions.EXIT_WITHIN
    is_late = opened_at >= asked_at - assumptions.ACT_WITHIN - record.sight.lag(opened_at)
    is_hidden = record.sight.lag(opened_at) or record.most("positions-failing", opened_at, now)
    is_on_its_way = opened_at > asked_at - 2 * record.most("latency", opened_at, now)
    return others and is_late and (is_hidden or is_on_its_way)


def _was_share_unknown(record, coin, ask):
    """Whether the owner has a part, and no reading can have shown the fill behind the agent's."""
    if record.agents_part(coin, ask.at) == record.size_at(coin, ask.at):
        return False
    since = record.oldest_reading(ask.at, assumptions.MARK_AGE)
    is_late = record.sight.lag(since) or record.most("info-failing", since, record.now())
    return is_late and not record.agents_part(coin, since)


def _start_of_run(record, at):
    return max(start for start, _, run in record.conditions["run"].spans() if run and start <= at)


def has_read_markets(record, at):
    """Whether a guardian could read them, in this run or in one whose ledger is still there."""
    start = _start_of_run(record, at)
    is_new = record.most("run", 0, at) == 1 or record.most("ledger-lost", start, start)
    syncing = assumptions.SLOW_SYNCS_WITHIN * record.most("slow-disk", start, at)
    if is_new and at < start + assumptions.EXIT_WITHIN + syncing:
        return False  # The ledger is being made, and the list is still on its way.
    if not record.most("info-failing", start, record.now()):
        return True  # It can read them now.
    losses = [end for _, end, lost in record.conditions["ledger-lost"].spans() if lost]
    return _has_read_since(record, min(start, max(losses, default=0)), at)


def _has_read_dex(record, at):
    """Only the venue can say which market an asset id means, on a dex that is new to the home."""
    mandates = (limits for each in record.mandates.values() for _, _, limits in each.spans())
    added_at = min(each["signed_at"] for each in mandates if ":" in "".join(each["markets"]))
    return _has_read_since(record, added_at, at)


def _has_read_since(record, since, until):
    """Whether reads worked for a while during one run, or have worked all along."""
    if not record.most("info-failing", since, record.now()):
        return True
    for run_start, run_end, run in record.conditions["run"].spans():
        for start, end, is_failing in record.conditions["info-failing"].spans() if run else ():
            seconds = min(end, run_end, until) - max(start, run_start, since)
            seconds -= assumptions.VENUE_MINUTE * (start > run_start)
            if not is_failing and seconds >= assumptions.FIRST_READS_WITHIN:
                return True
    return False


def _may_fire_at_once(record, coin, name, asked_at):
    if name[0] != "stop":
        return False
    since = record.oldest_reading(asked_at, assumptions.MARK_AGE)
    marks = record.marks[coin].during(since, record.now())
    return min(marks) <= name[3] <= max(marks)
