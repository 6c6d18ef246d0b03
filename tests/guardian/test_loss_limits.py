"""Format 2 at work: profit, the loss limits, the close-out and the two totals."""

import sqlite3
import time
from contextlib import closing
from decimal import Decimal

import pytest

from agentkey.policy import edit_policy
from journal.entries import EventEntry
from mandate.terms import DAY_MS
from tests.support.backstops import disarmed, is_backstop
from tests.support.trading import (
    CLOSE,
    ETH,
    SOL,
    cancel,
    eventually,
    oid_of,
    order,
    place,
    stop,
)

LIMITS = {
    "format": 2,
    "max_order_usd": "1000",
    "max_position_usd": "5000",
    "max_daily_orders": 100,
    "max_daily_notional_usd": "50000",
}
CLOSING = LIMITS | {"max_loss_usd": "60", "closes_at_max_loss": True}
BTC_900 = place(order("100000", "0.009", tif="Ioc"))  # Its fee is 0.405 USD.
SMALL = place(order("80000", "0.0002"))


@pytest.fixture(autouse=True)
def only_the_close_out_acts():
    with disarmed():
        yield


def clients_orders(bot):
    return [each for each in bot.at_venue() if not is_backstop(each.get("cloid"))]


def held(bot):
    positions = bot.at_venue("clearinghouseState")["assetPositions"]
    return {each["position"]["coin"]: Decimal(each["position"]["szi"]) for each in positions}


def events(bot):
    return [entry.event for entry in bot.entries(EventEntry)]


def profit_becomes(bot, usd):
    eventually(lambda: bot.api("/v1/state").get("profit_usd") == usd)


def test_a_position_is_left_at_a_4_percent_fall_and_closed_at_8_whatever_sol_makes(account):
    bot = account(shared=True, **CLOSING)
    bot.directly(place(order("200", "10", asset=SOL, tif="Ioc")))
    bot.start()
    tried = [bot.tries(each) for each in (BTC_900, SMALL, place(stop("70000", "66000", "0.009")))]
    assert tried == ["filled", "resting", "resting"]
    bot.venue.control(marks={"BTC": "96000", "SOL": "300"})
    profit_becomes(bot, "-36.405")
    assert held(bot) == {"BTC": Decimal("0.009"), "SOL": 10}
    assert bot.api("/v1/state")["headroom"]["term_loss_usd"] == "23.595"
    assert bot.command("status", "--check").returncode == 0

    bot.venue.control(marks={"BTC": "92000"})
    eventually(lambda: "close-out-done" in events(bot))
    assert (held(bot), bot.at_venue()) == ({"SOL": 10}, [])
    steps = ["count-began", "loss-limit-reached", "close-out-began", "close-out-done"]
    assert [event for event in events(bot) if event in steps] == steps
    status = bot.command("status", "--check")
    assert status.returncode == 1 and "Nothing opens until you sign" in status.stdout

    bot.venue.control(marks={"BTC": "120000"})
    bot.directly(place(order("4000", "0.1", asset=ETH, tif="Ioc")))  # The owner's own, afterwards.
    bot.venue.control(marks={"ETH": "6000"})
    assert [bot.tries(SMALL), bot.start().tries(SMALL)] == ["loss-limit-reached"] * 2
    profit_becomes(bot, "127.0424")
    assert held(bot) == {"SOL": 10, "ETH": Decimal("0.1")}
    assert events(bot).count("close-out-began") == 1
    assert bot.command("audit", "--offline").returncode == 0


def test_a_close_out_goes_on_through_rejections_partial_fills_and_a_restart(account):
    bot = account(**CLOSING).start()
    assert [bot.tries(BTC_900), bot.tries(place(stop("70000", "66000", "0.009")))] == [
        "filled",
        "resting",
    ]
    bot.fault("status", status=503)
    bot.venue.control(marks={"BTC": "92000"})
    eventually(lambda: "close-out-began" in events(bot))
    bot.venue.control(marks={"BTC": "100000"}, depth={"BTC": "0.004"})
    bot.stop()
    assert len(clients_orders(bot)) == 1  # The stop stays while the position does.
    bot.venue.control(faults=[])
    bot.start()
    eventually(lambda: "close-out-done" in events(bot))
    assert held(bot) == {}
    assert [fill["sz"] for fill in bot.at_venue("userFills")][:3] == ["0.001", "0.004", "0.004"]


