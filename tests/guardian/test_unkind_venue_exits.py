"""Exits pass while the guardian's own work, clock or files are in trouble.

What one client can do to another's exits is in test_shares.py and http/.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
import requests

from account.state import MAX_AGE_SECONDS, Kind
from agentkey.clients import CLIENTS
from guardian.control import ask_guardian
from guardian.front.v1 import position
from guardian.service import SEND_SECONDS
from tests.support.owner import PASSWORD
from tests.support.trading import CLOSE, LONG, TSLA, eventually, order, place

CLOSE_PART = place(order("95000", "0.0003", buy=False, exit=True, tif="Ioc"))
CLOSE_AFTER_A_GAP = place(order("66500", "0.001", buy=False, exit=True, tif="Ioc"))


@pytest.fixture
def background():
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)


@pytest.fixture
def holder(account):
    """An account that is long 0.001 BTC, whose key has come to a home with no guardian yet."""
    bot = account()
    bot.home.update_identity(imported_since_ms=bot.terms.nonce)
    bot.directly(LONG)
    return bot


def stalled(bot):
    """The first request that the venue held up, once there is one."""
    return eventually(lambda: [r for r in bot.venue.requests() if r.get("fault")])[0]


def orders_after(bot, request):
    requests = bot.venue.requests()
    return [r for r in requests[requests.index(request) :] if r["type"] == "order"]


def assert_close_overtakes(bot, request):
    """The close arrives before the guardian would have given up on the stalled request."""
    assert bot.tries(CLOSE) == "filled"
    [close] = orders_after(bot, request)
    assert close["time"] < request["time"] + SEND_SECONDS * 1000


def begin_rotation(bot, background, **fault):
    grant = bot.owner.stage_key(bot.home)
    bot.fault("delay", type="approveAgent", ms=60_000, **fault)
    background(ask_guardian, bot.home, {"command": "swap", "password": PASSWORD}, 60)
    return grant


def test_a_close_does_not_wait_for_a_stalled_rotation(holder, guard, background):
    process = guard(holder)
    begin_rotation(holder, background)
    assert_close_overtakes(holder, stalled(holder))
    process.kill()


def test_a_rotation_in_doubt_closes_with_the_live_key_and_doubles_nothing(
    holder, guard, background
):
    process = guard(holder)
    holder.venue.control(readLagMs={"extraAgents": 600_000})  # The new key is not listed yet.
    grant = begin_rotation(holder, background, after=True)
    approval = stalled(holder)
    assert holder.tries(CLOSE_PART) == "filled"
    process.kill()
    guard(holder)
    assert holder.tries(CLOSE_PART) == "filled"

    keys = [holder.terms.agent.lower(), grant.mandate.terms.agent.lower()]
    assert [request["signer"].lower() for request in orders_after(holder, approval)] == keys * 2
    [held] = holder.at_venue("clearinghouseState")["assetPositions"]
    assert Decimal(held["position"]["szi"]) == Decimal("0.0004")
    assert not holder.home.is_current(grant)

    holder.venue.control(readLagMs={}, faults=[])
    eventually(lambda: holder.home.is_current(grant))
    eventually(lambda: holder.tries(place()) == "resting")


def test_a_close_does_not_wait_for_the_leverage_of_an_opening(holder, guard, background):
    holder.fault("delay", type="updateLeverage", ms=60_000)
    process = guard(holder)
    background(holder.send, place())
    assert_close_overtakes(holder, stalled(holder))
    process.kill()


def test_a_start_while_reads_are_12_seconds_behind_signs_no_expired_exit(holder, guard_here):
    holder.advance(13_000)  # So that the old reads show the position.
    holder.venue.control(readLagMs={"*": 12_000}, feeds=False)
    guard_here(holder)
    assert holder.tries(CLOSE) == "filled"


@pytest.mark.parametrize("gives_time", [True, False])
def test_late_positions_and_a_slow_local_clock_together_expire_no_exit(
    holder, guard_here, gives_time
):
    holder.advance(400_000)
    holder.venue.control(readLagMs={"clearinghouseState": 200_000}, feeds=False)
    if not gives_time:
        holder.fault("status", "/info", status=502, type="exchangeStatus", count=100)
    guard_here(holder)
    assert holder.tries(CLOSE) == "filled"


@pytest.mark.parametrize("was_seen", [True, False])
def test_a_close_finds_a_position_that_lagging_readings_lack_after_a_restart(account, was_seen):
    bot = account().start()
    bot.advance(400_000)
    if was_seen:
        bot.directly(LONG)
        eventually(lambda: bot.api("/v1/state").get("positions"))
    bot.stop()
    if not was_seen:
        bot.directly(LONG)
    bot.venue.control(readLagMs={"clearinghouseState": 200_000}, feeds=False)
    assert bot.start().api("/v1/close", {"market": "BTC"}).get("filled_size") == "0.001"


def fill_unseen(bot, monkeypatch, mark):
    """Quotes both sides. Then the reads stand still, and a move of the mark fills one quote."""
    bot.start()
    for quote in (order("99000", "0.0005"), order("101000", "0.0004", buy=False)):
        assert bot.tries(place(quote)) == "resting"
    bot.venue.control(freezeInfo=True)
    bot.venue.control(marks={"BTC": mark})
    monkeypatch.setattr(position, "_OLD_SECONDS", -1)


@pytest.mark.parametrize(
    ("mark", "side", "size"), [("98900", "sell", "0.00025"), ("101100", "buy", "0.0002")]
)
def test_a_close_finds_a_fill_that_no_reading_shows(account, monkeypatch, mark, side, size):
    fill_unseen(bot := account(), monkeypatch, mark)
    half = bot.api("/v1/close", {"market": "BTC", "percent": "50"})
    assert (half["side"], half["filled_size"]) == (side, size)
    closed = bot.api("/v1/close", {"market": "BTC"}, key="all")
    assert (closed["side"], closed["filled_size"], closed["attached"]) == (side, size, [])
    assert bot.api("/v1/close", {"market": "BTC"}, key="all")["oid"] == closed["oid"]
    assert "no position on that side" in bot.api("/v1/close", {"market": "BTC"})["error"]["hint"]
    bot.venue.control(freezeInfo=False)
    assert bot.at_venue("clearinghouseState")["assetPositions"] == []


@pytest.mark.parametrize(
    ("mark", "stop", "side"),
    [
        ("98900", {"stop_loss": "95000"}, "A"),
        ("101100", {"stop_loss": "105000"}, "B"),
        ("101100", {"take_profit": "95000"}, "B"),
    ],
)
def test_a_stop_covers_a_fill_that_no_reading_shows(account, monkeypatch, mark, stop, side):
    fill_unseen(bot := account(), monkeypatch, mark)
    answer = bot.api("/v1/stops", {"market": "BTC"} | stop)
    assert answer["status"] == "partial"
    assert "the position could not be read" in answer["warnings"][0]
    bot.venue.control(freezeInfo=False)
    assert [o["side"] for o in bot.at_venue("frontendOpenOrders") if o["isTrigger"]] == [side]


@pytest.mark.parametrize(("percent", "filled"), [("100", "0.0015"), ("50", "0.0005")])
def test_a_close_warns_of_a_reading_that_has_stood_still(holder, percent, filled):
    assert holder.start().tries(place(order("99000", "0.0005"))) == "resting"
    holder.venue.control(freezeInfo=True)
    holder.venue.control(marks={"BTC": "98900"})
    time.sleep(2.2)  # The reading is then old for a close, and still fresh for the limits.
    closed = holder.api("/v1/close", {"market": "BTC", "percent": percent})
    assert closed["filled_size"] == filled
    assert any("could not be read afresh" in warning for warning in closed["warnings"])


def test_a_close_is_priced_by_the_position_that_it_has_just_read(holder):
    holder.venue.control(feeds=False)
    holder.start().api("/v1/state")
    holder.venue.control(marks={"BTC": "70000"})
    assert holder.api("/v1/close", {"market": "BTC"}).get("filled_size") == "0.001"


def test_an_old_mark_does_not_bound_an_exit_once_the_position_shows_a_gap(holder):
    holder.venue.control(feeds=False)
    holder.start().api("/v1/state")
    holder.venue.control(marks={"BTC": "70000"})
    # This reads the position, but not the mark, which is still fresh.
    assert holder.api("/v1/stops", {"market": "BTC", "stop_loss": "200000"})["error"]
    assert holder.tries(CLOSE_AFTER_A_GAP) == "filled"


def test_no_mark_bounds_an_exit_while_the_positions_are_old(holder, monkeypatch):
    holder.start().api("/v1/state")
    holder.venue.control(freezeInfo=True)
    holder.venue.control(marks={"BTC": "70000"})
    assert holder.tries(CLOSE_AFTER_A_GAP) == "error"  # It went out at 10% under the old mark.
    monkeypatch.setitem(MAX_AGE_SECONDS, Kind.POSITIONS, -1)
    assert holder.tries(CLOSE_AFTER_A_GAP) == "filled"


def test_a_close_by_the_json_api_waits_for_the_first_list_of_markets(holder, guard, background):
    holder.fault("delay", "/info", type="meta", ms=1500, count=1)
    starting = background(guard, holder)
    holder.url = eventually(lambda: ask_guardian(holder.home, {"command": "status"}))["url"]
    assert holder.api("/v1/close", {"market": "BTC"}).get("filled_size") == "0.001"
    starting.result().kill()


def test_a_close_reads_its_position_though_the_guardians_share_of_reads_is_spent(account):
    bot = account()
    bot.venue.control(feeds=False)
    bot.start(weight_per_minute=300)
    eventually(lambda: bot.api("/v1/close", {"market": "BTC"})["error"]["code"] == "no-position")
    for _ in range(7):  # Each takes a reading, and the last of the share goes.
        bot.api("/v1/close", {"market": "BTC"})
    bot.directly(LONG)
    eventually(lambda: bot.api("/v1/close", {"market": "BTC"}).get("filled_size") == "0.001", 8)


def test_a_damaged_list_of_clients_at_the_start_still_lets_them_exit(holder, guard):
    guard(holder).kill()
    (holder.home.path / CLIENTS).write_text('{"format": "agent-man')
    guard(holder)
    assert [holder.tries(place()), holder.tries(CLOSE)] == ["state-unreadable", "filled"]


def test_an_exit_on_a_dex_that_was_just_added_needs_no_share_of_the_reads(account):
    bot = account()
    bot.start(weight_per_minute=300)  # The start spends the 72 that its own reads may take.
    close = place(order("380", "0.1", asset=TSLA, buy=False, exit=True))
    assert bot.tries(close) == "market-not-allowed"
    query = {"type": "allMids", "dex": "xyz"}
    eventually(lambda: requests.post(bot.url + "/info", json=query).status_code == 429)
    bot.owner.amend(bot.home, markets="BTC, xyz:TSLA")
    assert requests.post(bot.url + "/info", json=query).status_code == 200
    bot.directly(place(order("400", "0.1", asset=TSLA, tif="Ioc")))
    assert bot.tries(close) == "filled"
