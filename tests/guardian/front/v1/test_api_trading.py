import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.guardian.front.v1.rig import BUY, failure, running
from tests.support.guardians import sdk
from tests.support.owner import Owner
from tests.support.trading import eventually

RESTING = {"market": "BTC", "side": "buy", "size": "0.0005", "price": "90000"}


def fault(rig, kind, path="/exchange", **more):
    rig.venue.control(faults=[{"path": path, "kind": kind, **more}])


def test_a_position_is_opened_shown_and_closed(rig):
    placed = rig.placed()
    assert (placed["status"], placed["sent"], placed["filled_size"]) == ("filled", True, "0.00049")
    (held,) = rig.state()["positions"]
    assert (held["market"], held["side"], held["size"]) == ("BTC", "long", "0.00049")
    closed = rig.ok("POST", "/v1/close", {"market": "BTC"})
    assert (closed["side"], closed["filled_size"], closed["counted_usd"]) == (
        "sell",
        "0.00049",
        "0",
    )
    assert rig.state()["positions"] == []
    assert failure(rig.call("POST", "/v1/close", {"market": "BTC"})) == (409, "no-position", False)


@pytest.mark.usefixtures("impatient")
def test_close_does_not_deny_a_position_that_it_could_not_read(rig):
    rig.venue.control(feeds=False)
    fault(rig, "status", "/info", status=500)
    assert failure(rig.call("POST", "/v1/close", {"market": "BTC"})) == (403, "stale-data", False)
    rig.placed()
    assert failure(rig.call("GET", "/v1/state")) == (403, "stale-data", False)
    by_size = {"market": "BTC", "side": "sell", "size": "1", "reduce_only": True}
    assert rig.placed(by_size)["filled_size"] == "0.00049"


def test_close_goes_by_its_own_fill_while_no_reading_shows_it(rig):
    rig.lower_leverage()
    rig.venue.control(freezeInfo=True)
    rig.placed()
    assert rig.ok("POST", "/v1/close", {"market": "BTC"})["filled_size"] == "0.00049"


@pytest.mark.parametrize("name", ["oid", "cloid"])
def test_a_resting_order_is_looked_up_and_cancelled(rig, name):
    placed = rig.placed(RESTING)
    path = f"/v1/orders/{placed[name]}"
    found = rig.ok("GET", path)
    assert (placed["status"], found["status"], found["price"]) == ("resting", "open", "90000")
    assert (found.pop("filled_size"), found.pop("average_price")) == ("0", None)
    assert rig.state()["open_orders"] == [found]
    assert rig.ok("DELETE", path, key="c") == rig.ok("DELETE", path, key="c")
    assert (rig.ok("GET", path)["status"], rig.sent("cancel")) == ("canceled", 1)
    assert failure(rig.call("DELETE", path)) == (409, "venue-rejected", True)
    assert failure(rig.call("GET", "/v1/orders/987654")) == (404, "not-found", False)


def test_attached_exits_show_at_once_are_not_counted_and_fire(rig):
    placed = rig.placed(BUY | {"take_profit": "110000", "stop_loss": "70000"})
    assert [(a["kind"], a["error"]) for a in placed["attached"]] == [
        ("take_profit", None),
        ("stop_loss", None),
    ]
    state = rig.state()
    shown = {(o["trigger_price"], o["reduce_only"]) for o in state["open_orders"]}
    assert (shown, state["headroom"]["orders"]) == ({("110000", True), ("70000", True)}, 19)
    rig.ok("DELETE", f"/v1/orders/{placed['attached'][0]['cloid']}")
    rig.venue.control(marks={"BTC": "69000"})
    assert rig.venue.info("clearinghouseState", user=rig.owner.address)["assetPositions"] == []


@pytest.mark.parametrize(
    ("side", "price", "target"), [("buy", "80000", "81000"), ("sell", "120000", "119000")]
)
def test_an_entry_far_from_the_mark_can_carry_a_take_profit(rig, side, price, target):
    placed = rig.placed(RESTING | {"side": side, "price": price, "take_profit": target})
    assert placed["attached"][0]["trigger_price"] == target


def test_leverage_and_margin_mode_are_set_within_the_limit(rig):
    def setting(**body):
        rig.ok("POST", "/v1/leverage", {"market": "ETH", **body})
        return rig.venue.info("activeAssetData", user=rig.owner.address, coin="ETH")["leverage"]

    assert setting(leverage=2, mode="isolated").items() >= {"value": 2, "type": "isolated"}.items()
    assert setting(leverage=3).items() >= {"value": 3, "type": "isolated"}.items()
    reply = rig.call("POST", "/v1/leverage", {"market": "ETH", "leverage": 4})
    assert failure(reply) == (403, "leverage-too-high", False)


