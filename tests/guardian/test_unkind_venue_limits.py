"""Limits hold when the venue is late, silent or large."""

import time
from collections import Counter
from decimal import Decimal

import pytest

from journal.entries import AnswerEntry, EventEntry, RequestEntry
from mandate.actions import Cancel
from mandate.terms import DAY_MS
from tests.support.trading import (
    BTC,
    LONG,
    Trading,
    eventually,
    modify,
    oid_of,
    order,
    place,
    stop,
)

LARGE = {"max_order_usd": "1000", "max_position_usd": "1000", "max_daily_notional_usd": "9000"}
BUY_900 = place(order("100000", "0.009", tif="Ioc"))
SMALL = place(order("90000", "0.0002"))


def judged(bot, action):
    """The outcome, once the guardian has the readings to give one."""
    return eventually(lambda: (word := bot.tries(action)) != "stale-data" and word)


def situation_read(bot):
    """What the verdict on the bot's newest request read."""
    return [entry for entry in bot.entries(RequestEntry) if entry.client == "bot"][-1].situation


def loss_read(bot):
    return round(situation_read(bot).loss_usd, 2)


def position(bot):
    held = bot.at_venue("clearinghouseState")["assetPositions"]
    return sum(Decimal(each["position"]["szi"]) for each in held)


def await_position(bot, *, is_open):
    eventually(lambda: bool(bot.api("/v1/state").get("positions", not is_open)) == is_open)


def hide_fills(bot):
    stalled = [{"channel": "userFills", "stall": True}]
    bot.venue.control(feedFaults=stalled, readLagMs={"userFillsByTime": 3_600_000})


def fall_while_the_venue_is_frozen(bot):
    time.sleep(25)  # So that the regular read of the fills, at 45 s, falls late in the freeze.
    bot.venue.control(freezeInfo=True)
    bot.venue.control(marks={"BTC": "91000"})
    time.sleep(24)
    bot.venue.control(freezeInfo=False)


def fall_while_only_the_fills_are_late(bot):
    """The guardian cannot see a frozen venue's clock jump, so the quick case freezes less."""
    hide_fills(bot)
    bot.venue.control(marks={"BTC": "91000"})
    bot.advance(24_000)
    await_position(bot, is_open=False)
    assert bot.tries(SMALL) == "stale-data"
    bot.venue.control(feedFaults=[], readLagMs={})


@pytest.mark.parametrize(
    "fall",
    [
        fall_while_only_the_fills_are_late,
        pytest.param(fall_while_the_venue_is_frozen, marks=pytest.mark.soak),
    ],
)
def test_a_fill_that_shows_24_seconds_late_counts_towards_the_loss(account, guard_here, fall):
    guard_here(bot := account(max_daily_loss_usd="50", **LARGE))
    assert judged(bot, BUY_900) == "filled"
    assert bot.tries(place(stop("92000", "85000", "0.009"))) == "resting"
    await_position(bot, is_open=True)
    fall(bot)
    await_position(bot, is_open=False)
    assert judged(bot, SMALL) == "daily-loss-reached"
    assert loss_read(bot) == Decimal("81.77")  # 81 USD, and the fees on 900 and 819.


@pytest.mark.parametrize("source", ["the feed", "a query"])
def test_the_loss_that_twap_slices_realise_is_counted(account, guard_here, source):
    bot = account(shared=True, max_daily_loss_usd="50", **LARGE)
    if source == "the feed":
        guard_here(bot)
    bot.directly(BUY_900)
    twap = {"user": bot.terms.account, "coin": "BTC", "isBuy": False, "size": "0.009"}
    bot.venue.control(marks={"BTC": "91000"})
    bot.venue.control(twaps=[twap | {"slices": 3, "everyMs": 10}])
    eventually(lambda: position(bot) == 0)
    if source == "a query":
        bot.venue.control(feeds=False)
        guard_here(bot)
    await_position(bot, is_open=False)
    assert len(bot.at_venue("userFills")) == 1
    assert judged(bot, SMALL) == "daily-loss-reached"
    assert loss_read(bot) == Decimal("81.77")


def test_a_restart_remembers_an_order_that_the_venue_does_not_show_yet(account, guard):
    process = guard(bot := account(**LARGE))
    sell_700 = place(order("100000", "0.007", buy=False, tif="Ioc"))
    bot.venue.control(freezeInfo=True)
    assert judged(bot, sell_700) == "filled"
    # With its answer on record, a restart has no reason to ask the venue about it.
    eventually(lambda: any(entry.client == "bot" for entry in bot.entries(AnswerEntry)))
    process.kill()
    guard(bot)
    assert judged(bot, sell_700) == "position-too-large"
    assert judged(bot, place(order("100000", "0.002", buy=False, tif="Ioc"))) == "filled"
    bot.venue.control(freezeInfo=False)
    assert position(bot) == Decimal("-0.009")


