"""The count of the loss, through late fills, new keys and midnights."""

import asyncio
from decimal import Decimal

import pytest

from mandate.terms import DAY_MS
from tests.guardian.losses.rig import on_virtual_time
from tests.simulation.actors import orders

DAILY = {"max_loss_usd": None, "closes_at_max_loss": False, "max_daily_loss_usd": "50"}


async def hold_900(rig, **limits):
    """The fee is 0.405 USD."""
    await rig.begin(**limits)
    assert await rig.trade("BTC", 900) == "filled"
    await asyncio.sleep(7)


async def after_a_move(rig, percent):
    rig.move("BTC", percent)
    await asyncio.sleep(8)


@on_virtual_time
async def test_a_late_fill_closes_nothing_and_gives_its_doubt_back(rig):
    await hold_900(rig)
    assert await rig.trade("ETH", 400) == "filled"
    async with rig.withholding_fills() as release:
        assert await rig.trade("BTC", -900, percent=9, reduces=True) == "filled"
    await asyncio.sleep(10)
    await after_a_move(rig, -30)
    assert await rig.trade("ETH", 20) == "stale-data"
    await asyncio.sleep(330)
    assert await rig.trade("ETH", 20) == "loss-limit-reached"  # It may have sold 9% lower.
    release()
    await asyncio.sleep(8)
    assert (await rig.room(), list(rig.held)) == ("59.01", ["ETH"])
    assert await rig.trade("ETH", 20) == "filled"
    assert "close-out-began" not in await rig.events()


@on_virtual_time
async def test_a_close_counts_its_loss_once(rig):
    await hold_900(rig)
    await after_a_move(rig, -5)
    assert await rig.trade("BTC", -900, reduces=True) == "filled"
    assert await rig.trade("ETH", 20, percent=-3) == "resting"
    assert await rig.room() == "14.21025"


@on_virtual_time
async def test_a_hedge_across_two_dexes_is_no_loss_when_one_is_read_late(rig):
    await hold_900(rig, markets="BTC, xyz:TSLA")
    assert await rig.trade("xyz:TSLA", -900) == "filled"
    rig.control(feeds=False)
    await asyncio.sleep(20)
    rig.control(
        faults=[{"path": "/info", "kind": "delay", "ms": 700, "type": "clearinghouseState"}]
    )
    rig.move("xyz:TSLA", 20)
    await after_a_move(rig, 20)
    await asyncio.sleep(10)
    assert len(rig.held) == 2 and Decimal(await rig.room()) > 55


@on_virtual_time
async def test_a_new_key_takes_over_no_gain(rig):
    await hold_900(rig)
    await after_a_move(rig, 20)
    await rig.rotate()
    await asyncio.sleep(8)
    assert (await rig.api("/v1/state"))["profit_usd"] == "0"
    rig.move("BTC", -6)
    await rig.until_flat(10)


@on_virtual_time
async def test_only_a_new_after_a_revocation_begins_afresh(rig):
    await hold_900(rig)
    await after_a_move(rig, -10)
    await rig.rotate()
    await asyncio.sleep(8)
    assert (rig.held, await rig.trade("ETH", 20)) == ({}, "loss-limit-reached")
    await rig.stop()
    await rig.rotate_while_stopped()
    rig.home.update_identity(fresh_nonce=rig.home.newest_nonce())
    await rig.start()
    assert (await rig.room(), await rig.trade("ETH", 20)) == ("60", "filled")


@on_virtual_time
async def test_a_new_key_lifts_no_daily_stop(rig):
    await hold_900(rig, **DAILY)
    await after_a_move(rig, -6)
    await after_a_move(rig, 6)
    await rig.rotate(**DAILY)
    await asyncio.sleep(8)
    assert await rig.trade("ETH", 20) == "daily-loss-reached"


