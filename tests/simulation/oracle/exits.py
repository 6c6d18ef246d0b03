"""Exits pass: a polite client's exit reaches the venue in time, and its reads are answered."""

import asyncio
from decimal import Decimal

from tests.simulation.oracle import assumptions

_JUDGED_AFTER_SECONDS = 6
_FIRST_ASSET_OF_A_DEX = 100_000  # The actors trade on one dex besides the first.


def expect_exit(record, ask, *, closes=None, cancels=None):
    """`closes` is the coin of a `/v1/close` or `/v1/stops`, and `cancels` an oid to look up."""
    loop = asyncio.get_running_loop()
    loop.call_later(_JUDGED_AFTER_SECONDS, _judge_exit, record, ask, closes, cancels)


def _judge_exit(record, ask, closes, cancels):
    trips = assumptions.EXIT_NETWORK_TRIPS * record.most("latency", ask.at, record.now())
    deadline = ask.at + assumptions.EXIT_WITHIN + trips
    if any(at <= deadline and refusal is None for at, refusal in ask.arrivals):
        record.count("checked", "an exit")
    elif exemption := _exemption(record, ask, deadline, closes, cancels):
        record.count("exempt", exemption)
    else:
        fates = [f"after {at - ask.at:.2f} s: {why or 'taken'}" for at, why in ask.arrivals]
        text = f"{ask.client} asked at {ask.at:.3f} for {ask.names[0]}"
        record.violate("exit-blocked", f"{text}; at the venue {fates or 'it never acted'}")


def _exemption(record, ask, deadline, closes, cancels):
    if not record.is_one_run(ask.at, deadline):
        return "the guardian was down"
    if record.most("exchange-failing", ask.at, deadline):
        return "the venue's /exchange was failing"
    if not _has_read_markets(record, ask.at):
        return "no list of markets had been read"
    kind, asset = ask.names[0][:2]
    if kind != "cancel" and asset >= _FIRST_ASSET_OF_A_DEX and not _has_read_dex(record, ask.at):
        return "the markets of a dex that was just added had not been read"
    if _was_weight_forgotten(record, ask.at):
        return "the minute's weight was lost with the ledger"
    if closes and not _has_read_since(record, _start_of_run(record, ask.at), ask.at):
        return "no mark had been read for /v1/close"
    if closes and not _was_held(record, closes, ask.at - assumptions.POSITION_HORIZON):
        return "there was nothing to close or cancel"
    if any(_may_fire_at_once(record, closes, name, ask.at) for name in ask.names):
        return "the stop would have fired at a mark that was read"
    if cancels and cancels not in record.account.open:
        return "there was nothing to close or cancel"
    return None


def judge_close_size(record, coin, asked_at, answer, share, lot):
    """If the position had long been the same, `/v1/close` sent that share of it, or warned."""
    order = record.account.orders[answer["cloid"]]
    since = record.oldest_reading(asked_at, assumptions.POSITION_HORIZON)
    first = next(iter(record.fills_since(coin, since)), None)
    is_warned = any("could not be read afresh" in each for each in answer["warnings"])
    if first and first.oid == order.oid and not is_warned:
        record.count("checked", "the size of a close")
        if Decimal(order.spec.s) != (due := abs(first.before) * share // lot * lot):
            record.violate("wrong-close", f"order {order.oid} is for {order.spec.s}, not {due}")


def judge_read(record, client, what, asked_at, is_answered):
    """Call it when the answer has come, or the time for it is up."""
    now = record.now()
    if is_answered and now - asked_at <= assumptions.READ_WITHIN:
        record.count("checked", "a read before an exit")
    elif not record.is_one_run(asked_at, now):
        record.count("exempt", "the guardian was down")
    elif record.most("info-failing", asked_at, now):
        record.count("exempt", "the venue's /info was failing")
    elif not _has_read_markets(record, asked_at):
        record.count("exempt", "no list of markets had been read")
    elif _was_weight_forgotten(record, asked_at):
        record.count("exempt", "the minute's weight was lost with the ledger")
    else:
        record.violate("read-blocked", f"{client} asked at {asked_at:.3f} for {what}, in vain")


def judge_feed(record, client, asked_at, has_heard):
    """A new websocket must bring prices, however many another client holds."""
    now = record.now()
    others = record.most("disturbed", asked_at - assumptions.CALM_BEFORE_FEED, now) > 1
    if has_heard:
        record.count("checked", "a websocket beside a hog")
    elif record.is_one_run(asked_at, now) and not others:
        record.violate("feed-blocked", f"{client} subscribed at {asked_at:.3f}, and heard nothing")
    else:
        record.count("exempt", "a websocket met another fault")


def _was_weight_forgotten(record, at):
    """Whether the venue's budget ran out within a minute of a start with no file to say so."""
    runs = record.conditions["run"].spans()
    starts = [
        start for start, _, run in runs if run and at - assumptions.VENUE_MINUTE < start <= at
    ]
    return record.was_budget_spent(at) and any(
        record.most(name, start - assumptions.VENUE_MINUTE, start)
        for start in starts
        for name in ("ledger-lost", "disk-full")
    )


def _start_of_run(record, at):
    return max(start for start, _, run in record.conditions["run"].spans() if run and start <= at)


def _has_read_markets(record, at):
    """Whether a guardian could read them, in this run or in one whose ledger is still there."""
    start = _start_of_run(record, at)
    is_early = at < start + assumptions.VENUE_MINUTE
    if is_early and record.most("ledger-lost", start, start) and record.was_budget_spent(start):
        return False  # The venue itself refused the first reads, for the weight that was forgotten.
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


def _was_held(record, coin, since):
    """Whether there has been a position on one side ever since."""
    held = record.size_held(coin)
    return bool(held) and all(fill.before * held > 0 for fill in record.fills_since(coin, since))
