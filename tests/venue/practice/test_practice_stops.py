"""Triggers and reduce-only orders, as Hyperliquid is documented or measured to treat them."""

import asyncio

import pytest

from tests.support.trading import eventually
from venue.practice import market_views
from venue.practice.markets import BY_NAME
from venue.practice.server import PracticeVenue
from venue.practice.wire import DAY_MS, HOUR_MS

CLOID = "0x" + "c1" * 16
CLOSE = {"side": "sell", "px": "95000", "tif": "Ioc", "r": True}


@pytest.fixture
def long(owner):
    """Holds 0.01 BTC."""
    assert "filled" in owner.order(px="100000")
    return owner


def stop(key, level="95000", side="sell", sz="0.01", px=None, **more):
    return key.spec(side, px or level, sz, r=True, sl=level, **more)


def send(key, *specs, grouping="na"):
    return key.act("order", orders=list(specs), grouping=grouping)


def rest(key, spec):
    return send(key, spec)[0]["resting"]["oid"]


def protect(key, level="95000", **more):
    return send(key, stop(key, level, sz="0", **more), grouping="positionTpsl")


def listed(key, *fields):
    return [tuple(row[field] for field in fields) for row in key.ask("frontendOpenOrders")]


@pytest.mark.parametrize(
    ("change", "closed"), [({"px": "100000"}, "0.02"), (CLOSE | {"sz": "0.004"}, "0.006")]
)
def test_size_zero_closes_the_position_as_it_is_when_the_stop_fires(venue, long, change, closed):
    protect(long)
    long.order(**change)
    venue.control(marks={"BTC": "95000"})
    assert (long.ask("userFills")[0]["sz"], long.positions()) == (closed, {})


@pytest.mark.parametrize("level", ["95000", "101000"], ids=["waiting", "crossed"])
def test_only_an_ungrouped_trigger_is_answered_with_an_oid(long, level):
    assert protect(long, level) == ["waitingForTrigger"]
    assert list(send(long, stop(long, level))[0]["resting"]) == ["oid"]


@pytest.mark.parametrize("cloid", [None, CLOID])
def test_the_listing_of_a_stop_for_the_whole_position(long, cloid):
    protect(long, c=cloid)
    assert listed(long, "sz", "origSz", "isPositionTpsl", "cloid") == [("0.0", "0.0", True, cloid)]


def test_one_action_holds_one_direction(long):
    both = stop(long, sz="0"), stop(long, "105000", "buy", "0")
    statuses = send(long, *both, grouping="positionTpsl")
    assert statuses == [{"error": "Trigger order has unexpected side."}]
    assert listed(long) == []


def test_a_trigger_needs_no_position_and_stays_when_one_opens(venue, owner):
    oids = [rest(owner, stop(owner)), rest(owner, stop(owner, "105000", "buy"))]
    owner.order(px="100000")
    oids.append(rest(owner, stop(owner, "106000", "buy")))
    assert [owner.status(oid) for oid in oids] == ["open"] * 3
    venue.control(marks={"BTC": "95000"})
    assert (owner.status(oids[0]), owner.positions()) == ("filled", {})


def test_a_trigger_that_is_crossed_with_nothing_to_close_is_used_up(venue, owner):
    protect(owner)
    venue.control(marks={"BTC": "95000"})
    assert (listed(owner), owner.ask("userFills")) == ([], [])
    statuses = [row["status"] for row in owner.ask("historicalOrders")]
    assert statuses == ["reduceOnlyCanceled", "triggered", "open"]


def test_the_same_stop_sent_twice_rests_twice(long):
    assert protect(long) == protect(long) == ["waitingForTrigger"]
    assert listed(long, "triggerPx") == [("95000.0",)] * 2


@pytest.mark.parametrize(("sold", "buy_stop"), [("0.01", "reduceOnlyCanceled"), ("0.02", "open")])
def test_zero_ends_the_stops_of_both_sides_and_a_flip_only_the_old(long, sold, buy_stop):
    oids = [rest(long, stop(long)), rest(long, stop(long, "105000", "buy"))]
    long.order("sell", "100000", sold)
    assert [long.status(oid) for oid in oids] == ["reduceOnlyCanceled", buy_stop]


def test_cancelling_a_partly_filled_parent_leaves_the_position_with_no_stop(venue, owner):
    parent = send(owner, owner.spec(), stop(owner, "85000"), grouping="normalTpsl")[0]["resting"]
    venue.control(fill=[{"user": owner.address, "oid": parent["oid"], "size": "0.004"}])
    assert owner.act("cancel", cancels=[{"a": 3, "o": parent["oid"]}]) == ["success"]
    assert (owner.positions(), listed(owner)) == ({"BTC": "0.004"}, [])