@on_virtual_time
async def test_a_close_out_goes_on_under_a_new_key(rig):
    await hold_900(rig)
    rig.control(depth={"BTC": "0.0001"})
    await after_a_move(rig, -10)
    assert "close-out-began" in await rig.events() and rig.held
    await rig.rotate()
    await rig.until_flat(120)
    assert "close-out-stopped" not in await rig.events()


@on_virtual_time
async def test_a_dropped_market_counts_until_the_agent_has_left_it(rig):
    await hold_900(rig)
    assert await rig.trade("BTC", 20, percent=-3) == "resting"
    await rig.rotate(markets="ETH")
    await asyncio.sleep(8)
    assert (await rig.guardian.obey({"command": "status"}))["markets"] == ["BTC", "ETH"]
    assert [order.follows_position for order in rig.account.open.values()] == [True]
    assert (await rig.guardian.obey({"command": "flatten"}))["remains"] == []
    await asyncio.sleep(80)
    assert (await rig.guardian.obey({"command": "status"}))["markets"] == ["ETH"]
    await rig.directly(rig.order("BTC", 900))
    await after_a_move(rig, -30)
    assert (list(rig.held), (await rig.api("/v1/state"))["profit_usd"]) == (["BTC"], "-0.81")


@pytest.mark.parametrize("percent", [30, -30])
@on_virtual_time
async def test_what_closed_yesterday_is_not_todays(rig, percent):
    await hold_900(rig, **DAILY)
    trigger = orders.price_near("BTC", rig.venue.state.marks["BTC"], percent)
    price = orders.price_near("BTC", Decimal(trigger), -5)
    exit = orders.order("BTC", False, price, Decimal("0.009"), reduces=True, trigger=trigger)
    exit["t"]["trigger"]["tpsl"] = "tp" if percent > 0 else "sl"
    await rig.send(orders.place(exit))
    await rig.stop()
    rig.move("BTC", percent)
    assert rig.held == {}
    rig.skip(DAY_MS)
    await rig.start()
    assert await rig.room("loss_usd") == "50"
    assert await rig.trade("BTC", 900) == "filled"
    await after_a_move(rig, -6)
    assert await rig.trade("ETH", 20) == "daily-loss-reached"


@on_virtual_time
async def test_a_position_held_over_a_missed_midnight_is_valued_at_its_price(rig):
    await hold_900(rig, **DAILY)
    await rig.stop()
    rig.control(marks={"BTC": "130000"})
    rig.skip(DAY_MS)
    rig.control(marks={"BTC": "128000"})
    await rig.start()
    assert await rig.room("loss_usd") == "32"


@on_virtual_time
async def test_flatten_makes_room_and_goes_on_after_a_restart(rig):
    await hold_900(rig)
    for percent in (-20, -21):
        assert await rig.trade("BTC", -20, percent=percent, reduces=True) == "resting"
    rig.control(openOrderLimit=2, depth={"BTC": "0.0001"})
    flatten = asyncio.create_task(rig.guardian.obey({"command": "flatten"}))
    await asyncio.sleep(8)
    flatten.cancel()
    await rig.stop()
    assert 0 < Decimal(rig.held["BTC"]) < Decimal("0.009")
    rig.control(depth={"BTC": None})
    await rig.start()
    assert rig.held == {}


@on_virtual_time
async def test_a_long_backlog_of_funding_is_caught_up(rig):
    await hold_900(rig)
    await rig.stop()
    rig.control(funding={"BTC": "0.000001"})
    for _ in range(2000):
        rig.skip(3_600_000)
    rows = rig.account.fundings  # As if three more markets had been held.
    for row in list(rows):
        for coin in ("SOL", "ETH2", "DOGE"):
            rows.append(row | {"delta": row["delta"] | {"coin": coin}})
    rows._rows.sort(key=lambda row: row["time"])
    await rig.start()
    await asyncio.sleep(300)
    assert (await rig.api("/v1/state"))["profit_usd"] == "-2.205"


