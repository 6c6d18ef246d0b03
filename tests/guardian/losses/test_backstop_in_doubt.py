"""A stop that may be gone is placed again, and that never costs the owner more."""

import asyncio
from decimal import Decimal

from journal.file import LEDGER
from tests.guardian.losses.rig import on_virtual_time
from tests.guardian.losses.test_backstop import MOST, stops
from tests.simulation.actors import orders
from tests.support.trading import cancel, place, stop


@on_virtual_time
async def test_a_jump_past_a_stop_that_only_the_list_misses_begins_the_close_out(rig):
    await rig.begin()
    assert await rig.trade("BTC", 900) == "filled"
    await asyncio.sleep(100)
    rig.control(feeds=False)
    blind = ("clearinghouseState", "orderStatus")
    rig.fail(*blind, "metaAndAssetCtxs", "activeAssetData", "l2Book", "allMids")
    rig.move("BTC", -20)
    await asyncio.sleep(50)
    rig.fail(*blind)
    await rig.until_flat(40)
    assert "backstop-fired" in await rig.events()


@on_virtual_time
async def test_after_a_lost_ledger_a_missing_fill_loosens_no_stop(rig):
    await rig.begin()
    before = rig.equity_usd
    assert await rig.trade("BTC", 900) == "filled"
    await asyncio.sleep(10)
    rig.move("BTC", -5)
    await asyncio.sleep(10)
    await rig.stop()
    rig.home.remove(LEDGER)
    await rig.start(new_ledger=True)
    await asyncio.sleep(20)
    async with rig.withholding_fills():
        assert await rig.trade("BTC", -12, reduces=True) == "filled"
    await asyncio.sleep(30)
    await rig.until_flat(200, -0.1)
    assert before - rig.equity_usd <= MOST


@on_virtual_time
async def test_a_close_whose_fill_is_missing_hides_no_resting_bid(rig):
    await rig.begin()
    assert await rig.trade("BTC", -900) == "filled"
    assert await rig.trade("BTC", 1000, percent=-1) == "resting"
    await asyncio.sleep(10)
    async with rig.withholding_fills():
        assert await rig.trade("BTC", 900, reduces=True) == "filled"
    await asyncio.sleep(20)
    [trigger] = (price for _, side, price in stops(rig) if side == "long")
    assert Decimal("0.01") * (99_000 - trigger) <= MOST


@on_virtual_time
async def test_a_stop_that_was_moved_never_stands_in_for_its_successor(rig):
    await rig.begin()
    assert await rig.trade("BTC", 600) == "filled"
    await asyncio.sleep(10)
    rig.control(feeds=False)  # So the bot's own stop gets no oid, and its cancel is a blind one.
    cloid = "0x" + "ab" * 16
    own_stop = stop("80000", "75000", size="0") | {"c": cloid}
    await rig.send(place(own_stop, grouping="positionTpsl"))
    opening = asyncio.create_task(rig.trade("BTC", 600))
    await rig.send(orders.cancel_by_cloid("BTC", cloid))
    for _ in range(500):
        assert stops(rig)
        await asyncio.sleep(0.01)
    await opening
    [(_, _, trigger)] = stops(rig)[-1:]
    assert Decimal(rig.held["BTC"]) * (100_000 - trigger) <= MOST


@on_virtual_time
async def test_a_missing_stop_does_not_take_the_room_that_flatten_has_made(rig):
    await rig.begin()
    assert await rig.trade("BTC", 900) == "filled"
    assert await rig.trade("BTC", -20, percent=-20, reduces=True) == "resting"
    await asyncio.sleep(10)
    rig.control(openOrderLimit=1)
    [oid] = (order.oid for order in rig.account.open.values() if order.follows_position)
    await rig.directly(cancel(oid))
    await asyncio.sleep(5)
    assert (await rig.guardian.obey({"command": "flatten"}))["remains"] == []


@on_virtual_time
async def test_a_stop_that_fired_unnamed_is_no_outside_trade_while_look_ups_fail(rig):
    rig.control(stopFacts={"keepsCloid": False})
    await rig.begin()
    rig.control(feeds=False)
    assert await rig.trade("BTC", 900) == "filled"
    rig.fail("orderStatus", "frontendOpenOrders")
    await rig.until_flat(10, -2)
    await asyncio.sleep(90)
    rig.fail()
    await asyncio.sleep(90)
    events = await rig.events()
    assert "backstop-fired" in events and "outside-trade" not in events


@on_virtual_time
async def test_a_clients_many_orders_do_not_hold_up_the_look_up_of_a_stop(rig):
    await rig.begin()
    rig.control(feeds=False)
    await rig.send(place(*[stop("70000", "65000")] * 90))
    assert await rig.trade("BTC", 900) == "filled"
    await asyncio.sleep(20)
    await rig.directly(orders.cancel("BTC", *rig.account.open))
    await asyncio.sleep(30)  # By then a list has shown that all are missing.
    assert stops(rig)


@on_virtual_time
async def test_a_stop_that_went_long_ago_is_not_taken_to_have_fired(rig):
    await rig.begin()
    assert await rig.trade("BTC", 900) == "filled"
    await asyncio.sleep(70)
    rig.control(feeds=False)
    rig.fail("orderStatus")
    await rig.directly(cancel(max(rig.account.open)))
    await asyncio.sleep(50)
    rig.amend(max_loss_usd="300")
    await asyncio.sleep(30)
    rig.move("BTC", -8)  # Past the stop that has gone, and far from the one in its place.
    rig.fail("orderStatus", "clearinghouseState")
    await asyncio.sleep(30)
    assert rig.held and "backstop-fired" not in await rig.events()


@on_virtual_time
async def test_an_unnamed_stop_does_not_put_off_the_freeze_for_a_trade_far_from_it(rig):
    rig.control(stopFacts={"keepsCloid": False})
    await rig.begin()
    rig.control(feeds=False)
    assert await rig.trade("BTC", 900) == "filled"
    rig.fail("orderStatus", "frontendOpenOrders")
    await rig.directly(rig.order("BTC", -900, reduces=True))
    await asyncio.sleep(90)
    assert "outside-trade" in await rig.events()
