"""Looking after a position: market data, fills, partial closes, cancels, freezing and reasons."""

import json
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from journal.reading import ledger_path, stored_rows
from owner.journal import entry_line
from tests.guardian.front.v1.rig import BUY, failure
from tests.support.trading import eventually

RESTING = BUY | {"price": "90000"}


def test_a_market_is_described_from_the_guardians_own_reading(shared_rig):
    rig = shared_rig
    found = rig.ok("GET", "/v1/markets/BTC?candles=15&interval=1d")
    assert (found["bid"], found["mark"], found["ask"]) == ("99999", "100000", "100001")
    assert (found["lot"], found["change_24h_percent"], found["allowed"]) == ("0.00001", "0", True)
    times = [candle["at"] for candle in found["candles"]]
    assert len(times) == 15 and times == sorted(times) and times[-1][:10] == found["now"][:10]
    for side in ("buy", "sell"):
        assert rig.preview(BUY | {"side": side, "usd": found["least_order_usd"]})[0] == 200
    rig.ok("GET", "/v1/markets/SOL")
    asked = rig.sent("metaAndAssetCtxs")
    rig.fault("nonsense", "/info", type="l2Book", count=1)
    found = rig.ok("GET", "/v1/markets/SOL")
    assert (found["allowed"], found["bid"], len(found["warnings"])) == (False, None, 1)
    assert rig.sent("metaAndAssetCtxs") == asked
    assert rig.call("GET", "/v1/markets/btc")[1]["error"]["hint"].endswith("send BTC")


def test_a_close_lists_what_rests_and_cancel_takes_only_the_callers_openings(rig):
    rig.placed(BUY | {"usd": "100", "stop_loss": "80000"})
    mine, theirs = rig.placed(RESTING)["oid"], rig.placed(RESTING, secret=rig.other)["oid"]
    elsewhere = rig.placed(BUY | {"market": "ETH", "price": "2000"})["oid"]
    _, refused = rig.call("POST", "/v1/close", {"market": "BTC", "percent": 5})
    assert refused["error"]["hint"].endswith("close a larger part, or all of it")
    closed = rig.ok("POST", "/v1/close", {"market": "BTC", "percent": "50"})
    assert closed["filled_size"] == "0.00049" and closed["warnings"][0].endswith(f": {mine}")
    rests = {(order["kind"], order["client"]) for order in closed["resting"]}
    assert rests == {("limit", "llm"), ("limit", "other"), ("stop_loss", "llm")}

    cancelled = rig.ok("POST", "/v1/cancel", {"market": "BTC"}, key="k")
    assert (cancelled["status"], cancelled["cancelled"]) == ("done", [mine])
    later = rig.placed(RESTING)["oid"]
    assert rig.ok("POST", "/v1/cancel", {"market": "BTC"}, key="k") == cancelled
    assert rig.ok("POST", "/v1/cancel", {})["cancelled"] == [elsewhere, later]
    assert rig.ok("POST", "/v1/cancel")["sent"] is False
    assert [order["oid"] for order in rig.at_venue() if not order["reduceOnly"]] == [theirs]
    assert len(rig.at_venue()) == 2

    rig.fault("nonsense", "/info", type="frontendOpenOrders", count=1)
    closed = rig.ok("POST", "/v1/close", {"market": "BTC"})
    assert closed["status"] == "filled" and "could not be read back" in closed["warnings"][0]


