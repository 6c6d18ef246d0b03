import pytest

from tests.support.outside import vectors

CLOID = "0x" + "c1" * 16


@pytest.mark.parametrize(
    ("order", "error"),
    [
        ({"sz": "0.0001"}, "Order must have minimum value of $10. asset=3"),
        ({"px": "90000.5"}, "Price must be divisible by tick size. asset=3"),
        ({"asset": 10, "px": "0.0099999", "sz": "2000"}, "Price must be divisible by tick size."),
        ({"sz": "0.010001"}, "Order has invalid size."),
        ({"sz": "0"}, "Order has zero size."),
        ({"sz": "20.00001"}, "Insufficient margin to place order."),
        ({"side": "sell", "px": "19999"}, "Order price cannot be more than 80% away"),
        ({"r": True}, "Reduce only order would increase position."),
        ({"tif": "Ioc"}, "Order could not immediately match"),
        ({"tif": "Alo", "px": "100000"}, "Post only order would have immediately matched,"),
        ({"sl": "0"}, "Invalid TP/SL price."),
        ({"asset": 5}, "Trading is halted."),
        ({"asset": 10000}, "Invalid asset."),
    ],
)
def test_rejections(owner, order, error):
    assert owner.order(**order)["error"].startswith(error)
    assert (owner.ask("openOrders"), owner.positions()) == ([], {})


def test_batch_partly_succeeds_unless_it_fails_early(owner):
    statuses = owner.act("order", orders=[owner.spec(sz="20"), owner.spec(r=True)], grouping="na")
    assert [list(status) for status in statuses] == [["resting"], ["error"]]
    statuses = owner.act("order", orders=[owner.spec(), owner.spec(px="1")], grouping="na")
    assert [list(status) for status in statuses] == [["error"]]
    assert [row["status"] for row in owner.ask("historicalOrders")] == [
        "reduceOnlyRejected",
        "open",
    ]


def test_fills_fees_and_profit(venue, owner):
    assert owner.order(px="105000", sz="1", tif="FrontendMarket")["filled"]["avgPx"] == "100000.0"
    oid = owner.rest(px="90000", sz="1")
    venue.control(marks={"BTC": "89000"})
    assert owner.status(oid) == "filled"
    [held] = owner.ask("clearinghouseState")["assetPositions"]
    assert (held["position"]["entryPx"], held["position"]["unrealizedPnl"]) == (
        "95000.0",
        "-12000.0",
    )
    owner.order("sell", "80000", "3", "Ioc")
    owner.order("buy", "89000", "5", r=True)
    fills = owner.ask("userFillsByTime", startTime=0)
    assert [(f["dir"], f["px"], f["sz"], f["fee"], f["closedPnl"]) for f in fills] == [
        ("Open Long", "100000.0", "1.0", "45.0", "0.0"),
        ("Open Long", "90000.0", "1.0", "13.5", "0.0"),
        ("Long > Short", "89000.0", "3.0", "120.15", "-12000.0"),
        ("Close Short", "89000.0", "1.0", "40.05", "0.0"),
    ]
    assert (owner.positions(), owner.equity()) == ({}, "87781.3")


def test_resting_order_without_margin_is_cancelled_when_reached(venue, owner):
    oids = [owner.rest(sz="15"), owner.rest(sz="15")]
    venue.control(marks={"BTC": "90000"})
    assert [owner.status(oid) for oid in oids] == ["filled", "marginCanceled"]


def bracket(owner):
    exits = [
        owner.spec("sell", "95000", r=True, tp="99000"),
        owner.spec("sell", "80000", r=True, sl="85000"),
    ]
    statuses = owner.act("order", orders=[owner.spec(), *exits], grouping="normalTpsl")
    assert statuses[1:] == ["waitingForFill"] * 2
    return sorted(order["oid"] for order in owner.ask("frontendOpenOrders"))


def test_children_wait_for_their_parent_and_one_ends_the_other(venue, owner):
    oids = bracket(owner)
    venue.control(marks={"BTC": "99500"})
    assert [owner.status(oid) for oid in oids] == ["open"] * 3
    venue.control(marks={"BTC": "90000"})
    assert [owner.status(oid) for oid in oids] == ["filled", "open", "open"]
    venue.control(marks={"BTC": "85000"})
    assert [owner.status(oid) for oid in oids] == ["filled", "siblingFilledCanceled", "filled"]
    assert owner.positions() == {}


def test_children_go_with_a_cancelled_parent(owner):
    oids = bracket(owner)
    assert owner.act("cancel", cancels=[{"a": 3, "o": oids[0]}]) == ["success"]
    assert [owner.status(oid) for oid in oids] == ["canceled"] * 3


def test_size_zero_stop_closes_the_whole_position_and_strands_other_exits(venue, owner):
    owner.order(px="100000")
    stop = owner.spec("sell", sz="0", r=True, sl="95000")
    assert owner.act("order", orders=[stop], grouping="positionTpsl") == ["waitingForTrigger"]
    owner.order(px="100000")
    exit, opening = owner.rest("sell", "120000", r=True), owner.rest("sell", "120000")
    venue.control(marks={"BTC": "94000"})
    assert owner.ask("userFills")[0]["sz"] == "0.02"
    assert (owner.status(exit), owner.status(opening)) == ("reduceOnlyCanceled", "open")


def test_plain_trigger_opens_a_position(venue, owner):
    oid = owner.rest(px="105000", tif=None, sl="105000")
    venue.control(marks={"BTC": "106000"})
    assert [row["status"] for row in owner.ask("historicalOrders")][:2] == ["open", "triggered"]
    venue.control(marks={"BTC": "104000"})
    assert (owner.status(oid), owner.positions()) == ("filled", {"BTC": "0.01"})