@on_virtual_time
async def test_a_long_history_of_fills_is_read_once(rig):
    await hold_900(rig)
    await rig.stop()
    [row] = rig.account.fills
    for index in range(1, 9000):
        rig.account.fills.append(row | {"coin": "@107", "tid": index, "time": row["time"] + index})
    rig.skip(3_600_000)
    await rig.start()
    await asyncio.sleep(300)
    assert await rig.trade("ETH", 20) == "filled"


@on_virtual_time
async def test_a_close_out_that_is_called_off_sends_no_further_close(rig):
    rig.disarm_backstops()
    await hold_900(rig)
    rig.control(postOnlyMs=45_000)
    rig.move("BTC", -8)
    await asyncio.sleep(44)  # Its tries are 10 s apart by now.
    rig.amend(max_loss_usd="500")
    await asyncio.sleep(15)
    assert rig.held == {"BTC": "0.009"}
    assert "close-out-stopped" in await rig.events()


@pytest.mark.parametrize("failing", [["clearinghouseState"], ["clearinghouseState", "l2Book"]])
@on_virtual_time
async def test_a_new_hedge_is_no_loss_while_the_positions_cannot_be_read(rig, failing):
    await hold_900(rig)
    await asyncio.sleep(70)
    assert await rig.trade("ETH", -900) == "filled"
    await asyncio.sleep(6)
    rig.fail(*failing)
    rig.control(feedFaults=[{"channel": "allDexsClearinghouseState", "stall": True}])
    for _ in range(70):
        rig.move("ETH", -0.2)
        rig.move("BTC", -0.2)
        await asyncio.sleep(1)
    assert "close-out-began" not in await rig.events()


@on_virtual_time
async def test_the_owners_close_freezes_the_home_even_if_its_fill_never_shows(rig):
    await hold_900(rig)
    async with rig.withholding_fills():
        await rig.directly(rig.order("BTC", -900, reduces=True))
    await asyncio.sleep(330)
    assert await rig.trade("BTC", 20) == "frozen"
    assert (await rig.events()).count("outside-trade") == 1


@on_virtual_time
async def test_a_late_close_from_a_long_stop_may_have_been_at_a_better_price(rig):
    rig.disarm_backstops()
    await hold_900(rig)
    assert await rig.trade("ETH", 900) == "filled"
    await after_a_move(rig, -4)
    await rig.stop()
    rig.move("BTC", 4.2)
    rig.skip(600_000)
    async with rig.withholding_fills():
        await rig.directly(rig.order("BTC", -1000, reduces=True))
    rig.move("BTC", -4)
    rig.move("ETH", -3)
    await rig.start()
    await asyncio.sleep(20)
    assert list(rig.held) == ["ETH"]


@on_virtual_time
async def test_flatten_spends_no_action_twice_on_orders_that_are_gone(rig):
    await hold_900(rig)
    for number in range(30):
        assert await rig.trade("BTC", -20, percent=-5 - number, reduces=True) == "resting"
    rig.control(freezeInfo=True)
    cancels = [{"a": order.spec.a, "o": oid} for oid, order in rig.account.open.items()]
    await rig.directly({"type": "cancel", "cancels": cancels})
    used = rig.account.actions_used
    rig.control(freezeInfo=False, feeds=False)
    rig.fail("orderStatus")
    assert (await rig.guardian.obey({"command": "flatten"}))["remains"] == []
    assert rig.account.actions_used - used <= 32  # The close, and each order with the backstop.


@on_virtual_time
async def test_an_oversized_close_opens_no_position_that_could_seem_to_lose(rig):
    await hold_900(rig)
    assert await rig.trade("BTC", -1900, percent=-1, reduces=True) == "resting"
    rig.fail("clearinghouseState")
    rig.control(feedFaults=[{"channel": "allDexsClearinghouseState", "stall": True}])
    async with rig.withholding_fills():
        await after_a_move(rig, 2)
    await after_a_move(rig, 20)
    await asyncio.sleep(20)
    assert (rig.held, "close-out-began" in await rig.events()) == ({}, False)
