"""An opening ends with its permission. `bot.stop()` leaves the openings, as a crash would."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from agentkey.clients import CLIENTS, add_client
from agentkey.policy import edit_policy
from guardian.keeper import TICK_SECONDS
from journal.entries import RequestEntry
from tests.support.guardians import guardian_process
from tests.support.trading import ETH, LONG, eventually, order, place, stop

WIDE = {"max_order_usd": "1000", "max_position_usd": "2000", "max_daily_notional_usd": "5000"}
ETH_BID = place(order("3800", "0.25", asset=ETH))  # 950 USD.


def prices(bot):
    return sorted(int(Decimal(each["limitPx"])) for each in bot.at_venue())


def reasons(bot):
    asked = (
        json.loads(bytes(e.request)) for e in bot.entries(RequestEntry) if e.client == "guardian"
    )
    return {each["reason"] for each in asked} - {"set-leverage"}


@pytest.mark.parametrize("is_running", [True, False])
def test_a_bid_ends_with_an_amendment_that_drops_its_market(account, is_running):
    bot = account(**WIDE).start()
    assert [bot.tries(ETH_BID), bot.tries(place())] == ["resting"] * 2
    if not is_running:
        bot.stop()
    bot.owner.amend(bot.home, markets="BTC", **WIDE)
    if not is_running:
        bot.start()
    eventually(lambda: prices(bot) == [99000])
    assert "market-not-allowed" in reasons(bot)


def test_a_removed_client_loses_its_openings_and_keeps_its_exits(account):
    bot = account(**WIDE).start()
    llm = add_client(bot.home, "llm")
    for action in (ETH_BID, LONG, place(stop("80000", "76000"))):
        assert bot.tries(action, secret=llm) in ("filled", "resting")
    assert bot.tries(place()) == "resting"
    run = bot.command("client", "remove", "llm")
    assert run.returncode == 0 and "None of its openings rests" in run.stdout
    assert prices(bot) == [76000, 99000]


def test_the_newest_go_after_a_narrowing_and_no_move_of_the_price_takes_more(account):
    bot = account(**WIDE).start()
    assert bot.tries(LONG) == "filled"
    for price in ("90000", "92000", "91000"):
        assert bot.tries(place(order(price))) == "resting"
    bot.stop()
    edit_policy(bot.home, None, {"max_position_usd": Decimal(290)})
    bot.start()
    eventually(lambda: prices(bot) == [90000, 92000])
    time.sleep(1.2 * TICK_SECONDS)
    bot.venue.control(marks={"BTC": "150000"})  # The side is now worth 332 USD.
    edit_policy(bot.home, None, {"max_position_usd": Decimal(300)})
    clients = bot.home.read(CLIENTS)
    bot.home.write(CLIENTS, b"{")  # Damage removes no client.
    time.sleep(1.2 * TICK_SECONDS)
    bot.home.write(CLIENTS, clients)
    assert bot.start().tries(place(order(size="0.0002"))) == "position-too-large"
    time.sleep(1.2 * TICK_SECONDS)
    assert prices(bot) == [90000, 92000]
    edit_policy(bot.home, None, {"max_position_usd": Decimal(299)})
    eventually(lambda: prices(bot) == [90000])


def test_an_opening_that_cannot_be_checked_against_a_narrower_limit_goes(bot, monkeypatch):
    monkeypatch.setattr("account.openings._READING_SECONDS", 1)
    assert bot.tries(place()) == "resting"
    bot.stop()
    edit_policy(bot.home, None, {"max_position_usd": Decimal(400)})
    bot.fault("status", "/info", type="frontendOpenOrders", status=502)
    bot.start()
    eventually(lambda: prices(bot) == [])


def test_a_new_wall_keeps_the_openings_that_carry_such_a_stop(bot):
    for price, trigger in (("99000", "97000"), ("98000", "90000")):
        group = place(order(price), stop(trigger, "88000"), grouping="normalTpsl")
        assert bot.tries(group) == "resting"
    assert bot.tries(place(order("96000"))) == "resting"
    edit_policy(bot.home, "bot", {"stop-within": "5%"})
    eventually(lambda: [price for price in prices(bot) if price > 88000] == [99000])


def test_a_clean_stop_cancels_the_openings_even_one_in_flight(account):
    bot = account(**WIDE)
    with (
        guardian_process(bot.home, stderr=subprocess.PIPE) as guardian,
        ThreadPoolExecutor() as pool,
    ):
        bot.url = guardian.url
        for action in (LONG, place(stop("80000", "76000")), ETH_BID):
            assert bot.tries(action) in ("filled", "resting")
        bot.fault("delay", ms=2000, count=1)
        late = pool.submit(bot.tries, place())
        eventually(lambda: "99000" in str(bot.entries(RequestEntry)[-1].action))
        guardian.terminate()
        eventually(lambda: prices(bot) == [76000])
        assert "the guardian is stopping" in bot.send(place())["response"]
        assert bot.tries(place(stop("81000", "77000"))) == "resting"
        assert (late.result(), guardian.wait(30)) == ("resting", 0)
        said = guardian.stderr.read()
    assert prices(bot) == [76000, 77000]
    assert "long 0.001 BTC\n  an exit: sell 0.001 BTC if the mark reaches 80000" in said
    assert "NOT cancelled" not in said


def test_a_stop_names_the_openings_that_it_could_not_cancel(account):
    bot = account(**WIDE)
    with guardian_process(bot.home, stderr=subprocess.PIPE) as guardian:
        bot.url = guardian.url
        assert bot.tries(ETH_BID) == "resting"
        bot.fault("status", status=502)
        guardian.terminate()
        said = guardian.communicate(timeout=30)[1]
    assert "an opening that was NOT cancelled, and can fill: buy 0.25 ETH at 3800" in said