def test_modify(owner):
    def modify(oid, spec, **flag):
        return owner.act("batchModify", modifies=[{"oid": oid, "order": spec}], **flag)[0]

    first = owner.rest(c=CLOID)
    for invalid in (owner.spec("sell", "110000"), owner.spec(tif="Ioc"), owner.spec(tp="90000")):
        assert modify(first, invalid) == {"error": "Attempted to modify to invalid new order"}
    second = modify(CLOID, owner.spec(sz="0.02", c=CLOID))["resting"]["oid"]
    assert (owner.status(first), owner.status(CLOID)) == ("canceled", "open")
    assert owner.act("modify", oid=first, order=owner.spec()).startswith("Cannot modify")
    assert "Post only" in modify(second, owner.spec(px="100000"))["error"]
    assert owner.ask("openOrders") == []
    assert "filled" in modify(second, owner.spec(px="100000"), a=True)
    assert owner.act("modify", oid=owner.rest(), order=owner.spec(px="91000")) == "ok"


def test_reused_cloid_names_the_newest_order(owner):
    oids = [owner.rest(c=CLOID), owner.rest(c=CLOID)]
    assert owner.ask("orderStatus", oid=CLOID)["order"]["order"]["oid"] == oids[1]
    assert "error" in owner.act("cancel", cancels=[{"a": 4, "o": oids[0]}])[0]
    assert owner.act("cancelByCloid", cancels=[{"asset": 3, "cloid": CLOID}] * 3) == [
        "success",
        "success",
        {"error": "Order was never placed, already canceled, or filled. asset=3"},
    ]
    assert owner.ask("orderStatus", oid=1) == {"status": "unknownOid"}


def test_leverage(owner):
    def update(leverage, is_cross=True, asset=3):
        return owner.act("updateLeverage", asset=asset, isCross=is_cross, leverage=leverage)

    assert owner.ask("activeAssetData", coin="BTC")["leverage"] == {"type": "cross", "value": 20}
    assert (update(0), update(41)) == ("Invalid leverage value",) * 2
    assert update(2, asset=110001) == "Cross margin is not allowed for this asset."
    assert update(5, False) == "ok"
    owner.order(px="100000", sz="2")
    assert update(5) == "Cannot switch leverage type with open position."
    assert update(1, False).startswith("Insufficient margin")
    leverage = owner.ask("activeAssetData", coin="BTC")["leverage"]
    assert leverage == {"type": "isolated", "value": 5, "rawUsd": "-160000.0"}


def test_dexes_are_reported_apart_and_sum_to_one_balance(venue, owner):
    owner.order(px="400", sz="1", asset=110000)
    owner.rest(px="390", sz="1", asset=110000)
    assert (owner.positions(), owner.positions("xyz")) == ({}, {"xyz:TSLA": "1.0"})
    assert (len(owner.ask("openOrders")), len(owner.ask("openOrders", dex="xyz"))) == (0, 1)
    assert (owner.equity(), owner.equity("xyz")) == ("99959.82", "40.0")
    assert [venue.info("meta", dex=dex)["collateralToken"] for dex in ("xyz", "flx")] == [0, 2]


def test_history_is_capped_and_paged(venue, owner):
    batch = {"orders": [owner.spec(px="100000", sz="0.0001")] * 2001, "grouping": "na"}
    oids = [status["filled"]["oid"] for status in owner.act("order", **batch)]
    assert venue.requests()[-1]["weight"] == 51
    assert [fill["oid"] for fill in owner.ask("userFillsByTime", startTime=0)] == oids[:2000]
    assert venue.requests()[-1]["weight"] == 120
    assert owner.ask("userFillsByTime", startTime=0, endTime=1) == []
    history = owner.ask("historicalOrders")
    assert (len(history), history[0]["order"]["oid"]) == (2000, oids[-1])
    assert owner.status(oids[0]) == "filled"


@pytest.mark.parametrize(
    "query", ["historicalOrders", "openOrders", "frontendOpenOrders", "userFills", "extraAgents"]
)
def test_rows_have_the_fields_of_the_recorded_ones(owner, agent, query):
    owner.order(px="100000")
    owner.rest()
    recorded, ours = vectors(f"hyperliquid/{query}.json")[0], owner.ask(query)[0]
    for theirs, mine in ((recorded, ours), (recorded.get("order", {}), ours.get("order"))):
        for field, value in theirs.items():
            assert value is None or type(mine[field]) is type(value), field


@pytest.mark.parametrize(("coin", "mark"), [("BTC", 100_000), ("kPEPE", 0.01)])
def test_candles_join_up_and_end_at_the_mark(venue, coin, mark):
    now = venue.control()["time"]
    req = {"coin": coin, "interval": "1d", "startTime": now - 20 * 86_400_000, "endTime": now * 2}
    candles = venue.info("candleSnapshot", req=req)
    assert len(candles) >= 21
    assert float(candles[-1]["c"]) == mark
    assert [c["c"] for c in candles[:-1]] == [c["o"] for c in candles[1:]]
    for candle in candles:
        low, first, last, high = (float(candle[field]) for field in "loch")
        assert 0.95 * mark < low <= min(first, last) <= max(first, last) <= high < 1.05 * mark
    venue.control(advanceMs=7_200_000)
    assert venue.info("candleSnapshot", req=req)[:20] == candles[:20]
