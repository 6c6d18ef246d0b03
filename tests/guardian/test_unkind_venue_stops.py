"""The guardian beside a venue that refuses closes for a while, and drops or cuts exits."""

import pytest

from journal.entries import EventEntry
from tests.support.backstops import disarmed, is_backstop
from tests.support.trading import LONG, eventually, modify, order, place, stop

WHOLE_STOP = place(stop("95000", "90000", "0"), grouping="positionTpsl")


@pytest.fixture
def long(account):
    """The guardian's own stop rests, and never fires."""
    with disarmed():
        bot = account(format=2, max_loss_usd="15", closes_at_max_loss=True).start()
        assert bot.tries(LONG) == "filled"
        yield bot


def others_orders(bot):
    return [row for row in bot.at_venue("frontendOpenOrders") if not is_backstop(row["cloid"])]


def is_flat(bot):
    return not bot.at_venue("clearinghouseState")["assetPositions"]


def events(bot):
    return [entry.event for entry in bot.entries(EventEntry)]


def opens_again(bot):
    eventually(lambda: bot.api("/v1/state")["positions"] == [])
    eventually(lambda: bot.tries(place(order("90000"))) == "resting", 10)
    return not bot.home.is_frozen()


@pytest.mark.parametrize(
    ("refusing", "over"),
    [
        ({"postOnlyMs": 150_000}, {"postOnlyMs": 0}),
        ({"oracles": {"BTC": "90000"}}, {"oracles": {"BTC": None}}),
    ],
    ids=["post-only", "oracle-band"],
)
def test_a_close_out_goes_on_once_the_venue_takes_closes_again(long, refusing, over):
    long.venue.control(marks={"BTC": "80000"}, **refusing)
    eventually(lambda: str(long.at_venue("historicalOrders")).lower().count("rejected") >= 2)
    assert not is_flat(long) and "close-out-done" not in events(long)
    long.venue.control(**over)
    eventually(lambda: "close-out-done" in events(long))
    assert is_flat(long)


def test_the_close_out_takes_over_from_a_stop_that_a_gap_has_passed(long):
    assert long.tries(WHOLE_STOP) == "waitingForTrigger"
    long.venue.control(marks={"BTC": "80000"})
    eventually(lambda: "close-out-done" in events(long))
    assert is_flat(long) and not long.home.is_frozen()


@pytest.mark.parametrize("is_running", [True, False])
def test_the_fill_of_a_stop_that_got_no_oid_is_not_an_outside_trade(long, is_running):
    assert long.tries(WHOLE_STOP) == "waitingForTrigger"
    if not is_running:
        long.stop()
    long.venue.control(marks={"BTC": "95000"})
    assert is_flat(long)
    assert opens_again(long if is_running else long.start())


def test_a_bot_moves_its_stop_by_a_modify_without_the_flag(long):
    assert long.tries(WHOLE_STOP) == "waitingForTrigger"
    [old] = others_orders(long)
    assert long.tries(modify(old["oid"], stop("97000", "92000", "0"))) == "resting"
    long.venue.control(marks={"BTC": "97000"})
    assert is_flat(long) and opens_again(long)


def test_the_owners_trailing_stop_is_read_and_left_alone(long):
    trail = {"type": "trailingStop", "asset": 3, "isBuy": False, "sz": "0.001", "reduceOnly": True}
    long.directly(trail | {"retracement": {"pct": "10.0000%"}, "activationPx": "110000"})
    long.start()
    assert long.tries(place()) == "resting"
    kinds = [row["orderType"] for row in others_orders(long)]
    assert (kinds, long.home.is_frozen()) == (["Limit", "Trailing Stop Market"], False)
