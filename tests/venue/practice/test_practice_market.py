"""The controls that make the market and the account's rules unkind."""

import json
import time
from decimal import Decimal

import pytest

from tests.support.practice import Practice
from venue.practice.wire import HOUR_MS

CLOID = "0x" + "ab" * 16


def until(read):
    deadline = time.monotonic() + 20
    while not (value := read()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return value


def sizes(order):
    return order["sz"], order["origSz"]


def fill(venue, owner, oid, size):
    venue.control(fill=[{"user": owner.address, "oid": oid, "size": size}])


def twap(owner, **fields):
    return {"user": owner.address, "coin": "BTC", "isBuy": True, "size": "0.01"} | fields


def position(owner):
    return owner.ask("clearinghouseState")["assetPositions"][0]["position"]


def test_partial_fill_pushes_a_fill_but_no_order_update(venue, owner, socket):
    oid = owner.rest(c=CLOID)
    for feed in ("userFills", "orderUpdates"):
        socket.ask("subscribe", type=feed, user=owner.address)
    fill(venue, owner, oid, "0.004")
    [(channel, data)] = socket.drain()
    [row] = data["fills"]
    assert (channel, row["sz"], row["px"], row["crossed"]) == (
        "userFills", "0.004", "90000.0", False
    )  # fmt: skip
    assert sizes(owner.ask("openOrders")[0]) == ("0.006", "0.01")
    assert sizes(owner.ask("orderStatus", oid=oid)["order"]["order"]) == ("0.01", "0.01")
    fill(venue, owner, CLOID, "1")
    heard = dict(socket.drain())
    [row], [update] = heard["userFills"]["fills"], heard["orderUpdates"]
    assert (row["sz"], row["startPosition"]) == ("0.006", "0.004")
    assert (update["status"], *sizes(update["order"])) == ("filled", "0.0", "0.01")
    assert owner.positions() == {"BTC": "0.01"}


def test_modify_after_a_partial_fill_places_the_whole_new_size(venue, owner):
    oid = owner.rest()
    fill(venue, owner, oid, "0.004")
    assert owner.act("modify", oid=oid, order=owner.spec()) == "ok"
    ended = owner.ask("orderStatus", oid=oid)["order"]
    assert (ended["status"], *sizes(ended["order"])) == ("canceled", "0.006", "0.01")
    assert sizes(owner.ask("openOrders")[0]) == ("0.01", "0.01")


def test_children_wait_until_their_parent_has_filled_in_full(venue, owner):
    family = [owner.spec(), owner.spec("sell", "99000", r=True, tp="99000")]
    oid = owner.act("order", orders=family, grouping="normalTpsl")[0]["resting"]["oid"]
    fill(venue, owner, oid, "0.004")
    venue.control(advanceMs=3000)
    assert owner.positions() == {"BTC": "0.004"}
    fill(venue, owner, oid, "0.006")
    venue.control(advanceMs=3000)
    assert (owner.positions(), owner.ask("openOrders")) == ({}, [])


def test_depth_cuts_an_ioc_short_and_fills_a_resting_order_in_steps(venue, owner):
    venue.control(depth={"BTC": "0.004"})
    filled = owner.order(px="100000", tif="Ioc")["filled"]
    assert (filled["totalSz"], owner.ask("openOrders")) == ("0.004", [])
    assert sizes(owner.ask("orderStatus", oid=filled["oid"])["order"]["order"]) == ("0.006", "0.01")
    oid = owner.rest(px="100000")
    for held, status in (("0.012", "open"), ("0.014", "filled")):
        venue.control(marks={"BTC": "99999"})
        assert (owner.positions()["BTC"], owner.status(oid)) == (held, status)
    owner.rest("sell", "95000", sz="0.014", r=True, sl="95000")
    venue.control(marks={"BTC": "94000"})
    assert (owner.positions(), owner.ask("openOrders")) == ({"BTC": "0.01"}, [])
    venue.control(depth={"BTC": "0"})
    assert "could not immediately match" in owner.order(px="100000", tif="Ioc")["error"]
    venue.control(depth={"BTC": None})
    assert owner.order(px="100000", tif="Ioc")["filled"]["totalSz"] == "0.01"


def test_price_path_repeats_for_its_seed(key):
    def walk(seed):
        """The marks of the first five steps, read from the fills that they cause."""
        with Practice() as venue:
            trader = key(1)
            trader.venue = venue
            venue.control(depth={"ETH": "0.01"}, balances={trader.address: "100000"})
            trader.rest(px="7000", sz="1", asset=4)
            marks, state = [], venue._venue.state
            state.on_fill = lambda *_: marks.append(state.marks["ETH"])
            venue.control(pricePath={"seed": seed, "coins": ["ETH"], "stepMs": 10})
            until(lambda: len(marks) >= 5)
            return marks[:5]

    first = walk(1)
    assert first == walk(1) != walk(2)
    for before, after in zip([4000, *first], first, strict=False):
        assert abs(after - before) <= Decimal("2.1")
        assert after == round(after, 1)


def test_price_gap_fills_a_stop_far_from_its_trigger_and_the_path_can_be_stopped(venue, owner):
    owner.rest("sell", "99000", sl="99000")
    owner.rest("buy", "101000", sl="101000")
    path = {"seed": 1, "coins": ["BTC"], "stepMs": 10, "gapChance": 1, "gapBps": 1000}
    venue.control(pricePath=path)
    assert until(lambda: owner.ask("userFills"))[-1]["px"] in ("90000.0", "110000.0")
    venue.control(pricePath=None)
    mids = venue.info("allMids")
    time.sleep(0.05)
    assert venue.info("allMids") == mids
    assert mids["ETH"] == "4000.0"


def test_twap_slices_are_only_in_their_own_queries_and_feed(venue, owner, socket):
    for feed in ("userFills", "orderUpdates", "userTwapSliceFills"):
        heard = dict(socket.ask("subscribe", type=feed, user=owner.address))
    assert heard[feed] == {"isSnapshot": True, "user": owner.address, "twapSliceFills": []}
    venue.control(twaps=[twap(owner, slices=3, everyMs=10)])
    pushes = [socket.receive() for _ in range(3)]
    assert {channel for channel, _ in pushes} == {"userTwapSliceFills"}
    rows = [data["twapSliceFills"][0] for _, data in pushes]
    assert [row["fill"]["sz"] for row in rows] == ["0.00334", "0.00333", "0.00333"]
    assert len({row["twapId"] for row in rows}) == 1
    assert owner.ask("userTwapSliceFills") == rows[::-1]
    assert owner.ask("userTwapSliceFillsByTime", startTime=rows[1]["fill"]["time"]) == rows[1:]
    assert owner.ask("userFills") == owner.ask("userFillsByTime", startTime=0) == []
    assert owner.positions() == {"BTC": "0.01"}


def test_reduce_only_twap_realises_a_loss_and_strands_the_stop(venue, owner):
    owner.order(px="100000")
    stop = owner.rest("sell", "80000", r=True, sl="80000")
    closing = twap(owner, isBuy=False, size="1", reduceOnly=True)
    venue.control(marks={"BTC": "90000"}, twaps=[closing])
    [row] = owner.ask("userTwapSliceFills")
    assert (row["fill"]["sz"], row["fill"]["closedPnl"]) == ("0.01", "-100.0")
    assert owner.status(stop) == "reduceOnlyCanceled"


def test_funding_is_paid_once_in_each_hour(venue, owner, socket):
    venue.control(advanceMs=HOUR_MS - venue.control()["time"] % HOUR_MS)
    owner.order(px="100000")
    socket.ask("subscribe", type="userFundings", user=owner.address)
    now = venue.control(advanceMs=HOUR_MS, funding={"BTC": "0.001"})["time"]
    assert owner.ask("userFunding", startTime=0) == []
    venue.control(advanceMs=HOUR_MS - now % HOUR_MS - 50)  # The venue's own timer does the rest.
    channel, data = socket.receive()
    payment = {"coin": "BTC", "usdc": "-1.0", "szi": "0.01", "fundingRate": "0.001"}
    payment["nSamples"] = None
    [row] = owner.ask("userFunding", startTime=0)
    assert (channel, data["fundings"]) == ("userFundings", [{"time": row["time"], **payment}])
    assert row["delta"] == {"type": "funding", **payment}
    assert owner.equity() == "99998.55"
    owner.order(px="100000")
    assert position(owner)["cumFunding"] == {
        "allTime": "1.0", "sinceOpen": "1.0", "sinceChange": "0.0"
    }  # fmt: skip
    owner.order("sell", "100000", sz="0.04")
    venue.control(advanceMs=HOUR_MS)
    assert position(owner)["cumFunding"] == {
        "allTime": "-1.0", "sinceOpen": "-2.0", "sinceChange": "-2.0"
    }  # fmt: skip


@pytest.mark.parametrize(("is_cross", "balance"), [(True, "50.45"), (False, "100000")])
def test_liquidation_starts_below_the_maintenance_margin(venue, owner, is_cross, balance):
    # 50 USD back the position, and 1.25% of its value must remain: the line is at 96,202.5.
    venue.control(balances={owner.address: balance}, liquidation=True)
    owner.act("updateLeverage", asset=3, isCross=is_cross, leverage=20)
    owner.order(px="100000")
    stop = owner.rest("sell", "80000", r=True, sl="80000")
    venue.control(marks={"BTC": "96203"})
    venue.control(marks={"BTC": "96202"}, liquidation=False)
    assert owner.positions() == {"BTC": "0.01"}
    venue.control(liquidation=True)
    assert (owner.positions(), owner.status(stop)) == ({}, "liquidatedCanceled")
    row = owner.ask("userFills")[0]
    cause = {"liquidatedUser": owner.address, "markPx": "96202.0", "method": "market"}
    assert (row["closedPnl"], row["liquidation"]) == ("-37.98", cause)


def test_allowance_throttles_orders_before_cancels_and_grows_with_volume(venue, owner):
    assert owner.ask("userRateLimit")["nRequestsCap"] == 1_000_000_000
    venue.control(allowances={owner.address: {"cap": 5, "used": 3}})
    owner.act("order", orders=[owner.spec(), owner.spec()], grouping="na")
    assert "Too many cumulative requests sent (6 > 5)" in owner.act("noop")
    assert len(owner.act("cancel", cancels=[{"a": 3, "o": 1}] * 5)) == 5
    assert "(11 > 10)" in owner.act("cancel", cancels=[{"a": 3, "o": 1}])
    venue.control(advanceMs=10_000)
    assert owner.act("noop") == "ok"
    assert "Too many" in owner.act("noop")
    venue.control(marks={"BTC": "90000"})
    assert owner.ask("userRateLimit") == {
        "cumVlm": "1800.0", "nRequestsUsed": 11, "nRequestsCap": 1805, "nRequestsSurplus": 0
    }  # fmt: skip
    assert owner.act("noop") == "ok"


def test_at_the_open_order_limit_even_exits_are_rejected(venue, owner):
    venue.control(openOrderLimit=1)
    owner.rest()
    assert "filled" in owner.order(px="100000", tif="Ioc")
    close = {"side": "sell", "px": "100000", "tif": "Ioc", "r": True}
    for fields in ({}, close, {"side": "sell", "sl": "90000"}):
        assert "Too many open orders" in owner.order(**fields)["error"]
    venue.control(openOrderLimit=None)
    assert "filled" in owner.order(**close)


def test_unified_account_shows_its_money_in_the_spot_balance(venue, owner):
    assert owner.ask("userAbstraction") == "default"
    venue.control(unified={owner.address: True})
    assert (owner.ask("userAbstraction"), owner.equity()) == ("unifiedAccount", "0.0")
    owner.order(px="100000")
    spot = owner.ask("spotClearinghouseState")
    assert [(row["total"], row["hold"]) for row in spot["balances"]] == [("99999.55", "50.0")]
    assert spot["tokenToAvailableAfterMaintenance"] == [[0, "99987.05"]]


def test_extra_dexes_each_have_a_market(venue, owner, socket):
    order = {"px": "100", "sz": "1", "asset": 100_000 + 10_000 * 259}
    assert "Invalid asset" in owner.order(**order)["error"]
    assert venue.send("POST", "/info", '{"type": "meta", "dex": "dex259"}')[0] == 422
    venue.control(dexes=260, marks={"dex259:COIN": "99"})
    assert len(venue.info("perpDexs")) == len(venue.info("allPerpMetas")) == 260
    assert owner.order(**order)["filled"]["avgPx"] == "99.0"
    feed = "allDexsClearinghouseState"
    states = dict(socket.ask("subscribe", type=feed, user=owner.address))[feed]
    held = {dex: len(state["assetPositions"]) for dex, state in states["clearinghouseStates"]}
    assert (len(held), sum(held.values()), held["dex259"]) == (260, 1, 1)


def test_bad_controls_name_their_cause_and_change_nothing(venue, owner):
    venue.control(dexes=4)
    stop = owner.rest("sell", sl="90000")
    for settings, cause in [
        ({"dexes": 3}, "none can be removed"),
        ({"dexes": 1001}, "<= 1000"),
        ({"depth": {"dex4:COIN": "1"}}, "no market named dex4:COIN"),
        ({"depth": {"BTC": "0.000001"}}, "multiple of 0.00001"),
        ({"fill": [{"user": owner.address, "oid": stop, "size": "1"}]}, "resting on the book"),
        ({"pricePath": {"seed": 1, "coins": ["btc"]}}, "no market named btc"),
        ({"twaps": [twap(owner, slices=0)]}, "slices"),
        ({"funding": {"BTC": "5"}}, "$.funding"),
        ({"readLagMs": {"userFill": 1}}, "no query of type userFill"),
        ({"feedFaults": [{"channel": "fills"}]}, "no channel named fills"),
    ]:
        body = json.dumps(settings | {"marks": {"ETH": "1"}})
        status, answer = venue.send("POST", "/practice", body)
        assert status == 400
        assert cause in json.loads(answer)["error"]["message"]
    assert venue.info("allMids")["ETH"] == "4000.0"