def test_a_close_out_keeps_the_stop_after_a_start_that_cannot_read_the_positions(account):
    bot = account(**CLOSING).start()
    assert bot.tries(BTC_900) == "filled"
    assert bot.tries(place(stop("70000", "66000", "0.009"))) == "resting"
    bot.fault("status", status=503)
    bot.venue.control(marks={"BTC": "92000"})
    eventually(lambda: "close-out-began" in events(bot))
    bot.stop()
    blind = {"path": "/info", "kind": "nonsense", "type": "clearinghouseState", "count": 1000}
    # The ledger holds the position, so it sends closes. Those fail, and a cancel would not.
    no_close = {"path": "/exchange", "kind": "status", "status": 503, "type": "order", "count": 99}
    bot.venue.control(feeds=False, faults=[blind, no_close])
    bot.start()
    time.sleep(2)  # The close-out goes on a second after a start.
    assert [each["reduceOnly"] for each in clients_orders(bot)] == [True]
    bot.venue.control(feeds=True, faults=[])
    eventually(lambda: "close-out-done" in events(bot))
    assert (held(bot), bot.at_venue()) == ({}, [])


@pytest.mark.parametrize("by_policy", [False, True])
def test_stop_opening_closes_nothing_and_a_higher_limit_lifts_it(account, by_policy):
    signed = LIMITS | ({"format": 1} if by_policy else {"max_loss_usd": "60"})
    bot = account(**signed)
    if by_policy:
        edit_policy(bot.home, None, {"max_loss_usd": Decimal(60)})
    assert [bot.start().tries(BTC_900), bot.tries(SMALL)] == ["filled", "resting"]
    bot.venue.control(marks={"BTC": "92000"})
    eventually(lambda: bot.at_venue() == [])
    bot.venue.control(marks={"BTC": "100000"})
    profit_becomes(bot, "-0.405")
    assert (bot.start().tries(SMALL), list(held(bot))) == ("loss-limit-reached", ["BTC"])
    if by_policy:
        edit_policy(bot.home, None, {"max_loss_usd": Decimal(73)})
    else:
        bot.owner.amend(bot.home, **signed | {"max_loss_usd": "73"})
    assert bot.tries(SMALL) == "resting"
    assert bot.api("/v1/state")["headroom"]["term_loss_usd"] == "0.595"


def test_profit_begins_at_the_baseline_and_counts_funding_but_no_deposit(account):
    bot = account(**CLOSING)
    bot.directly(BTC_900)
    bot.venue.control(marks={"BTC": "80000"}, funding={"BTC": "0.001"})  # Lost before it began.
    profit_becomes(bot.start(), "0")
    bot.venue.control(balances={bot.terms.account: "5000"})
    bot.advance(3_600_000)
    profit_becomes(bot, "-0.72")
    bot.stop()
    bot.directly(place(order("80000", "0.009", buy=False, tif="Ioc")))  # While it is down.
    profit_becomes(bot.start(), "-1.044")


def test_the_days_loss_outlives_a_rebound_and_ends_at_midnight(account):
    bot = account(**LIMITS, max_daily_loss_usd="50").start()
    assert bot.tries(BTC_900) == "filled"
    bot.venue.control(marks={"BTC": "94000"})
    profit_becomes(bot, "-54.405")
    bot.venue.control(marks={"BTC": "99000"})
    profit_becomes(bot, "-9.405")
    assert bot.start().tries(SMALL) == "daily-loss-reached"
    assert bot.command("status", "--check").returncode == 1
    bot.stop()
    bot.advance(DAY_MS)
    bot.venue.control(marks={"BTC": "98000"})  # The day begins at the last reading before it.
    profit_becomes(bot.start(), "-18.405")
    assert bot.api("/v1/state")["headroom"]["loss_usd"] == "41"
    assert bot.tries(SMALL) == "resting"


