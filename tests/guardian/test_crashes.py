"""`kill -9` at random moments, while callers repeat each request until it has an answer."""

import http.client
import itertools
import random
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import pytest

from journal.entries import AnswerEntry, RequestEntry
from journal.reading import ledger_path, stored_rows, verify_chain
from mandate.actions import orders_of
from mandate.terms import DAY_MS
from tests.support.guardians import guardian_process
from tests.support.trading import cancel, eventually, order, outcome, place

CALLERS, KILLS_A_DAY = 8, 5
ORDERS, NOTIONAL, POSITION = 100, 4500, 4400


@pytest.mark.parametrize("kills", [4, pytest.param(200, marks=pytest.mark.soak)])
def test_no_order_is_unrecorded_doubled_or_over_a_limit(account, kills):
    limits = {"max_daily_notional_usd": str(NOTIONAL), "max_position_usd": str(POSITION)}
    bot, chance = account(max_daily_orders=ORDERS, **limits).start(), random.Random(kills)
    bot.stop()
    prices, unanswered, told, placed = itertools.count(99_000, -1), {}, {}, {}

    def keep_asking(caller):
        with suppress(OSError, http.client.HTTPException):
            while True:
                if caller not in unanswered:  # Its price tells a request from every other.
                    price, size = str(next(prices)), chance.choice(["0.0002", "0.0007"])
                    unanswered[caller] = price, bot.request(place(order(price, size)))
                price, request = unanswered[caller]
                if (word := outcome(bot.post(request))) != "outcome-unknown":
                    told[Decimal(price)] = word
                    del unanswered[caller]

    for kill in range(1, kills + 1):
        with (
            guardian_process(bot.home, stderr=subprocess.DEVNULL) as process,
            ThreadPoolExecutor(CALLERS) as pool,
        ):
            bot.url = process.url
            busy_at = len(told) + CALLERS
            callers = pool.map(keep_asking, range(CALLERS))
            try:
                if kill % 4:  # The other kills come while it is still reading the account.
                    eventually(lambda busy_at=busy_at: len(told) > busy_at)
                time.sleep(chance.uniform(0.02, 0.25))
            finally:
                process.kill()
            list(callers)
        placed |= bot.placed()
        resting = bot.at_venue()
        assert sum(map(usd, resting)) <= POSITION
        # Lets what was never sent expire, so that its caller gets an answer.
        bot.advance(DAY_MS if kill % KILLS_A_DAY == 0 else 73_000)
        for each in resting[:: 1 if kill % KILLS_A_DAY == 0 else 8]:
            bot.directly(cancel(each["oid"]))

    verify_chain(stored_rows(ledger_path(bot.home)))
    approved = [entry.approved.action for entry in bot.entries(RequestEntry) if entry.approved]
    recorded = {(each.cloid, each.price) for action in approved for each in orders_of(action)}
    at_venue = [(each["cloid"], Decimal(each["limitPx"])) for each in placed.values()]
    assert set() < set(at_venue) <= recorded
    assert len(placed) > kills
    times_placed = Counter(price for _, price in at_venue)
    assert max(times_placed.values()) == 1
    # An order that was cancelled before its outcome was learned is told as an error.
    for price, word in told.items():
        assert (word in ("resting", "error")) == (price in times_placed)
    for day in {each["timestamp"] // DAY_MS for each in placed.values()}:
        of_day = [usd(each) for each in placed.values() if each["timestamp"] // DAY_MS == day]
        assert len(of_day) <= ORDERS and sum(of_day) <= NOTIONAL
    settled = sum(entry.outcome == "settled" for entry in bot.entries(AnswerEntry))
    print(f"{kills} kills, {len(placed)} placed, {settled} settled:", Counter(told.values()))


def usd(at_venue):
    return Decimal(at_venue["limitPx"]) * Decimal(at_venue["origSz"])


def test_a_kill_right_after_an_opening_leaves_the_loss_limit_in_force(account, venue):
    bot = account(format=2, max_loss_usd="10", closes_at_max_loss=True)
    with guardian_process(bot.home, stderr=subprocess.DEVNULL) as process:
        bot.url = process.url
        assert bot.tries(place(order("100500", "0.0009", tif="Ioc"))) == "filled"
        process.kill()
    for mark in range(99_900, 69_900, -100):
        venue.control(marks={"BTC": str(mark)})
    assert bot.at_venue("clearinghouseState")["assetPositions"] == []
    lost = sum(Decimal(f["fee"]) - Decimal(f["closedPnl"]) for f in bot.at_venue("userFills"))
    assert 9 < lost <= Decimal("10.2")
