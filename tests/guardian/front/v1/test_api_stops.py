from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.guardian.front.v1.rig import BUY, failure
from tests.support.trading import eventually


@pytest.fixture
def long(rig):
    rig.placed(BUY | {"stop_loss": "90000", "take_profit": "120000"})
    return rig


def move(rig, key=None, **stops):
    return rig.call("POST", "/v1/stops", {"market": "BTC"} | stops, key=key)


def triggers(rig, kind="Stop Market"):
    return [float(order["triggerPx"]) for order in rig.at_venue() if order["orderType"] == kind]


def test_a_stop_is_placed_before_the_old_one_is_cancelled_even_when_frozen(long):
    long.ok("POST", "/v1/freeze")
    status, moved = move(long, stop_loss="95000.00000000001")
    assert (status, moved["status"], moved["warnings"]) == (200, "done", [])
    assert (triggers(long), triggers(long, "Take Profit Market")) == ([95001], [120000])
    actions = [r["type"] for r in long.venue.requests() if r["path"] == "/exchange"]
    assert actions[-2] == "order" and actions[-1].startswith("cancel")
    shown = {(o["kind"], o["client"], o["size"], o["whole_position"]) for o in moved["resting"]}
    assert shown == {
        ("stop_loss", "llm", "0.00049", True),
        ("take_profit", "llm", "0.00049", False),
    }
    assert sorted(long.state()["open_orders"], key=str) == sorted(moved["resting"], key=str)


def test_a_stop_covers_later_fills_and_its_own_fill_is_the_callers(rig):
    rig.placed(BUY | {"side": "sell"})
    _, moved = move(rig, stop_loss="101000", take_profit="90000")
    rig.placed(BUY | {"side": "sell"})
    rig.venue.control(marks={"BTC": "101500"})
    eventually(lambda: not rig.state()["positions"])
    cloid = moved["stops"][0]["cloid"]
    found, fill = rig.ok("GET", f"/v1/orders/{cloid}"), rig.ok("GET", "/v1/fills")["fills"][0]
    assert (found["filled_size"], found["average_price"]) == ("0.001", "101500")
    assert (fill["cloid"], fill["closed_pnl_usd"]) == (cloid, "-1.5")


def test_a_stop_that_would_fire_at_once_or_has_no_position_is_refused(long):
    for stops in ({"stop_loss": "100000"}, {"stop_loss": "99999.5"}, {"take_profit": "99000"}):
        assert failure(move(long, **stops)) == (409, "bad-trigger", False)
    assert failure(move(long, market="ETH", stop_loss="1")) == (409, "no-position", False)
    assert long.sent() == 1


def test_stops_of_others_and_of_a_resting_opening_stay(long):
    long.set_policy('[clients.llm]\nexits = "own"\n')
    long.placed(BUY | {"stop_loss": "91000"}, secret=long.other)
    long.placed(BUY | {"price": "85000", "stop_loss": "80000"})
    before = triggers(long)
    assert move(long, stop_loss="95000")[1]["status"] == "done"
    assert triggers(long) == [*before[1:], 95000] and 91000 in before
    long.venue.control(marks={"BTC": "100001"})
    (resting,) = (order for order in long.at_venue() if order["side"] == "B")
    assert [child["triggerPx"] for child in resting["children"]] == ["80000.0"]


def test_the_old_stop_stays_if_the_new_one_is_rejected(long):
    long.venue.control(openOrderLimit=2)
    assert failure(move(long, stop_loss="95000")) == (409, "venue-rejected", True)
    assert triggers(long) == [90000]
    long.venue.control(openOrderLimit=3)
    _, moved = move(long, stop_loss="95000", take_profit="110000")
    assert moved["status"] == "partial" and "take_profit was rejected" in moved["warnings"][0]
    assert (triggers(long), triggers(long, "Take Profit Market")) == ([95000], [120000])


@pytest.mark.usefixtures("impatient")
def test_the_old_stop_stays_while_the_new_ones_outcome_is_unknown(long):
    long.fault("drop-request", type="order", count=4)
    assert failure(move(long, stop_loss="95000")) == (504, "outcome-unknown", True)
    assert triggers(long) == [90000]
    assert move(long, stop_loss="96000")[0] == 200
    assert triggers(long) == [96000]


def test_overlapping_calls_leave_one_stop(long):
    long.fault("delay", type="order", ms=300, count=1)
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda n: move(long, stop_loss=str(95000 + n)), range(4)))
    assert {status for status, _ in replies} == {200}
    assert len(triggers(long)) == 1 and triggers(long)[0] >= 95000


def test_an_old_call_repeated_after_a_restart_cancels_nothing(long):
    move(long, "first", stop_loss="95000")
    move(long, "second", stop_loss="96000")
    long.restart()
    _, again = move(long, "first", stop_loss="95000")
    assert (again["status"], again["cancelled"], triggers(long)) == ("partial", [], [96000])
    assert move(long, stop_loss="97000")[1]["status"] == "done"
    assert triggers(long) == [97000]


@pytest.mark.usefixtures("impatient")
def test_an_old_stop_that_could_not_be_cancelled_is_reported(long):
    eventually(lambda: len(long.state()["open_orders"]) == 2)
    long.fault("drop-request", type="cancel", count=4)
    _, moved = move(long, stop_loss="95000")
    assert moved["status"] == "partial" and "still rests" in moved["warnings"][0]
    assert triggers(long) == [90000, 95000]
