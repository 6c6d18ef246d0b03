"""What the verdict changes in an exit, so that it need not refuse it."""

from decimal import Decimal as D

import pytest

from mandate import Walls, parse_action
from mandate.actions import orders_of
from tests.mandate.test_verdict import (
    after_a_dip,
    btc,
    closing,
    modify,
    order,
    place,
    rule,
    verdict,
)


def sent(wire, **market):
    last = orders_of(verdict(wire, btc(**market)).action)[-1]
    return last.price_text, last.kind.trigger and last.kind.trigger.price_text


@pytest.mark.parametrize(
    ("side", "asked", "market", "price"),
    [
        ("sell", "90000", {}, "90000"),
        ("sell", "89999", {}, "90000"),
        ("sell", "75000", {}, "90000"),
        ("sell", "200000", {}, "200000"),
        ("buy", "110000", {}, "110000"),
        ("buy", "999999999", {}, "110000"),
        ("sell", "1", {"mark": D("4321.07"), "size_decimals": 4}, "3889"),
        ("buy", "9000", {"mark": D("4321.07"), "size_decimals": 4}, "4753.1"),
        ("sell", "0.0001", {"mark": D("0.012345"), "size_decimals": 0}, "0.011111"),
        ("sell", "0.01", {"mark": D("0.035"), "size_decimals": 4}, "0.03"),  # 0.04 could not fill.
        ("sell", "1", {"mark_age_ms": 5000}, "90000"),
        ("sell", "1", {"mark_age_ms": 5500}, "89000"),
        ("buy", "200000", {"mark_age_ms": 15_000}, "130000"),
        ("sell", "1", {"mark_age_ms": 50_000}, "1"),
        ("sell", "1", {"mark_age_ms": 70_000}, "1"),
        ("sell", "1", {"mark": None}, "1"),
    ],
)
def test_an_exit_goes_out_at_its_bound_on_the_tick(side, asked, market, price):
    for wire in (place, modify):
        assert sent(wire(order(side, asked, exit=True)), **market) == (price, None)


@pytest.mark.parametrize(
    ("wire", "price", "trigger"),
    [
        (place(closing("sell", "1", "sl", "3000", is_market=False)), "2700", "3000"),
        (place(closing("buy", "4200", "tp", "3000")), "3300", "3000"),
        (place(closing("sell", "3700", "sl", "5000")), "3700", "5000"),  # It fires now.
        (place(closing("sell", "1", "sl", "5000")), "3600", "5000"),
        (place(closing("sell", "1", "tp", "1", is_market=False)), "3600", "3600"),
        (after_a_dip(closing("sell", "2610", "tp", "2900")), "2610", "2900"),
        (after_a_dip(closing("sell", "1", "sl", "2500")), "2250", "2500"),
    ],
)
def test_a_trigger_is_bounded_from_where_it_will_fire(wire, price, trigger):
    assert sent(wire, mark=D(4000), size_decimals=4) == (price, trigger)


def cancels(*named):
    return {"type": "cancel", "cancels": [{"a": asset, "o": oid} for asset, oid in named]}


def test_only_the_cancels_of_others_orders_are_left_out_whatever_their_market():
    wire = cancels((0, 1), (0, 2), (99, 3), (10_001, 4), (0, 5))
    assert verdict(wire, foreign_orders=(2, 3, 4)).action == parse_action(cancels((0, 1), (0, 5)))
    assert rule(cancels((0, 1), (0, 2)), foreign_orders=(2,), version=3) == "not-own-exit"


def test_a_cancel_of_a_spot_order_is_never_approved():
    assert rule(cancels((10_001, 4)), walls=Walls(own_exits=False)) == "market-not-allowed"
