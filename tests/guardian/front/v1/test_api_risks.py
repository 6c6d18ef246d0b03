"""An agent is told what its stop would lose, what no stop covers, and why a position is gone."""

import time

import pytest

from tests.guardian.front.v1.rig import BUY, failure, running
from tests.support.owner import ROOMY
from tests.support.trading import eventually, place, signed, stop

LIMITS = ROOMY | {"markets": "BTC, ETH, SOL, xyz:TSLA", "max_order_usd": "1100"}
ETH = {"market": "ETH", "side": "buy", "size": "0.2475"}
CLOSES_OUT = {"format": 2, "max_loss_usd": "60", "closes_at_max_loss": True}


@pytest.fixture
def rig(tmp_path):
    with running(tmp_path, LIMITS) as rig:
        yield rig


def position(rig):
    (held,) = rig.state()["positions"]
    return held


def set_stop(rig, market, price):
    return rig.call("POST", "/v1/stops", {"market": market, "stop_loss": price})


def gone(rig):
    """The cause in the state, which is also that of the newest fill."""
    (closed,) = eventually(lambda: rig.state().get("closed_positions"))
    fill = rig.ok("GET", "/v1/fills")["fills"][0]
    assert (fill["cause"], fill["price"]) == (closed["cause"], closed["price"])
    return closed["cause"], fill["closed_pnl_usd"]


@pytest.mark.parametrize(("side", "near", "far"), [("buy", 3950, 3900), ("sell", 4050, 4100)])
def test_every_answer_gives_the_same_loss_at_the_stop(rig, side, near, far):
    order = ETH | {"side": side, "stop_loss": str(near)}
    for answer in (rig.preview(order)[1], placed := rig.placed(order), position(rig)):
        assert (answer["loss_at_stop_usd"], answer["warnings"]) == ("12.38", [])  # 0.2475 x 50.
    assert list(placed).index("average_price") < list(placed).index("price")
    _, moved = set_stop(rig, "ETH", str(far))
    assert moved["loss_at_stop_usd"] == position(rig)["loss_at_stop_usd"] == "24.75"
    assert moved["status"] == "done"
    assert moved["warnings"] == [
        "the stop-loss is wider now: it would lose 24.75 USD, and not 12.38"
    ]

    rig.venue.control(marks={"ETH": str(8000 - far)})
    assert set_stop(rig, "ETH", str(8000 - near))[1]["loss_at_stop_usd"] == "-12.37"
    assert rig.ok("POST", "/v1/close", {"market": "ETH"})["closed_pnl_usd"] == "24.75"
    assert gone(rig) == ("order", "24.75")


@pytest.mark.parametrize(
    ("changes", "meant"),
    [
        ({"stop_loss": "2"}, "send 98000 for 2% away"),
        ({"stop_loss": "2", "side": "sell"}, "send 102000 for 2% away"),
        ({"stop_loss": "0.02"}, "98000 for 2% away"),
        ({"stop_loss": "9500"}, "send 95000 if its decimal point slipped"),
        ({"stop_loss": "1050000", "side": "sell"}, "send 105000 if"),
        ({"take_profit": "5", "side": "sell"}, "send 95000 for 5% away"),
    ],
)
def test_a_slip_is_refused_with_the_price_that_was_probably_meant(shared_rig, changes, meant):
    reply = shared_rig.order(BUY | changes)
    assert failure(reply) == (409, "bad-trigger", False)
    assert meant in reply[1]["error"]["hint"]


def test_a_slip_replaces_no_good_stop_and_a_far_stop_is_priced(rig):
    rig.placed(ETH | {"stop_loss": "3950"})
    status, answer = set_stop(rig, "ETH", "395")
    assert status == 409 and "send 3950 " in answer["error"]["hint"]
    assert [order["triggerPx"] for order in rig.at_venue()] == ["3950.0"]
    warnings = set_stop(rig, "ETH", "2000")[1]["warnings"]
    assert warnings[0] == "the stop-loss at 2000 is 50% from the entry, and would lose 495 USD"


def test_a_stop_past_the_liquidation_is_named_and_so_is_the_liquidation(rig):
    rig.ok("POST", "/v1/leverage", {"market": "BTC", "leverage": 3, "mode": "isolated"})
    order = {"market": "BTC", "side": "buy", "size": "0.01", "stop_loss": "55000"}
    answers = rig.preview(order)[1], rig.placed(order), set_stop(rig, "BTC", "55000")[1]
    for answer in (*answers, position(rig)):
        (warning,) = answer["warnings"]
        assert "liquidated first, at about 67511, which loses 324.90 USD or more" in warning
    rig.venue.control(liquidation=True, marks={"BTC": "67520"})
    assert position(rig)["size"] == "0.01"
    rig.venue.control(marks={"BTC": "67500"})
    assert gone(rig) == ("liquidation", "-325")