def test_a_crossed_trigger_fires_at_the_next_update_of_the_mark(venue, long):
    oid = rest(long, stop(long, "101000"))
    venue.control(advanceMs=2700)
    eventually(lambda: long.status(oid) == "filled")
    ended = long.ask("orderStatus", oid=oid)["order"]
    assert ended["statusTimestamp"] - ended["order"]["timestamp"] >= 3000


@pytest.mark.parametrize("px", ["95000", "50000"])
@pytest.mark.parametrize(("mark", "left"), [("85500", {}), ("85499", {"BTC": "0.01"})])
def test_a_market_stop_trades_up_to_a_tenth_past_its_trigger(venue, long, px, mark, left):
    protect(long, px=px)
    venue.control(marks={"BTC": mark})
    assert (long.positions(), listed(long)) == (left, [])


@pytest.mark.parametrize(("mark", "left"), [("115500", {}), ("115501", {"BTC": "-0.01"})])
def test_a_gap_passes_the_stop_of_a_short_too(venue, owner, mark, left):
    owner.order("sell", "100000")
    protect(owner, "105000", side="buy")
    venue.control(marks={"BTC": mark})
    assert owner.positions() == left


@pytest.mark.parametrize(("side", "px"), [("sell", "95001"), ("buy", "94999")])
def test_a_price_better_than_the_trigger_is_invalid(long, side, px):
    statuses = send(long, stop(long, "95000", side, px=px))
    assert statuses == [{"error": "Invalid TP/SL price. asset=3"}]


def test_a_stop_limit_priced_at_its_trigger_rests_in_a_fall(venue, long):
    rest(long, stop(long, tif=None))
    venue.control(marks={"BTC": "94990"})
    assert long.positions() == {"BTC": "0.01"}
    assert listed(long, "isTrigger", "limitPx") == [(False, "95000.0")]


def test_a_trigger_may_be_half_the_price_away(long):
    assert protect(long, "50000") == ["waitingForTrigger"]


@pytest.mark.parametrize("flag", [{}, {"a": True}])
def test_a_modified_stop_keeps_size_zero_and_gets_a_new_oid(venue, long, flag):
    protect(long)
    [(old,)], moved = listed(long, "oid"), stop(long, "96000", sz="0")
    venue.control(openOrderLimit=1)
    [status] = long.act("batchModify", modifies=[{"oid": old, "order": moved}], **flag)
    new = status["resting"]["oid"]
    assert new != old
    assert listed(long, "oid", "sz", "isPositionTpsl") == [(new, "0.0", True)]
    assert long.act("modify", oid=new, order=stop(long, "97000", sz="0"), **flag) == "ok"
    venue.control(postOnlyMs=60_000)
    [(newest,)] = listed(long, "oid")
    assert "post-only" in long.act("modify", oid=newest, order=moved, **flag)
    assert listed(long, "oid", "triggerPx") == [(newest, "97000.0")]


def test_a_stop_costs_an_action_and_is_refused_from_1000_open_orders_on(long):
    send(long, *[long.spec(sz="0.001")] * 999)
    used = long.ask("userRateLimit")["nRequestsUsed"]
    assert protect(long) == ["waitingForTrigger"]
    assert long.ask("userRateLimit")["nRequestsUsed"] == used + 1
    assert protect(long) == [long.order(**CLOSE)] == [{"error": "Too many open orders. asset=3"}]


def test_order_updates_lack_the_trigger_fields(long, socket):
    socket.ask("subscribe", type="orderUpdates", user=long.address)
    protect(long)
    [(_, [update])] = socket.drain()
    assert not {"isTrigger", "triggerPx", "isPositionTpsl", "orderType"} & set(update["order"])
    assert listed(long, "isTrigger", "orderType") == [(True, "Stop Market")]


def test_a_stop_outlives_the_agent_that_placed_it(venue, long, agent, key):
    protect(agent)
    assert long.approve(key(3).address) == "ok"
    assert "does not exist" in protect(agent)
    venue.control(marks={"BTC": "95000"})
    assert long.positions() == {}


