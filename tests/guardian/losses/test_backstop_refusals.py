"""An opening passes only if a stop can cover it."""

import asyncio
from decimal import Decimal

import pytest

from tests.guardian.losses.rig import on_virtual_time
from tests.guardian.losses.test_backstop import stops
from tests.simulation.actors import orders


@on_virtual_time
async def test_an_opening_that_no_stop_could_cover_is_refused_with_what_would_pass(rig):
    await rig.begin(max_loss_usd="10")
    refusal = (await rig.send(rig.order("BTC", 1000)))["response"]
    assert refusal.startswith("loss-limit-too-near") and stops(rig) == []
    most = Decimal(refusal.split("an order worth ")[1].split()[0])
    assert 770 < most < 780  # 1% to the stop, and 0.15% each way, at a price 1% over the mark.
    assert await rig.trade("BTC", most / Decimal("1.01") + 3) == "loss-limit-too-near"
    assert await rig.trade("BTC", most / Decimal("1.01") - 1) == "filled"
    await asyncio.sleep(2)
    [(_, _, trigger)] = stops(rig)
    assert 98_900 < trigger <= 99_010


@pytest.mark.parametrize(
    ("usd", "order", "cause"),
    [
        (1900, {"percent": -4}, "even with every stop only 1% away"),
        (100, {"percent": -50}, "a price so far from the mark"),
        (100, {"percent": 2, "trigger": "101000"}, "waits for a breakout"),
        (1300, {"percent": 5}, "far through the mark"),
    ],
)
@on_virtual_time
async def test_the_refusal_names_its_cause(rig, usd, order, cause):
    await rig.begin(max_loss_usd="20")
    assert cause in (await rig.send(rig.order("BTC", usd, **order)))["response"]


@on_virtual_time
async def test_a_breakout_entry_counts_in_full_since_a_dip_can_use_its_stop_up(rig):
    await rig.begin()
    breakout = {"percent": 2, "trigger": "101000"}
    assert await rig.trade("BTC", 1800, **breakout) == "loss-limit-too-near"
    assert await rig.trade("BTC", 50, **breakout) == "resting"
    assert await rig.trade("BTC", 50, **breakout) == "loss-limit-too-near"


@on_virtual_time
async def test_an_opening_may_not_be_priced_through_more_than_the_room(rig):
    await rig.begin()
    assert await rig.trade("BTC", 1300, percent=5) == "loss-limit-too-near"
    assert await rig.trade("BTC", 1150, percent=5) == "filled"


@on_virtual_time
async def test_a_close_cannot_take_the_stop_of_an_opening_in_its_batch(rig):
    await rig.begin()
    assert await rig.trade("BTC", 900) == "filled"
    await asyncio.sleep(6)

    def batch(*each):
        return orders.place(*(action["orders"][0] for action in each))

    short, close = rig.order("BTC", -900), rig.order("BTC", -900, reduces=True)
    assert "the close alone" in str(await rig.send(batch(close, short)))
    quotes = rig.order("BTC", -900, percent=-1, reduces=True), rig.order("BTC", 100, percent=-1)
    assert str(await rig.send(batch(*quotes))).count("resting") == 2