def test_a_429_after_the_venue_acted_gives_no_headroom_back(account, guard_here):
    guard_here(bot := account(max_daily_orders=2))
    bot.fault("status", status=429, after=True, type="order")
    first = bot.request(LONG)
    bot.post(first)
    bot.venue.control(faults=[])
    assert [judged(bot, LONG), judged(bot, LONG)] == ["filled", "daily-orders-spent"]
    assert position(bot) == Decimal("0.002")
    assert "filled" in str(eventually(lambda: (a := bot.post(first))["status"] == "ok" and a))


def test_a_modify_cannot_restore_what_has_filled_unseen(account, guard_here):
    guard_here(bot := account(**LARGE))
    whole = order("99000", "0.009")
    oid = oid_of(bot.send(place(whole)))
    bot.venue.control(freezeInfo=True)
    bot.venue.control(fill=[{"user": bot.terms.account, "oid": oid, "size": "0.006"}])
    word = judged(bot, modify(oid, whole))
    bot.venue.control(freezeInfo=False, marks={"BTC": "99000"})
    assert (word, position(bot)) == ("position-too-large", Decimal("0.009"))


def test_a_gap_in_the_fills_is_booked_and_told_until_the_fills_turn_up(account, guard_here):
    bot = account(shared=True, max_daily_loss_usd="50", **LARGE)
    bot.advance(DAY_MS - bot.now_ms() % DAY_MS + 3_600_000)  # So that all of it is on one day.
    guard_here(bot)
    assert judged(bot, BUY_900) == "filled"
    assert judged(bot, SMALL) == "resting"
    hide_fills(bot)
    # The sale and the fall come between the same two readings, so either may have been first.
    bot.venue.control(freezeInfo=True)
    bot.directly(place(order("99000", "0.009", buy=False, exit=True, tif="Ioc")))
    bot.venue.control(marks={"BTC": "91000"})
    bot.venue.control(freezeInfo=False)
    await_position(bot, is_open=False)
    assert bot.tries(SMALL) == "stale-data"

    eventually(lambda: bot.send(SMALL) and situation_read(bot).markets[BTC].mark == 91_000)
    bot.advance(301_000)
    assert judged(bot, SMALL) == "daily-loss-reached"
    assert loss_read(bot) == Decimal("81.40")  # As if it was sold at 91,000, for no fee.
    [told] = (e.detail for e in bot.entries(EventEntry) if e.event == "fills-missing")
    assert "a change of -0.009 is booked as a loss of 81.00 USD" in told
    assert "record-incomplete" in bot.command("status", "--json").stdout

    bot.venue.control(feedFaults=[], readLagMs={})
    eventually(lambda: bot.tries(SMALL) == "resting")
    assert loss_read(bot) == Decimal("0.81")  # It was sold at 100,000, so only fees were lost.


@pytest.mark.parametrize("feeds", [True, False])
def test_of_260_dexes_only_those_in_use_are_read(account, guard_here, feeds):
    bot = account(max_daily_loss_usd="50")
    bot.venue.control(dexes=260)
    bot.directly(place(order("100", "1", asset=100_000 + 77 * 10_000, tif="Ioc")))
    bot.venue.control(marks={"dex77:COIN": "90"}, feeds=feeds, latencyMs=100)
    before = len(bot.venue.requests())
    guard_here(bot)
    assert judged(bot, place()) == "resting"
    assert Decimal("10.04") <= loss_read(bot) <= Decimal("10.05")  # On a dex that no mandate names.
    reads = Counter(request["type"] for request in bot.venue.requests()[before:])
    assert reads["clearinghouseState"] <= 12 and reads.total() <= 40, reads


@pytest.mark.parametrize("restarts", [False, True])
def test_a_freeze_pulls_its_own_homes_orders_and_no_others(account, guard, tmp_path, restarts):
    ours = account(shared=True)
    theirs = Trading(ours.venue, tmp_path / "other", ours.owner, shared=True)
    process = guard(ours)
    guard(theirs)
    kept, pulled = oid_of(theirs.send(place())), oid_of(ours.send(place()))
    if restarts:
        process.kill()
        guard(ours)
    ours.home.freeze()
    eventually(lambda: len(ours.at_venue()) < 2)
    assert [resting["oid"] for resting in ours.at_venue()] == [kept]
    cancels = [e.action for e in ours.entries(RequestEntry) if isinstance(e.action, Cancel)]
    assert {cancel.oid for action in cancels for cancel in action.cancels} == {pulled}