def test_a_position_that_outgrows_its_stop_says_what_is_exposed(rig):
    rig.placed(ETH | {"stop_loss": "3950"})
    said = "no stop-loss covers 0.2475 of the 0.495 ETH, which is worth 990 USD"
    for answer in (rig.preview(ETH)[1], rig.placed(ETH), position(rig)):
        assert answer["loss_at_stop_usd"] is None and said in answer["warnings"][-1]
    assert set_stop(rig, "ETH", "3950")[1]["loss_at_stop_usd"] == "24.75"
    assert rig.placed(ETH)["warnings"] == position(rig)["warnings"] == []


def test_a_stop_that_fills_in_part_leaves_a_warning_for_the_owner(rig):
    rig.placed(ETH | {"stop_loss": "3950"})
    assert rig.state()["warning"] is None
    rig.venue.control(depth={"ETH": "0.05"})
    rig.venue.control(marks={"ETH": "3940"})
    warning = eventually(lambda: rig.state()["warning"])
    assert warning == "a stop-loss fired, but 0.1975 ETH is still open with none"
    assert "worth 778.15 USD" in position(rig)["warnings"][0]
    rig.restart()
    assert eventually(lambda: rig.state()["warning"]) == warning
    set_stop(rig, "ETH", "3900")
    assert rig.state()["warning"] is None


def test_each_part_that_fills_later_has_a_stop_until_the_attached_one_takes_over(rig):
    def fill(size):
        rig.venue.control(fill=[{"user": rig.owner.address, "oid": oid, "size": size}])

    def stops():
        return sorted(o["sz"] for o in rig.at_venue() if o["triggerPx"] == "3000.0")

    order = {"market": "ETH", "side": "buy", "size": "0.2", "price": "3900", "stop_loss": "3000"}
    oid = rig.placed(order)["oid"]
    fill("0.05")
    eventually(lambda: stops() == ["0.05", "0.2"], 8)  # The attached one is listed while it waits.
    rig.restart()
    fill("0.07")
    eventually(lambda: stops() == ["0.05", "0.07", "0.2"], 8)
    fill("0.08")
    eventually(lambda: stops() == ["0.2"], 8)


def test_a_part_that_needed_no_stop_puts_none_on_a_later_position(rig):
    rig.placed(ETH | {"side": "sell"})
    oid = rig.placed(ETH | {"size": "0.2", "price": "3900", "stop_loss": "3000"})["oid"]
    time.sleep(0.6)  # The guardian looks at such orders twice a second.
    rig.venue.control(fill=[{"user": rig.owner.address, "oid": oid, "size": "0.05"}])
    time.sleep(1.1)
    rig.ok("POST", "/v1/cancel", {})
    rig.ok("POST", "/v1/close", {"market": "ETH"})
    assert rig.placed(ETH)["status"] == "filled"
    time.sleep(1.1)
    assert rig.at_venue() == []


def test_the_part_of_a_limit_order_that_fills_has_a_stop_that_outlives_a_freeze(rig):
    rig.venue.control(marks={"SOL": "200"}, depth={"SOL": "4"})
    order = {"market": "SOL", "side": "buy", "size": "4.98", "price": "200.5", "stop_loss": "190"}
    eventually(lambda: rig.state()["markets"]["SOL"]["mark"] == "200")
    placed = rig.placed(order, key="k")
    assert (placed["status"], placed["filled_size"]) == ("resting", "4")
    stops = [(each["size"], each["awaits_fill"]) for each in placed["attached"]]
    assert stops == [("4.98", True), ("4", False)]
    assert (rig.placed(order, key="k"), rig.sent()) == (placed, 2)
    assert position(rig)["loss_at_stop_usd"] == "40"
    rig.ok("POST", "/v1/freeze")
    eventually(lambda: [(o["sz"], o["triggerPx"]) for o in rig.at_venue()] == [("4.0", "190.0")])


def test_the_part_of_a_market_order_that_fills_has_its_stop(rig):
    rig.venue.control(depth={"BTC": "0.0002"})
    order = BUY | {"stop_loss": "90000", "take_profit": "110000"}
    placed = rig.placed(order, key="k")
    assert (placed["filled_size"], placed["loss_at_stop_usd"]) == ("0.0002", "2")
    assert placed["warnings"] == ["only 0.0002 of 0.00049 filled; read the state"]
    take_profit, stop_loss = placed["attached"]
    assert "was not placed" in take_profit["error"] and stop_loss["error"] is None
    assert rig.placed(order, key="k") == placed
    assert [(o["sz"], o["cloid"]) for o in rig.at_venue()] == [("0.0002", stop_loss["cloid"])]