@pytest.mark.parametrize("by_id", [False, True])
def test_the_stop_of_a_partly_filled_opening_is_not_shown_as_cover(rig, by_id):
    def stops():
        return {(o["trigger_price"], o["awaits_fill"]) for o in rig.state()["open_orders"]}

    rig.placed(BUY | {"usd": "20", "stop_loss": "70000"})
    oid = rig.placed(RESTING | {"stop_loss": "80000"})["oid"]
    rig.venue.control(fill=[{"user": rig.owner.address, "oid": oid, "size": "0.0003"}])
    eventually(
        lambda: stops() == {(None, False), ("70000", False), ("80000", True), ("80000", False)}
    )
    eventually(lambda: "0.00025" in [order["size"] for order in rig.state()["open_orders"]])
    done = rig.ok("DELETE", f"/v1/orders/{oid}") if by_id else rig.ok("POST", "/v1/cancel")
    assert done["status"] == "done" and done["warnings"][0].startswith(f"0.0003 of order {oid}")
    assert sorted(order["triggerPx"] for order in rig.at_venue()) == ["70000.0", "80000.0"]


def test_two_quick_halves_leave_a_quarter_though_the_readings_lag(rig):
    rig.placed({"market": "BTC", "side": "buy", "size": "0.0008"})
    eventually(lambda: rig.state()["positions"])
    rig.venue.control(readLagMs={"*": 3000}, feedFaults=[{"lagMs": 3000}])
    halves = [rig.ok("POST", "/v1/close", {"market": "BTC", "percent": 50}) for _ in range(2)]
    assert [half["filled_size"] for half in halves] == ["0.0004", "0.0002"]


def test_fills_are_the_callers_own_and_newest_first_also_after_a_restart(rig):
    first = rig.placed()
    rig.placed(secret=rig.other)
    rig.placed(BUY | {"market": "ETH"})
    rig.ok("POST", "/v1/close", {"market": "BTC"})
    rig.restart()
    page = rig.ok("GET", "/v1/fills")
    seen = [(fill["market"], fill["side"]) for fill in page["fills"]]
    assert (seen, page["more"]) == ([("BTC", "sell"), ("ETH", "buy"), ("BTC", "buy")], False)
    assert page["fills"][2]["fee_usd"] == "0.02205"
    page = rig.ok("GET", "/v1/fills?market=BTC&limit=1")
    assert (len(page["fills"]), page["more"]) == (1, True)
    found = rig.ok("GET", f"/v1/orders/{first['oid']}")
    assert (found["filled_size"], found["average_price"]) == ("0.00049", "100000")


def test_a_repeat_is_marked_and_a_like_order_is_warned_of(rig):
    def replayed():
        headers = {"Authorization": f"Bearer {rig.secret}", "Idempotency-Key": "k"}
        request = Request(f"{rig.url}/v1/orders", json.dumps(BUY).encode(), headers)
        with build_opener(ProxyHandler({})).open(request) as reply:
            return reply.headers["Idempotent-Replayed"]

    assert rig.preview()[1]["warnings"] == []
    assert (replayed(), replayed(), rig.sent()) == (None, "true", 1)
    assert "you placed a like buy of 0.00049" in rig.preview()[1]["warnings"][0]
    assert rig.preview(BUY | {"usd": "20"})[1]["warnings"] == []
    assert "counts as an opening" in rig.preview(BUY | {"side": "sell"})[1]["warnings"][0]


def test_a_client_freezes_only_itself_and_reasons_reach_the_journal_as_text(rig):
    rig.placed(BUY | {"reason": "上がる\n\x1b[2J"})
    for reason in (f"key {rig.secret.upper()}", "x" * 501, "\ud800"):
        assert failure(rig.order(BUY | {"reason": reason})) == (400, "malformed", False)
    for _ in range(2):
        assert rig.ok("POST", "/v1/freeze", {"reason": "lost\x1b[2J"})["status"] == "frozen"
    assert failure(rig.order()) == (403, "frozen", False)
    rig.placed(secret=rig.other)
    rig.ok("POST", "/v1/close", {"market": "BTC", "percent": 50})
    entries = rig.ok("GET", "/v1/journal")["entries"]
    assert entries[-1]["request"]["body"]["reason"] == "上がる\n\x1b[2J"
    rig.stop()
    text = "\n".join(map(entry_line, stored_rows(ledger_path(rig.home))))
    assert text.count("reason-for-freezing: llm: lost") == 1 and "\x1b" not in text