def test_a_retry_gets_the_first_answer_also_after_a_restart(rig):
    first, refused = rig.order(key="one"), rig.order(BUY | {"usd": "150"}, key="two")
    rig.owner.amend(rig.home, max_order_usd="200")
    rig.venue.control(marks={"BTC": "95000"})
    for _ in range(2):
        assert rig.order(dict(reversed(BUY.items())), key="one") == first
        assert rig.order(BUY | {"usd": "150"}, key="two") == refused
        assert failure(rig.order(BUY | {"usd": "51"}, key="one")) == (409, "key-reused", False)
        assert failure(rig.call("POST", "/v1/close", {"market": "BTC"}, key="one"))[0] == 409
        rig.restart()
    assert (rig.sent(), rig.state()["headroom"]["orders"]) == (1, 19)


def test_retries_that_race_place_one_order(rig):
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: rig.placed(key="same"), range(8)))
    assert (replies, rig.sent()) == ([replies[0]] * 8, 1)


def test_each_client_has_its_own_keys(rig):
    assert rig.placed(key="k")["oid"] != rig.placed(key="k", secret=rig.other)["oid"]


@pytest.mark.usefixtures("impatient")
def test_a_lost_answer_says_sent_and_the_retry_learns_the_outcome(rig):
    rig.venue.control(
        feeds=False,
        faults=[
            {"path": "/exchange", "kind": "drop-reply"},
            {"path": "/info", "kind": "status", "status": 500, "type": "orderStatus"},
        ],
    )
    assert failure(rig.order(key="k")) == (504, "outcome-unknown", True)
    rig.venue.control(faults=[])
    eventually(lambda: rig.order(key="k")[0] != 504)
    assert rig.placed(key="k")["status"] == "filled"
    assert len(rig.venue.info("userFills", user=rig.owner.address)) == 1


@pytest.mark.usefixtures("impatient")
def test_a_429_leaves_an_order_in_doubt_and_counted(rig):
    rig.lower_leverage()
    fault(rig, "status", status=429)
    reply = rig.order()
    assert failure(reply) == (504, "outcome-unknown", True)
    assert "same Idempotency-Key" in reply[1]["error"]["hint"]
    assert rig.state()["headroom"]["orders"] == 19


@pytest.mark.usefixtures("impatient")
def test_an_exit_in_doubt_may_be_sent_again_at_once(rig):
    rig.placed()
    fault(rig, "status", status=429)
    reply = rig.call("POST", "/v1/close", {"market": "BTC"})
    assert failure(reply) == (504, "outcome-unknown", True)
    assert "a new key" in reply[1]["error"]["hint"]
    rig.venue.control(faults=[])
    assert rig.ok("POST", "/v1/close", {"market": "BTC"})["status"] == "filled"


def test_a_rejection_by_the_venue_says_sent_and_counts_nothing(rig):
    crossing = {"price": "100500", "post_only": True}
    assert failure(rig.order(BUY | crossing)) == (409, "venue-rejected", True)
    assert rig.state()["headroom"]["notional_usd"] == "500"


def test_a_preview_sends_counts_and_records_nothing(rig):
    before = rig.state()["headroom"]
    preview = rig.ok("POST", "/v1/orders?preview=true", BUY, key="k")
    assert (preview["status"], preview["sent"]) == ("preview", False)
    assert failure(rig.preview(BUY | {"usd": "500"})) == (403, "order-too-large", False)
    assert (rig.sent(), rig.state()["headroom"]) == (0, before)
    assert rig.ok("GET", "/v1/journal") == {"entries": []}
    placed = rig.placed(key="k")
    assert all(placed[name] == preview[name] for name in ("price", "size", "counted_usd"))


def test_a_refusal_has_the_limit_its_source_the_use_and_what_would_pass(rig):
    rig.home.write("policy.toml", b'[clients.llm]\nmax-daily-notional = "60 USD"')
    rig.placed(RESTING)
    assert rig.order(RESTING) == (
        403,
        {
            "error": {
                "code": "daily-notional-spent",
                "rule": "daily-notional-spent",
                "message": "the day's total stands at 45 USD and this adds 45 USD;"
                " the limit is 60 USD",
                "hint": "what would pass: an order worth 15 USD at most,"
                " with a new Idempotency-Key",
                "sent": False,
                "limit": "60",
                "source": "client",
                "used": "45",
                "asked": "45",
                "would_pass": {
                    "remedy": "smaller-order",
                    "text": "an order worth 15 USD at most",
                    "value": "15",
                },
            }
        },
    )


def amended(**limits):
    return lambda rig: rig.owner.amend(rig.home, **limits)


