"""A trade in a counted market that the guardian did not send freezes the home. No other does."""

import time

import pytest

from agentkey.sharing import SHARED_MARKETS, stop_sharing
from guardian.control import ask_guardian
from journal.entries import EventEntry
from journal.file import LEDGER
from owner.outside_trades import unfreeze_home
from tests.support.trading import (
    CLOSE,
    ETH,
    LONG,
    SOL,
    eventually,
    modify,
    oid_of,
    order,
    place,
    stop,
)

CLOID = "0x" + "ab" * 16
OWNERS_ETH = place(order("4100", "0.01", asset=ETH, tif="Ioc"))


def outside_trades(bot):
    ask_guardian(bot.home, {"command": "status"})  # It saves its journal before it answers.
    return [entry.detail for entry in bot.entries(EventEntry) if entry.event == "outside-trade"]


def assert_never_frozen(bot):
    """An opening passes only once every fill has been attributed."""
    time.sleep(1.2)  # Resting orders are looked at twice a second.
    assert bot.tries(place(order("3900", "0.01", asset=ETH))) == "resting"
    assert (bot.home.is_frozen(), outside_trades(bot)) == (False, [])


def test_a_position_from_between_the_signature_and_the_first_start_freezes_once(account):
    bot = account()
    bot.directly(LONG)
    refusal = bot.start().send(OWNERS_ETH)["response"]
    assert refusal.startswith("frozen: ") and "long 0.001 BTC worth 100.00 USD" in refusal
    assert len(unfreeze_home(bot.home)[0]) == 1
    assert bot.start().tries(OWNERS_ETH) == "filled"


def test_another_bots_older_order_freezes_a_new_home_when_it_fills(account):
    bot = account()
    bot.directly(place(order(c=CLOID)))
    assert_never_frozen(bot.start())
    bot.venue.control(marks={"BTC": "98900"})
    eventually(bot.home.is_frozen)


def test_the_owner_closes_in_the_app_and_the_bot_cannot_open_again(bot):
    assert bot.tries(LONG) == "filled"
    assert bot.tries(place()) == "resting"
    bot.directly(CLOSE)
    eventually(lambda: bot.api("/v1/state")["positions"] == [] or bot.home.is_frozen())
    refusal = bot.send(LONG)["response"]
    assert refusal.startswith("frozen: only exits pass, because the guardian did not send order")
    assert "sold 0.001 BTC for 100.00 USD" in refusal and "`mandate unfreeze`" in refusal
    eventually(lambda: not bot.at_venue())

    bot.start()
    assert bot.tries(LONG) == "frozen"
    trades, stoppages = unfreeze_home(bot.home)
    assert (trades, stoppages) == (outside_trades(bot), {}) and len(trades) == 1
    assert bot.tries(LONG) == "filled"
    assert bot.start().tries(LONG) == "filled"


def test_nothing_opens_while_the_fill_that_moved_a_position_is_missing(account, venue):
    venue.control(feedFaults=[{"channel": "userFills", "loseChance": 1}])
    bot = account().start()
    assert bot.tries(LONG) == "filled"
    bot.fault("status", "/info", type="userFillsByTime", status=502)
    bot.directly(CLOSE)
    eventually(lambda: bot.api("/v1/state")["positions"] == [])
    assert bot.tries(LONG) == "stale-data"
    venue.control(faults=[])
    assert bot.tries(LONG) == "frozen"


def test_a_trade_while_the_guardian_was_stopped_freezes_its_next_start(bot):
    assert bot.tries(LONG) == "filled"
    bot.stop()
    bot.directly(OWNERS_ETH)
    assert bot.start().tries(LONG) == "frozen"
    assert bot.tries(CLOSE) == "filled"
    assert ["bought 0.01 ETH" in trade for trade in outside_trades(bot)] == [True]


def test_deleting_the_freeze_does_not_lift_it(bot):
    bot.directly(OWNERS_ETH)
    eventually(bot.home.is_frozen)
    bot.home.remove("frozen")
    assert bot.tries(LONG) == "frozen"


def test_a_new_opening_order_freezes_and_so_does_its_fill(bot, venue):
    oid = oid_of(bot.directly(place()))
    eventually(bot.home.is_frozen)
    (trade,), _ = unfreeze_home(bot.home)
    assert trade.startswith(f"order {oid} ") and trade.endswith("BTC at 99000 for 99.00 USD)")
    assert bot.start().tries(LONG) == "filled"
    venue.control(marks={"BTC": "98900"})
    eventually(bot.home.is_frozen)
    assert len(outside_trades(bot)) == 2


@pytest.mark.parametrize("is_stopped", [False, True])
@pytest.mark.parametrize(
    "action", [place(order("100000", tif="Ioc", c=CLOID)), place(order(c=CLOID))]
)
def test_an_exact_copy_of_the_guardians_order_is_a_thiefs(bot, action, is_stopped):
    assert bot.tries(action) in ("filled", "resting")
    if is_stopped:
        bot.stop()
    bot.directly(action)
    if is_stopped:
        bot.start()
    eventually(bot.home.is_frozen)
    assert len(outside_trades(bot)) == 1


