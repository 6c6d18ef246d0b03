"""Each fill counts once, and a position that the fills do not explain is noticed."""

import itertools
from decimal import Decimal

import msgspec
import pytest

from account.amounts import Range
from account.fills import GAP_MS, FillHistory
from account.shapes import Fill, LeverageSetting, Position
from mandate.markets import Markets
from mandate.terms import DAY_MS, MINUTE_MS

DAY = 20_000
NOON = DAY * DAY_MS + DAY_MS // 2
_ids = itertools.count(1)


def fill(after_ms, start, change, *, price=100, pnl=0, fee=0, coin="BTC"):
    return Fill(
        coin=coin,
        px=Decimal(price),
        sz=Decimal(abs(change)),
        side="B" if change > 0 else "A",
        time=NOON + after_ms,
        closed_pnl=Decimal(pnl),
        fee=Decimal(fee),
        oid=next(_ids),
        start_position=Decimal(start),
    )


def held(size, *, entry=100, mark=100):
    pnl, value = Decimal(size * (mark - entry)), Decimal(abs(size) * mark)
    return Position("BTC", Decimal(size), LeverageSetting("cross", 3), pnl, value) if size else None


def read(history, after_ms, size, *marks, **position):
    """Whether the fills explain a reading of this size."""
    positions = {"BTC": held(size, **position)} if size else {}
    history.explain("", positions, NOON + after_ms, {"BTC": [*map(Decimal, marks)]})
    return history.is_whole()


def holding(size):
    history = FillHistory(counted_from_ms=DAY * DAY_MS)
    assert read(history, 0, size)
    return history


def fetch(history, after_ms):
    """Where a request for fills begins, counted from noon. It then reaches `after_ms`."""
    from_ms = history.read_from_ms("fills")
    history.finish_read("fills", NOON + after_ms)
    return from_ms - NOON


def test_a_fill_counts_once_also_after_it_was_stored():
    history, sale = holding(2), fill(1, 2, -2, price=85, pnl=-30, fee=1)
    assert history.take([sale, sale]) == [sale]
    history = msgspec.json.decode(msgspec.json.encode(history), type=FillHistory)
    assert history.take([sale]) == []
    assert history.loss_by_day == {DAY: 31}
    assert read(history, 2, 0)