def test_a_scheduled_cancel_needs_volume_and_takes_the_stops_too(venue, long):
    at = venue.control()["time"] + HOUR_MS
    assert "Required: $1000000. Traded: $1000.00." in long.act("scheduleCancel", time=at)
    long.order(px="100000", sz="10")
    oid = rest(long, stop(long))
    assert "too early" in long.act("scheduleCancel", time=at - HOUR_MS)
    assert long.act("scheduleCancel", time=at) == long.act("scheduleCancel") == "ok"
    venue.control(advanceMs=HOUR_MS)
    assert long.act("scheduleCancel", time=at + HOUR_MS) == "ok"
    assert long.status(oid) == "open"
    venue.control(advanceMs=HOUR_MS)
    assert long.status(oid) == "scheduledCancel"


def test_a_trailing_stop_waits_for_its_activation_and_follows_the_best_mark(venue, long):
    action = {"type": "trailingStop", "asset": 3, "isBuy": False, "sz": "0.01", "reduceOnly": True}
    action |= {"retracement": {"pct": "10.0000%"}, "activationPx": "105000"}
    oid = venue.post("/exchange", long.sign(action))["response"]["data"]["oid"]
    assert listed(long, "oid", "orderType", "cloid") == [(oid, "Trailing Stop Market", None)]
    for mark, level in [("80000", "0.0"), ("110000", "99000.0"), ("100000", "99000.0")]:
        venue.control(marks={"BTC": mark})
        assert listed(long, "triggerPx") == [(level,)]
    venue.control(marks={"BTC": "99000"})
    assert (long.status(oid), long.positions()) == ("filled", {})
    invalid = action | {"retracement": {"pct": "100.0000%"}, "activationPx": None}
    assert long.send(long.sign(invalid)) == "Trailing stop retracement is invalid."


def test_a_cut_lowers_the_size_and_keeps_the_original(long):
    oid = long.rest("sell", "110000", "0.05", r=True)
    assert listed(long, "sz", "origSz") == [("0.01", "0.05")]
    long.order("sell", "100000", "0.004")
    long.order("buy", "100000", "0.01")
    assert listed(long, "sz", "origSz") == [("0.006", "0.05")]
    long.act("cancel", cancels=[{"a": 3, "o": oid}])
    ended = long.ask("orderStatus", oid=oid)["order"]["order"]
    assert (ended["sz"], ended["origSz"]) == ("0.006", "0.05")
    assert oid not in [fill["oid"] for fill in long.ask("userFills")]


def test_a_cut_order_that_fills_trades_less_than_its_original_size(long):
    filled = long.order(**CLOSE, sz="0.05")["filled"]
    ended = long.ask("orderStatus", oid=filled["oid"])["order"]["order"]
    assert (filled["totalSz"], ended["sz"], ended["origSz"]) == ("0.01", "0.0", "0.05")


def test_a_newer_exit_cancels_an_older_one_if_they_exceed_the_position(long):
    oids = [rest(long, stop(long))]
    oids += [long.rest("sell", "110000", sz, r=True) for sz in ("0.005", "0.005")]
    assert [long.status(oid) for oid in oids] == ["open"] * 3
    oids.append(long.rest("sell", "109000", "0.001", r=True))
    assert [long.status(oid) for oid in oids] == ["open", "reduceOnlyCanceled", "open", "open"]


def test_a_close_is_refused_outside_the_oracle_band(venue, long):
    venue.control(oracles={"BTC": "102500"})
    assert venue.info("metaAndAssetCtxs")[1][3]["oraclePx"] == "102500.0"
    assert long.order(**CLOSE) == {"error": "Order price too far from oracle asset=3"}
    assert long.ask("historicalOrders")[0]["status"] == "oracleRejected"
    assert "resting" in long.order("sell", "100100", r=True)
    assert "filled" in long.order(px="105000", tif="Ioc")
    venue.control(oracleBandBps=300)
    assert "filled" in long.order(**CLOSE)
    venue.control(oracles={"BTC": None}, oracleBandBps=0)
    assert "filled" in long.order(**CLOSE)


def test_only_post_only_orders_pass_after_an_upgrade(venue, long):
    venue.control(postOnlyMs=150_000)
    refused = {"error": "Only post-only orders allowed immediately after network upgrade"}
    assert [long.order(**CLOSE), long.order(), *protect(long)] == [refused] * 3
    oid = long.rest("sell", "100100", tif="Alo", r=True)
    assert long.act("cancel", cancels=[{"a": 3, "o": oid}]) == ["success"]
    venue.control(advanceMs=150_000)
    assert "filled" in long.order(**CLOSE)