def test_the_owners_stop_freezes_nothing_until_it_fills(bot, venue):
    assert bot.tries(LONG) == "filled"
    assert bot.tries(place(stop("90000", "85000") | {"c": CLOID})) == "resting"
    bot.directly(place(stop("97000", "92000") | {"c": CLOID}))
    bot.directly(place(order("105000", buy=False, exit=True)))
    assert_never_frozen(bot)
    bot.stop()
    venue.control(marks={"BTC": "96900"})
    assert bot.start().tries(place(order("96000"))) == "frozen"


def test_a_slice_of_a_twap_freezes(bot, venue):
    twap = {"user": bot.terms.account, "coin": "ETH", "isBuy": True, "size": "0.01"}
    venue.control(twaps=[twap])
    eventually(bot.home.is_frozen)


def test_a_liquidation_freezes(account, venue):
    bot = account()
    venue.control(balances={bot.terms.account: "40"}, liquidation=True)
    assert bot.start().tries(LONG) == "filled"
    venue.control(marks={"BTC": "60000"})
    eventually(bot.home.is_frozen)
    assert "sold 0.001 BTC" in outside_trades(bot)[0]


def test_what_came_before_the_first_start_or_is_in_another_market_is_not_outside(account):
    bot = account()
    bot.directly(LONG)
    bot.directly(CLOSE)
    bot.directly(place())
    bot.start().directly(place(order("210", "0.1", asset=SOL, tif="Ioc")))
    assert bot.at_venue("userFills")[0]["coin"] == "SOL"
    assert_never_frozen(bot)
    bot.stop()
    bot.directly(place(order("190", "0.1", asset=SOL, buy=False, tif="Ioc")))
    bot.owner.amend(bot.home, markets="BTC, ETH, SOL")
    assert_never_frozen(bot.start())


@pytest.mark.parametrize("feeds", [True, False])
def test_the_guardians_own_orders_freeze_nothing_when_no_answer_names_them(account, venue, feeds):
    venue.control(feeds=feeds)
    bot = account().start()
    bot.fault("drop-reply", count=1)
    bot.send(place(order("100000", tif="Ioc", c=CLOID)))
    bot.fault("delay", ms=700, after=True, count=1)
    resting = oid_of(bot.send(place(order("98000"))))
    bot.send({"type": "modify", **modify(resting, order("99500"))["modifies"][0]})
    assert bot.tries(place(stop("99000", "95000", "0"), grouping="positionTpsl")).startswith("wait")
    bot.stop()
    venue.control(marks={"BTC": "98900"})
    assert "Close Long" in {fill["dir"] for fill in bot.at_venue("userFills")}
    assert_never_frozen(bot.start())


def test_a_crash_before_the_answer_freezes_nothing(account, guard, venue):
    process = guard(bot := account())
    assert bot.tries(LONG) == "filled"
    bot.fault("drop-reply", count=1)
    bot.send(place(stop("99000", "95000")))
    process.kill()
    process.wait()
    # An exit whose entry the crash lost looks like this.
    bot.directly(place(order("95000", "0.0005", buy=False, exit=True, tif="Ioc", c=CLOID)))
    venue.control(marks={"BTC": "98900"})
    assert_never_frozen(bot.start())


def test_after_a_clean_stop_no_exit_can_have_lost_its_entry(bot):
    assert bot.tries(LONG) == "filled"
    bot.stop()
    bot.directly(place(order("95000", buy=False, exit=True, tif="Ioc", c=CLOID)))
    assert bot.start().tries(LONG) == "frozen"


def test_a_stop_from_before_a_lost_ledger_is_the_guardians(bot, venue):
    assert bot.tries(LONG) == "filled"
    assert bot.tries(place(stop("99000", "95000") | {"c": CLOID})) == "resting"
    bot.stop()
    (bot.home.path / LEDGER).unlink()
    bot.start(new_ledger=True)
    time.sleep(1.2)
    bot.stop()
    bot.advance(300_000)
    venue.control(marks={"BTC": "98900"})
    bot.directly(OWNERS_ETH)
    eventually(bot.start().home.is_frozen)
    time.sleep(1.2)
    assert ["ETH" in trade for trade in outside_trades(bot)] == [True]


@pytest.mark.parametrize("end", [stop_sharing, lambda home: home.write(SHARED_MARKETS, b"{")])
def test_shared_markets_freeze_nothing_until_the_sharing_ends(account, end):
    bot = account(shared=True).start()
    bot.directly(place(order("100000", "0.005", tif="Ioc")))
    assert_never_frozen(bot)
    assert bot.tries(LONG) == "position-too-large"
    end(bot.home)
    assert_never_frozen(bot)
    assert_never_frozen(bot)  # By now the watch has taken up the change too.
    bot.directly(CLOSE)
    eventually(bot.home.is_frozen)