def test_a_loss_belongs_to_the_day_of_its_fill():
    history = holding(2)
    history.take([fill(DAY_MS // 2, 1, -1, pnl=-7), fill(DAY_MS // 2 - 1, 2, -1, pnl=-5)])
    assert history.loss_by_day == {DAY: 5, DAY + 1: 7}


@pytest.mark.parametrize("arrival", list(itertools.permutations(range(3))))
def test_a_position_is_explained_only_by_all_its_fills_in_any_order(arrival):
    history, fills = holding(1), [fill(1, 1, 2), fill(2, 3, -7), fill(3, -4, 2)]
    explained = []
    for index in arrival:
        history.take([fills[index]])
        explained.append(read(history, 10, -2))
    assert explained == [False, False, True]


def test_missing_fills_that_cancel_out_show_in_the_chain():
    history = holding(0)
    history.take([fill(2, 5, 1)])
    assert not read(history, 10, 1)
    history.take([fill(1, 0, 5), fill(3, 6, -5)])
    assert read(history, 11, 1)


@pytest.mark.parametrize("size", [1, 3])
def test_a_reading_may_or_may_not_include_a_fill_of_its_own_millisecond(size):
    history = holding(1)
    history.take([fill(10, 1, 2)])
    assert read(history, 10, size)
    assert history.size_by_fills("BTC") == 3


def test_the_venues_rounding_errors_in_a_large_position_are_no_gap():
    history = holding(Decimal("2364118.7999999998"))
    history.take([fill(1, "2364118.7999999998", Decimal("0.1")), fill(2, "2364118.8999999999", 1)])
    assert read(history, 10, Decimal("2364119.8999999999"))
    assert not read(history, 11, Decimal("2364119.900001"))


def test_spot_fills_count_towards_the_loss_and_explain_no_position():
    history = holding(0)
    history.take([fill(1, 9, -1, pnl=-4, coin="@107")])
    assert (read(history, 2, 0), history.loss_by_day) == (True, {DAY: 4})


def test_a_missing_fill_is_asked_for_and_counted_however_late_it_is():
    history = holding(2)
    assert not read(history, 10, 0)
    fetch(history, 180 * MINUTE_MS)
    assert fetch(history, 181 * MINUTE_MS) == 0
    history.take([fill(5, 2, -2, price=85, pnl=-30)])
    assert (read(history, 182 * MINUTE_MS, 0), history.loss_by_day) == (True, {DAY: 30})


def test_a_fill_that_is_no_longer_told_apart_is_not_counted_again():
    history, sale = holding(2), fill(1, 2, -2, price=85, pnl=-30)
    history.take([sale])
    assert read(history, 2, 0)
    fetch(history, 60 * MINUTE_MS)
    assert (history.counted, history.take([sale]), history.loss_by_day) == ({}, [], {DAY: 30})


def test_a_gap_is_due_after_five_minutes():
    history = holding(2)
    for after_ms, overdue in ((10, []), (GAP_MS + 9, []), (GAP_MS + 10, ["BTC"])):
        read(history, after_ms, 0)
        assert history.overdue() == overdue


@pytest.mark.parametrize(
    ("before", "after", "entry", "mark", "worst", "best"),
    [
        (2, 0, 0, 90, -20, 0),
        (2, 0, 0, 110, 0, 20),  # It may have been sold before the rise, so no gain is booked.
        (-2, 0, 0, 110, -20, 0),
        (-2, 0, 0, 90, 0, 20),
        (3, 1, 100, 90, -30, -10),
        (2, -1, 90, 90, -20, 10),
        (0, 2, 100, 90, -20, -20),  # The position shows what a purchase has lost.
        (2, 2, 130, 130, 0, 60),  # It was sold at a gain, and bought again.
    ],
)
def test_missing_fills_count_at_their_best_and_are_booked_at_their_worst(
    before, after, entry, mark, worst, best
):
    history = holding(before)
    assert not read(history, 10, after, mark, entry=entry, mark=mark)
    assert history.result("BTC").best == best
    gap = history.close_gap("BTC", held(after, entry=entry, mark=mark))
    assert (gap.size, history.result("BTC")) == (after - before, Range(worst, best))
    assert history.is_whole()


def test_a_fall_after_the_missing_sale_is_no_loss_and_one_after_a_missing_purchase_is():
    sold, bought = holding(2), holding(0)
    for after_ms, mark in ((10, 100), (20, 70)):
        assert not read(sold, after_ms, 0, mark)
        assert not read(bought, after_ms, 2, mark, mark=mark)
    assert (sold.close_gap("BTC", None).loss_usd, bought.result("BTC").best) == (0, -60)


def test_a_trade_belongs_to_the_day_of_its_own_time():
    history, midnight_ms, btc = holding(3), DAY_MS // 2, Markets.of(["BTC"])
    assert not read(history, midnight_ms + 60_000, 1, mark=80)
    assert history.result_at_midnight(btc, DAY + 1) is None
    history.take([fill(midnight_ms + 1, 2, -1, price=80, pnl=-20)])
    history.take([fill(midnight_ms - 1, 3, -1, price=130, pnl=30, fee=1)])
    assert read(history, midnight_ms + 60_000, 1, mark=80)
    assert history.lack_midnight_price(btc, DAY + 1) == ["BTC"]
    history.take_midnight_price("BTC", DAY + 1, Decimal(120))
    assert history.result_at_midnight(btc, DAY + 1) == Range.exactly(Decimal(29 + 2 * 20))
    assert history.result("BTC") == Range.exactly(Decimal(29 - 2 * 20))


@pytest.fixture
def booked():
    """A long of 2 at 100 that vanished, and was booked as sold at 90."""
    history = holding(2)
    read(history, 10, 0, 90)
    fetch(history, GAP_MS)
    read(history, GAP_MS, 0)
    history.close_gap("BTC", None)
    return history


def test_the_fills_of_a_gap_replace_what_was_booked_once_all_have_turned_up(booked):
    booked.take([fill(1, 2, -1, price=98, pnl=-2)])
    assert (booked.loss_by_day, booked.result("BTC")) == ({DAY: 22}, Range(-22, 0))
    booked.take([fill(2, 1, -1, price=60, pnl=-40)])
    assert (booked.loss_by_day, booked.result("BTC")) == ({DAY: 42}, Range(-42, -42))
    assert read(booked, GAP_MS + 1, 0)


def test_the_fills_of_a_gap_are_asked_for_until_they_turn_up(booked):
    assert fetch(booked, GAP_MS + 1) == 0
    booked.take([fill(1, 2, -2)])
    assert fetch(booked, GAP_MS + 2) == GAP_MS + 1


def test_the_fills_of_a_gap_are_not_asked_for_after_a_quarter_of_an_hour(booked):
    fetch(booked, later_ms := GAP_MS + 15 * MINUTE_MS)
    assert fetch(booked, later_ms + 1) == later_ms


@pytest.mark.parametrize("size_read", [2, 0])
def test_a_fill_in_the_millisecond_of_an_unexplained_reading_counts_once(size_read):
    history = holding(1)
    assert not read(history, 1, 0)  # The fill that closed it is missing, and made nothing.
    history.take([fill(2, 0, 2), fill(5, 2, -2, price=75, pnl=-50)])
    assert not read(history, 3, 2)
    assert not read(history, 5, size_read, mark=75)
    assert history.result("BTC").best == -50
