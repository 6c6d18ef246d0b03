from datetime import UTC, datetime, timedelta

import pytest

from agentkey.clients import remove_client
from tests.guardian.front.v1.rig import BUY, failure, running


def reasons(rig, **more):
    health = rig.ok("GET", "/health", **more)
    assert health["can_trade"] == (not health["reasons"])
    return [reason["code"] for reason in health["reasons"]]


def test_the_state_holds_all_that_a_decision_needs(rig):
    rig.home.write("policy.toml", b'max-order = 80\n[clients.llm]\nmarkets = "BTC"')
    rig.placed(secret=rig.other)
    state = rig.state()
    now = datetime.fromisoformat(state["now"])
    midnight = datetime.combine(now.date() + timedelta(1), datetime.min.time(), UTC)
    assert datetime.fromisoformat(state["headroom"].pop("resets_at")) == midnight
    assert state["headroom"] == {
        "orders": 19,
        "notional_usd": "450.51",
        "position_usd": "451",
        "loss_usd": None,
        "term_loss_usd": None,
        "loss_limit_opening_usd": None,
    }
    assert (state["client"], state["account"], state["days_left"]) == ("llm", rig.owner.address, 89)
    assert state["limits"]["max-order"] == {"value": "80 USD", "source": "policy"}
    assert state["limits"]["markets"] == {"value": "BTC", "source": "client"}
    assert state["limits"]["max-position"] == {"value": "500 USD", "source": "mandate"}
    assert state["equity_usd"] == "99999.97795"  # Less 0.045% of 49 USD.
    btc = {"mark": "100000", "leverage": 3, "mode": "cross", "size_decimals": 5}
    btc |= {"equity_usd": "99999.97795", "max_buy_usd": "80", "max_sell_usd": "80"}
    assert state["markets"] == {"BTC": btc}


def test_a_market_of_another_dex_is_shown_traded_and_closed(tmp_path):
    with running(tmp_path, {"markets": "BTC, xyz:TSLA"}) as rig:
        rig.placed(BUY | {"market": "xyz:TSLA", "side": "sell"})
        assert [(p["market"], p["side"]) for p in rig.state()["positions"]] == [
            ("xyz:TSLA", "short")
        ]
        assert rig.ok("POST", "/v1/close", {"market": "xyz:TSLA"})["side"] == "buy"


def test_health_names_why_nothing_can_open(rig):
    assert reasons(rig) == reasons(rig, secret=None) == []
    rig.home.write("policy.toml", b"[clients.llm]\nmax-daily-orders = 1")
    rig.placed()
    assert (reasons(rig), reasons(rig, secret=rig.other)) == (["daily-orders-spent"], [])
    rig.home.write("policy.toml", b"")
    rig.home.write("frozen", b"")
    assert reasons(rig, secret=None) == ["frozen", "state-unreadable"]


def test_health_warns_that_the_term_is_ending_and_then_says_that_it_has(tmp_path):
    with running(tmp_path, {"days": 30}) as rig:
        assert rig.ok("GET", "/health")["warning"] is None
        rig.venue.control(advanceMs=29 * 86_400_000)
        rig.restart()
        health = rig.ok("GET", "/health")
        assert health["can_trade"] and "ends" in health["warning"]
        rig.venue.control(advanceMs=2 * 86_400_000)
        rig.restart()
        assert "mandate-expired" in reasons(rig)


@pytest.mark.usefixtures("impatient")
def test_health_fails_while_the_venue_does_not_answer(rig):
    rig.venue.control(feeds=False, faults=[{"path": "/info", "kind": "status", "status": 500}])
    rig.restart()
    assert reasons(rig) == ["stale-data"]
    assert failure(rig.call("GET", "/v1/state")) == (403, "stale-data", False)
    assert failure(rig.order()) == (403, "stale-data", False)


def test_a_client_reads_its_own_journal_and_no_other(rig):
    oid = rig.placed(key="mine")["oid"]
    rig.order(BUY | {"usd": "101.5"}, key="large")
    rig.order(BUY | {"market": "NOPE"})
    rig.placed(BUY | {"usd": "77"}, key="theirs", secret=rig.other)
    unjudged, refused, placed = rig.ok("GET", "/v1/journal")["entries"]
    assert "NOPE" in unjudged["request"] and unjudged["refused"].startswith("market-not-allowed")
    assert refused["refused"].startswith("order-too-large")
    assert (placed["idempotency_key"], placed["request"]["body"]["usd"]) == ("mine", "50")
    assert placed["answer"]["response"]["data"]["statuses"][0]["filled"]["oid"] == oid
    assert rig.ok("GET", "/v1/journal?limit=1")["entries"] == [unjudged]
    assert rig.ok("GET", "/v1/journal?key=mine")["entries"] == [placed]
    assert rig.ok("GET", "/v1/journal?key=theirs")["entries"] == []
    assert failure(rig.call("GET", "/v1/journal?client=other"))[0] == 400
    (theirs,) = rig.ok("GET", "/v1/journal", secret=rig.other)["entries"]
    assert theirs["idempotency_key"] == "theirs"


def test_a_removed_client_is_shut_out_at_once(rig):
    rig.placed(key="k")
    remove_client(rig.home, "llm")
    assert failure(rig.order(key="k")) == (401, "unauthorized", False)


def test_the_headroom_for_loss_shrinks_and_health_fails_at_its_end(tmp_path):
    with running(tmp_path, {"max_daily_loss_usd": "5"}) as rig:
        rig.placed()
        assert rig.state()["headroom"]["loss_usd"] == "4.97795"  # Less the fee.
        rig.venue.control(marks={"BTC": "85000"})
        rig.ok("POST", "/v1/close", {"market": "BTC"})
        assert (rig.state()["headroom"]["loss_usd"], reasons(rig)) == ("0", ["daily-loss-reached"])
