"""The reads that come before an exit are answered, whatever else is asked."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.guardians import call
from tests.support.trading import ETH, LONG, cancel, eventually, oid_of, order, place, stop


def ask(bot, kind, **arguments):
    return call(bot.url, "POST", "/info", {"type": kind, "user": bot.terms.account, **arguments})


@pytest.fixture
def bot(account, guard):
    """Its guardian is a process. It holds BTC, and its order `bot.oid` rests in ETH."""
    bot = account()
    bot.venue.control(budget=1200)
    guard(bot, "--budget", "1200", "--no-local-answers")
    assert bot.tries(LONG) == "filled"
    bot.oid = oid_of(bot.send(place(order("3900", "0.01", asset=ETH))))
    assert bot.api("/v1/state")["positions"]
    return bot


def spend_the_share(bot):
    for kind in ("meta", "l2Book"):
        while ask(bot, kind, coin="SOL")[0] == 200:
            pass


def test_they_are_answered_past_the_clients_share_and_no_others_are(bot):
    spend_the_share(bot)
    assert ask(bot, "l2Book", coin="BTC")[1]["coin"] == "BTC"
    assert ask(bot, "l2Book", coin="ETH")[1]["coin"] == "ETH"
    assert ask(bot, "orderStatus", oid=bot.oid)[1]["order"]["status"] == "open"
    assert ask(bot, "clearinghouseState")[1]["assetPositions"]
    others = [
        ask(bot, "l2Book", coin="BTC", nSigFigs=2),
        ask(bot, "l2Book", coin=["BTC"]),
        ask(bot, "orderStatus", oid=10**9),
        ask(bot, "orderStatus", oid={}),
        ask(bot, "clearinghouseState", user="0x" + "11" * 20),
        ask(bot, "allMids", dex=[]),
    ]
    assert {status for status, _ in others} == {429}


def test_after_a_restart_a_bot_can_ask_about_the_oldest_of_its_last_200_orders(account, guard):
    bot = account(max_daily_orders=1000)
    first_run = guard(bot)
    assert bot.tries(LONG) == "filled"
    oid = oid_of(bot.send(place()))
    assert bot.tries(cancel(oid)) == "success"
    for count in (40, 40, 40, 40, 39):
        bot.send(place(*[stop("90000", "85000")] * count))
    assert len(bot.at_venue()) == 199
    first_run.terminate()
    first_run.wait()
    guard(bot, "--budget", "1200", "--no-local-answers")
    spend_the_share(bot)
    assert ask(bot, "orderStatus", oid=oid)[0] == 200


def test_a_flood_of_one_of_them_leaves_the_others_their_turn(bot):
    spend_the_share(bot)
    done, statuses = threading.Event(), []

    def flood():
        while not done.is_set():
            statuses.append(ask(bot, "allMids")[0])

    with ThreadPoolExecutor(150) as pool:
        floods = [pool.submit(flood) for _ in range(150)]
        try:
            eventually(lambda: len(statuses) > 300)
            before = len(bot.venue.requests())
            assert ask(bot, "orderStatus", oid=bot.oid)[0] == 200
        finally:
            done.set()
    assert ([each.result() for each in floods], set(statuses)) == ([None] * 150, {200})
    assert sum(each["type"] == "allMids" for each in bot.venue.requests()[before:]) <= 6


def test_stalled_heavy_queries_do_not_hold_them_up(bot):
    bot.fault("delay", "/info", type="userFills", ms=2000, count=1)
    with ThreadPoolExecutor(70) as pool:
        stalled = [pool.submit(ask, bot, "userFills") for _ in range(70)]
        eventually(lambda: sum(each.done() for each in stalled) == 6)  # 64 are waiting.
        assert ask(bot, "l2Book", coin="BTC")[0] == 200
        assert sum(each.done() for each in stalled) == 6
