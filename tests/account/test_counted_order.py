"""An order counts for the most that it can fill, less what a reading is known to include."""

from decimal import Decimal

import pytest
from msgspec.structs import replace

from account.counted_order import CountedOrder
from account.shapes import Fill, VenueOrder

PRICE = Decimal(100)
LISTED = VenueOrder("BTC", "B", PRICE, Decimal(10), 7, 5000, Decimal(10), "0x" + "ab" * 16)


@pytest.fixture
def order():
    """A buy of 10 at 100."""
    return CountedOrder.seen(LISTED)


def fill(size, at_ms):
    return Fill("BTC", PRICE, Decimal(size), "B", at_ms, Decimal(0), Decimal(0), 7)


def test_a_fill_goes_on_counting_until_a_later_reading(order):
    assert order.value_usd(PRICE) == (1000, 0)
    order.take_fill(fill(4, 6000))
    for reading_ms, counted in ((5999, (600, 400)), (6000, (600, 400)), (6001, (600, 0))):
        order.take_reading(reading_ms)
        assert order.value_usd(PRICE) == counted


def test_an_older_reading_undoes_nothing(order):
    order.take_fill(fill(4, 6000))
    order.take_reading(7000)
    order.take_reading(5500)
    assert order.value_usd(PRICE) == (600, 0)


def test_fills_that_arrive_out_of_order_count_until_a_reading_is_later_than_both(order):
    order.take_fill(fill(4, 8000))
    order.take_fill(fill(1, 6000))
    order.take_reading(7000)
    assert order.value_usd(PRICE) == (500, 500)
    order.take_reading(8001)
    assert order.value_usd(PRICE) == (500, 0)


def test_an_answer_and_the_fill_that_it_told_of_count_once(order):
    order.has_filled(Decimal(4), by_ms=15_000)
    order.take_fill(fill(4, 6000))
    assert order.value_usd(PRICE) == (600, 400)
    order.take_reading(6001)  # The fill's own time is known, so there is no need to wait longer.
    assert order.value_usd(PRICE) == (600, 0)


def test_an_order_that_ended_unexplained_counts_as_filled_until_a_later_reading(order):
    order.left, order.ended_ms = Decimal(0), 9000
    order.take_reading(9000)
    assert order.value_usd(PRICE) == (0, 1000)
    order.take_reading(9001)
    assert order.value_usd(PRICE) == (0, 0)


@pytest.mark.parametrize(("mark", "usd"), [(90, 400), (110, 440)])
def test_what_has_filled_unseen_is_valued_at_the_higher_of_price_and_mark(order, mark, usd):
    order.take_fill(fill(4, 6000))
    assert order.value_usd(Decimal(mark))[1] == usd


def test_an_exit_counts_for_nothing():
    assert CountedOrder.seen(replace(LISTED, reduce_only=True)).value_usd(PRICE) == (0, 0)


@pytest.mark.parametrize(
    "other",
    [
        {"cloid": None},
        {"coin": "ETH"},
        {"side": "A"},
        {"orig_sz": Decimal(9)},
        {"limit_px": Decimal(99)},
        {"timestamp": 3999},
    ],
)
def test_an_order_that_differs_or_is_older_is_not_taken_for_it(order, other):
    assert order.could_be(replace(LISTED, sz=Decimal(3)))
    assert not order.could_be(replace(LISTED, **other))


def test_a_stop_is_recognised_after_the_venue_cut_and_repriced_it():
    stop = replace(LISTED, reduce_only=True, is_trigger=True, trigger_px=Decimal(95))
    fired = replace(stop, orig_sz=Decimal(3), limit_px=Decimal(90))
    assert CountedOrder.seen(stop).could_be(fired)