CASES = [
    (None, "BTC", "0.001", "100000", None),
    ("order-too-large", "BTC", "0.00101", "100000", None),
    ("market-not-allowed", "SOL", "0.1", "100", None),
    ("price-too-far", "BTC", "0.0005", "106010", None),
    ("leverage-too-high", "BTC", "0.0005", "90000", lambda rig: leverage_stays_too_high(rig)),
    ("position-too-large", "BTC", "0.0005", "90000", amended(max_position_usd="200")),
    ("daily-orders-spent", "BTC", "0.0005", "90000", amended(max_daily_orders=2)),
    ("daily-notional-spent", "BTC", "0.0005", "90000", amended(max_daily_notional_usd="200")),
    ("state-unreadable", "ETH", "0.01", "3000", lambda rig: broken_policy(rig)),
    ("frozen", "BTC", "0.0005", "90000", lambda rig: rig.home.write("frozen", b"")),
]


def leverage_stays_too_high(rig):
    rig.owner.amend(rig.home, max_leverage=2)
    rig.fault("nonsense", type="updateLeverage")


def broken_policy(rig):
    rig.owner.amend(rig.home)
    rig.home.write("policy.toml", b"max-odrer = 5")


def test_both_doors_give_one_verdict_and_neither_says_how_to_widen_a_limit(rig):
    bot = sdk(rig.url, rig.secret, rig.owner.address)
    for rule, market, size, price, prepare in CASES:
        if prepare:
            prepare(rig)
        status, plain = rig.order({"market": market, "side": "buy", "size": size, "price": price})
        signed = bot.order(market, True, float(size), float(price), {"limit": {"tif": "Gtc"}})
        if rule is None:
            assert (status, signed["status"]) == (200, "ok")
            continue
        error = plain["error"]
        assert (status, error["rule"], error["sent"]) == (403, rule, False)
        assert signed["response"].startswith(f"{rule}: {error['message']}")
        assert signed["response"].endswith(f"{error['would_pass']['text']}.")
        told = str([plain, rig.ok("GET", "/health"), rig.ok("GET", "/v1/journal")])
        assert not re.search(r"`mandate|amend|unfreeze|policy set|raise|widen|edit|password", told)
        assert str(rig.home.path) not in told
    assert rig.sent() == 2


def test_exits_pass_when_frozen_and_over_the_rate_limit(tmp_path):
    with running(tmp_path, requests_per_minute=3) as rig:
        assert rig.state()["requests_per_minute"] == 3
        oid, _ = rig.placed(RESTING)["oid"], rig.placed()
        exit_ = {"market": "BTC", "side": "sell", "size": "0.0002", "reduce_only": True}
        for reply in (rig.order(), rig.call("GET", "/v1/state"), rig.preview(exit_)):
            assert failure(reply) == (429, "rate-limited", False)
        rig.state(secret=rig.other)
        rig.ok("DELETE", f"/v1/orders/{oid}")  # First, since a freeze cancels it too.
        rig.home.write("frozen", b"")
        rig.placed(exit_)
        assert rig.ok("POST", "/v1/close", {"market": "BTC"})["filled_size"] == "0.00029"


def test_exits_use_up_none_of_the_rate_limit(tmp_path):
    with running(tmp_path, requests_per_minute=1) as rig:
        for _ in range(3):
            assert failure(rig.call("POST", "/v1/close", {"market": "BTC"}))[1] == "no-position"
        rig.placed()


def test_a_flood_of_queries_keeps_no_exit_from_going_out(tmp_path):
    with running(tmp_path, weight_per_minute=1200) as rig:
        rig.venue.control(feeds=False)
        stop = rig.placed(BUY | {"stop_loss": "90000"})["attached"][0]["cloid"]
        while rig.call("POST", "/info", {"type": "l2Book", "coin": "SOL"})[0] == 200:
            pass
        assert failure(rig.call("GET", "/v1/orders/1")) == (429, "rate-limited", False)
        rig.ok("DELETE", f"/v1/orders/{stop}")
        rig.ok("POST", "/v1/close", {"market": "BTC"})


def test_a_sub_accounts_orders_go_to_the_sub_account(tmp_path):
    owner, sub = Owner(), Owner().address
    control = {"subAccounts": {sub: owner.address}}
    with running(tmp_path, {"account": sub}, control, owner) as rig:
        rig.placed()
        assert (rig.state()["account"], len(rig.state()["positions"])) == (sub, 1)
        assert [len(rig.venue.info("userFills", user=u)) for u in (sub, owner.address)] == [1, 0]


def test_the_rate_limit_says_how_long_to_wait(tmp_path):
    with running(tmp_path, requests_per_minute=1) as rig:
        rig.state()
        with closing(HTTPConnection(rig.url.removeprefix("http://"))) as link:
            link.request("GET", "/v1/state", headers={"Authorization": f"Bearer {rig.secret}"})
            reply = link.getresponse()
            assert (reply.status, 0 < int(reply.headers["Retry-After"]) <= 60) == (429, True)