def test_a_freeze_names_the_stop_that_goes_with_an_opening_that_filled_later(rig):
    oid = rig.placed(BUY | {"price": "90000", "stop_loss": "80000"})["oid"]
    rig.venue.control(fill=[{"user": rig.owner.address, "oid": oid, "size": "0.0003"}])
    eventually(lambda: rig.state()["positions"])
    assert position(rig)["warnings"][0].startswith("no stop-loss covers the 0.0003 BTC")
    assert rig.ok("POST", "/v1/freeze")["warnings"][0].startswith(f"0.0003 of order {oid} had")


@pytest.mark.parametrize(
    ("mark", "cause", "made"), [("3940", "stop_loss", "-14.85"), ("4110", "take_profit", "27.225")]
)
def test_a_client_learns_that_its_stop_closed_it_also_after_a_restart(rig, mark, cause, made):
    rig.placed(ETH | {"stop_loss": "3950", "take_profit": "4100"})
    rig.state()
    rig.venue.control(marks={"ETH": mark})
    assert gone(rig) == (cause, made)
    rig.restart()
    assert gone(rig) == (cause, made)
    message = rig.call("POST", "/v1/close", {"market": "ETH"})[1]["error"]["message"]
    assert message.endswith(f"at {mark}, by your {cause.replace('_', '-')}")


def test_a_client_learns_that_another_closed_its_position_and_sees_no_other_trade(rig):
    rig.placed(ETH)
    rig.ok("POST", "/v1/close", {"market": "ETH"}, secret=rig.other)
    assert gone(rig) == ("other_client", "0")
    rig.placed(ETH, secret=rig.other)
    rig.ok("POST", "/v1/close", {"market": "ETH"}, secret=rig.other)
    assert [each["cause"] for each in rig.ok("GET", "/v1/fills")["fills"]] == [
        "other_client",
        "order",
    ]


def test_a_client_is_warned_of_the_close_out_and_learns_of_it(tmp_path):
    with running(tmp_path, LIMITS | CLOSES_OUT) as rig:
        (warning,) = rig.preview(ETH | {"stop_loss": "3600"})[1]["warnings"]
        assert "would not be reached: after about 60 USD more of loss" in warning
        rig.placed(ETH)
        rig.venue.control(marks={"ETH": "3000"})  # A jump that passes any stop at the venue.
        assert gone(rig) == ("close_out", "-247.5")


def test_a_stop_from_outside_is_never_shown_as_a_limit_order(rig):
    rig.placed()
    rig.state()
    kinds = []
    for count in range(1, 7):
        action = place(stop(str(90000 + count), "85000"))
        nonce = rig.venue.control()["time"] + count
        rig.venue.post("/exchange", signed(rig.owner.secret, action, nonce))
        orders = eventually(lambda n=count: rig.state()["open_orders"][n - 1 :])
        kinds.append(orders[0]["kind"])
    assert kinds[0] == "stop_loss" and set(kinds) <= {"stop_loss", "unknown"}


def test_each_dex_has_its_own_balance(rig):
    rig.placed(BUY | {"market": "xyz:TSLA", "usd": "300"})
    rig.placed()
    state = rig.state()
    main, xyz = (
        rig.venue.info("clearinghouseState", user=rig.owner.address, dex=dex)["marginSummary"]
        for dex in ("", "xyz")
    )
    assert state["equity_usd"] == state["markets"]["BTC"]["equity_usd"]
    assert float(state["equity_usd"]) == float(main["accountValue"]) < 99_950
    assert float(state["markets"]["xyz:TSLA"]["equity_usd"]) == float(xyz["accountValue"]) < 101
    (warning,) = rig.preview(BUY | {"market": "xyz:TSLA", "usd": "900"})[1]["warnings"]
    assert "the balance on the xyz dex is" in warning


def test_the_room_that_the_state_gives_passes_and_no_more(tmp_path):
    limits = LIMITS | {"max_position_usd": "1200", "max_position_total_usd": "2000", "format": 2}
    with running(tmp_path, limits) as rig:
        rig.placed(ETH)
        state = eventually(
            lambda: (now := rig.state())["headroom"]["position_usd"] == "210" and now
        )
        for market, usd in (("ETH", 210), ("BTC", 1010)):
            assert state["markets"][market]["max_buy_usd"] == str(usd)
            assert rig.preview(BUY | {"market": market, "usd": str(usd)})[0] == 200
            assert rig.preview(BUY | {"market": market, "usd": str(usd + 2)})[0] == 403