def test_a_lost_ledger_counts_as_reached_until_a_newer_mandate_and_closes_nothing(account):
    bot = account(**CLOSING).start()
    assert bot.tries(BTC_900) == "filled"
    bot.stop()
    bot.home.remove("ledger.db")
    profit_becomes(bot.start(new_ledger=True), "0")
    bot.stop()
    bot.advance(DAY_MS)
    assert bot.start().tries(SMALL) == "loss-limit-reached"
    assert "lost with the ledger" in bot.command("status").stdout
    assert list(held(bot)) == ["BTC"]
    bot.owner.amend(bot.home, **CLOSING)
    assert [bot.tries(SMALL), bot.tries(CLOSE)] == ["resting", "filled"]


def test_the_total_over_markets(account):
    bot = account(**LIMITS, max_position_total_usd="1500").start()
    eth = [place(order("4000", size, asset=ETH, tif="Ioc")) for size in ("0.175", "0.15")]
    tried = [bot.tries(each) for each in (BTC_900, *eth, SMALL)]
    assert tried == ["filled", "total-position-too-large", "filled", "total-position-too-large"]


@pytest.mark.parametrize("feeds", [True, False])
def test_a_market_maker_requotes_all_day_and_fills_still_stop(account, feeds):
    bot = account(**LIMITS | {"max_daily_notional_usd": "1000"})
    bot.venue.control(feeds=feeds)
    bot.start()
    for _ in range(40):
        quote = bot.send(place(order("90000", "0.002")))  # 180 USD.
        assert bot.tries(cancel(oid_of(quote))) == "success"
    taker = place(order("100000", "0.0018", tif="Ioc"))
    assert [bot.tries(taker) for _ in range(6)] == ["filled"] * 5 + ["daily-notional-spent"]
    assert [bot.tries(CLOSE), bot.start().tries(taker)] == ["filled", "daily-notional-spent"]
    assert "now 900 USD" in bot.command("status").stdout


def test_a_limit_raised_while_the_guardian_is_stopped_closes_out_again(account):
    bot = account(**CLOSING).start()
    assert bot.tries(BTC_900) == "filled"
    bot.venue.control(marks={"BTC": "92000"})
    eventually(lambda: "close-out-done" in events(bot))
    bot.stop()
    bot.owner.amend(bot.home, **CLOSING | {"max_loss_usd": "150"})
    bot.directly(BTC_900)
    bot.venue.control(marks={"BTC": "80000"})
    bot.start()
    eventually(lambda: events(bot).count("close-out-done") == 2)
    assert held(bot) == {}


def test_a_damaged_count_is_never_taken_for_a_new_one(account):
    bot = account(**CLOSING).start()
    profit_becomes(bot, "0")
    bot.stop()
    with closing(sqlite3.connect(bot.home.path / "ledger.db")) as db, db:
        db.execute("UPDATE facts SET value = x'7b' WHERE name LIKE 'account/%'")
    assert [bot.start().tries(SMALL) for _ in range(2)] == ["loss-limit-reached"] * 2
    assert bot.start(new_ledger=True).tries(SMALL) == "loss-limit-reached"
    assert "new-ledger" in events(bot)


def test_neither_missing_funding_nor_another_markets_gap_stops_the_close_out(account, monkeypatch):
    monkeypatch.setattr("account.losses._PATIENCE_SECONDS", 1)
    bot = account(**CLOSING).start()
    assert bot.tries(BTC_900) == "filled"
    profit_becomes(bot, "-0.405")
    blind = [{"path": "/info", "kind": "nonsense", "type": "userFunding"}]
    bot.venue.control(
        faults=blind,
        feedFaults=[{"channel": "userFills", "stall": True}],
        readLagMs={"userFillsByTime": 50_000},
    )
    bot.advance(3_600_000)
    bot.directly(place(order("200", "10", asset=SOL, tif="Ioc")))
    bot.venue.control(marks={"BTC": "92000"})
    eventually(lambda: list(held(bot)) == ["SOL"])
    eventually(lambda: "loss-unknown" in events(bot))