@pytest.mark.parametrize("is_reduce_only", [True, False])
def test_only_a_whole_close_may_be_worth_under_ten_dollars(long, is_reduce_only):
    close = CLOSE | {"r": is_reduce_only}
    assert "minimum value" in long.order(**close, sz="0.00005")["error"]
    long.order(**close, sz="0.00995")
    assert "filled" in long.order(**close, sz="0.00005")


@pytest.mark.parametrize("interval", ["1m", "1h", "1d"])
def test_candles_give_the_mark_of_a_past_midnight(interval):
    midnight, span = 20_000 * DAY_MS, market_views.INTERVALS_MS[interval]
    clock = [midnight - HOUR_MS]

    async def trade():
        venue = PracticeVenue(clock_ms=lambda: clock[0])
        moves = [(-1000, "91000"), (1000, "120000"), (2000, "80000"), (3000, "95000")]
        for after_ms, mark in [*moves, (2 * DAY_MS, "70000")]:
            clock[0] = midnight + after_ms
            venue.control({"marks": {"BTC": mark}})
        return venue.state

    state = asyncio.run(trade())
    eve, day = market_views.candles(state, BY_NAME["BTC"], interval, midnight - span, midnight)
    assert eve["c"] == "91000.0"
    assert [day[field] for field in "tohlc"] == [
        midnight, "91000.0", "120000.0", "80000.0", "95000.0"
    ]  # fmt: skip


def test_candles_follow_a_clock_that_was_set_back(venue):
    now = venue.control(marks={"BTC": "50000"})["time"]
    midnight = now - now % DAY_MS - DAY_MS
    venue.control(advanceMs=midnight - HOUR_MS - now, marks={"BTC": "91000"})
    venue.control(advanceMs=2 * HOUR_MS, marks={"BTC": "70000"})
    req = {"coin": "BTC", "interval": "1m", "startTime": midnight, "endTime": midnight}
    [candle] = venue.info("candleSnapshot", req=req)
    assert (candle["o"], candle["c"]) == ("91000.0", "91000.0")


def test_a_venue_that_drops_the_cloid_of_a_stop_for_the_whole_position(venue, long):
    venue.control(stopFacts={"keepsCloid": False})
    protect(long, c=CLOID)
    assert listed(long, "cloid") == [(None,)]


def test_a_venue_that_keeps_a_trigger_that_was_crossed_while_flat(venue, owner):
    venue.control(stopFacts={"usedUpWhileFlat": False})
    oid = rest(owner, stop(owner))
    venue.control(marks={"BTC": "94000"})
    assert owner.status(oid) == "open"


def test_a_venue_where_a_stop_rests_at_its_bound_after_a_gap(venue, long):
    venue.control(stopFacts={"restsAfterGap": True})
    protect(long)
    venue.control(marks={"BTC": "80000"})
    assert listed(long, "limitPx", "sz", "isTrigger") == [("85500.0", "0.01", False)]
    venue.control(marks={"BTC": "86000"})
    assert long.positions() == {}


def test_a_venue_that_refuses_a_far_trigger(venue, long):
    venue.control(stopFacts={"farthestBps": 5000})
    assert protect(long, "50000") == ["waitingForTrigger"]
    assert "Invalid TP/SL price" in protect(long, "49000")[0]["error"]


@pytest.mark.parametrize(("outlives", "left"), [(True, {}), (False, {"BTC": "0.01"})])
def test_a_stop_of_an_agent_that_has_ended(venue, long, agent, outlives, left):
    protect(agent)
    venue.control(stopFacts={"outlivesAgent": outlives}, pruneAgents=[agent.address])
    venue.control(marks={"BTC": "95000"})
    assert long.positions() == left


def test_a_venue_whose_scheduled_cancel_spares_the_stops(venue, long):
    long.order(px="100000", sz="10")
    oid = rest(long, stop(long))
    assert long.act("scheduleCancel", time=venue.control()["time"] + HOUR_MS) == "ok"
    venue.control(stopFacts={"survivesScheduleCancel": True})
    venue.control(advanceMs=2 * HOUR_MS)
    assert long.status(oid) == "open"


def test_a_venue_that_moves_a_trigger_only_with_the_flag(venue, long):
    venue.control(stopFacts={"modifyNeedsAlwaysPlace": True})
    move = [{"oid": rest(long, stop(long)), "order": stop(long, "96000")}]
    assert "error" in long.act("batchModify", modifies=move)[0]
    assert "resting" in long.act("batchModify", modifies=move, a=True)[0]
    assert listed(long, "triggerPx") == [("96000.0",)]
