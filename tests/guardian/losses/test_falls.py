"""Whatever is in doubt, and whatever happened to the key, a fall ends near the limit."""

import asyncio
from decimal import Decimal

import pytest

from agentkey.home import Home
from agentkey.sharing import share_markets
from mandate.markets import Markets
from owner import handover_count
from tests.guardian.losses.rig import LIMIT, on_virtual_time
from tests.simulation.actors import orders
from tests.support.trading import oid_of
from venue.practice import book
from venue.practice.markets import BY_NAME

POSITION_USD = 20 * LIMIT
FALL_PERCENT = 0.2  # Each second.


async def nothing_is_wrong(rig):
    pass


async def there_is_no_websocket(rig):
    rig.control(feeds=False)


async def the_twap_query_fails(rig):
    rig.fail("userTwapSliceFillsByTime")
    await rig.start()


async def every_history_fails(rig):
    rig.fail("userTwapSliceFillsByTime", "userFillsByTime", "userFunding")
    rig.control(feeds=False)
    await rig.stop()
    rig.skip(3_600_000)
    await rig.start()


async def the_positions_cannot_be_read(rig):
    rig.fail("clearinghouseState")
    rig.control(feedFaults=[{"channel": "allDexsClearinghouseState", "stall": True}])
    await asyncio.sleep(10)


async def nor_can_the_fills(rig):
    await the_positions_cannot_be_read(rig)
    rig.fail("clearinghouseState", "userFillsByTime")
    await asyncio.sleep(61)


async def a_blind_position_is_trimmed(rig):
    await the_positions_cannot_be_read(rig)
    assert await rig.trade("BTC", -12, reduces=True) == "filled"


async def a_small_stop_fires_unseen(rig):
    stop = orders.order("BTC", False, "98000", Decimal("0.00012"), reduces=True, trigger="99000")
    await rig.send(orders.place(stop))
    rig.control(freezeInfo=True)
    await asyncio.sleep(10)


async def only_an_answer_tells_of_the_position(rig):
    assert await rig.trade("BTC", -POSITION_USD, reduces=True) == "filled"
    await asyncio.sleep(7)
    rig.control(freezeInfo=True)
    assert await rig.trade("BTC", POSITION_USD) == "filled"
    await asyncio.sleep(10)


async def a_fill_is_missing_beside_a_far_take_profit(rig):
    assert await rig.trade("BTC", -600, percent=-50, reduces=True) == "resting"
    rig.fail("frontendOpenOrders")
    await asyncio.sleep(65)
    async with rig.withholding_fills():
        assert await rig.trade("BTC", -100, reduces=True) == "filled"


async def a_cut_exit_is_cancelled(rig):
    oid = oid_of(await rig.send(rig.order("BTC", -2 * POSITION_USD, percent=-9, reduces=True)))
    await rig.send(orders.cancel("BTC", oid))
    await asyncio.sleep(7)
    assert (await rig.api(f"/v1/orders/{oid}"))["filled_size"] == "0"
    assert await rig.trade("ETH", 20, percent=-3) == "resting"


async def a_fill_in_eth_is_missing(rig):
    async with rig.withholding_fills():
        assert await rig.trade("ETH", 20) == "filled"


async def readings_lag(rig):
    rig.control(feeds=False, readLagMs={"*": 20_000})
    await asyncio.sleep(30)
    return 20


async def the_ledger_was_lost(rig):
    await rig.stop()
    rig.home.remove("ledger.db")
    await rig.start(new_ledger=True)


async def too_many_orders_are_open(rig):
    for percent in (-20, -21, -22):
        assert await rig.trade("BTC", -20, percent=percent, reduces=True) == "resting"
    rig.control(openOrderLimit=3)


async def thousands_of_fills_share_a_millisecond(rig):
    share_markets(rig.home, Markets.of(["ETH"]))
    state, eth = rig.venue.state, BY_NAME["ETH"]
    rig.control(feeds=False)
    for _ in range(2100):
        order = book.market_order(state, eth, True, eth.lot)
        book.record_fill(state, rig.account, book.trade_at_mark(state, rig.account, order))
    await asyncio.sleep(60)


async def lose_nine_tenths(rig):
    rig.move("BTC", -4.45)
    await asyncio.sleep(7)


async def the_key_is_rotated(rig):
    await lose_nine_tenths(rig)
    await rig.rotate()


async def the_key_is_rotated_while_stopped(rig):
    await lose_nine_tenths(rig)
    await rig.stop()
    await rig.rotate_while_stopped()
    await rig.start()


async def the_market_is_dropped(rig):
    await rig.rotate(markets="ETH")
    await asyncio.sleep(10)


async def the_key_is_handed_over(rig):
    await the_market_is_dropped(rig)
    await lose_nine_tenths(rig)
    await rig.stop()
    old, grant = rig.home, rig.home.require_current()
    fields = handover_count.pack(old, grant.mandate.terms)
    rig.home = Home(rig.folder / "other")
    rig.home.save("home.json", old.identity())
    rig.home.update_identity(ledger_id=None)
    carried, earlier = handover_count.unpack(fields, grant.mandate.terms)
    handover_count.keep(rig.home, carried)
    handover_count.keep_mandates(rig.home, earlier)
    rig.home.stage(grant)
    rig.home.promote(grant)
    await rig.start()


CASES = [
    nothing_is_wrong,
    there_is_no_websocket,
    the_twap_query_fails,
    every_history_fails,
    the_positions_cannot_be_read,
    nor_can_the_fills,
    a_blind_position_is_trimmed,
    a_small_stop_fires_unseen,
    only_an_answer_tells_of_the_position,
    a_fill_is_missing_beside_a_far_take_profit,
    a_cut_exit_is_cancelled,
    a_fill_in_eth_is_missing,
    readings_lag,
    the_ledger_was_lost,
    too_many_orders_are_open,
    the_key_is_rotated,
    the_key_is_rotated_while_stopped,
    the_market_is_dropped,
    the_key_is_handed_over,
]
ALL_CASES = [*CASES, pytest.param(thousands_of_fills_share_a_millisecond, marks=pytest.mark.soak)]


async def hold_btc(rig, case):
    """Returns the equity at the start, and by how many seconds the readings lag."""
    await rig.begin()
    before_usd = rig.equity_usd
    assert await rig.trade("BTC", POSITION_USD) == "filled"
    await asyncio.sleep(7)
    lag_seconds = await case(rig) or 0
    assert "BTC" in rig.held and "close-out-began" not in await rig.events()
    return before_usd, lag_seconds


@pytest.mark.parametrize("case", [*CASES, thousands_of_fills_share_a_millisecond])
@on_virtual_time
async def test_a_crash_is_closed_within_seconds(rig, case):
    rig.disarm_backstops()
    _, lag_seconds = await hold_btc(rig, case)
    rig.move("BTC", -30)
    await rig.until_flat(lag_seconds + 12)


@pytest.mark.parametrize("case", ALL_CASES)
@on_virtual_time
async def test_a_steady_fall_costs_a_fifth_more_than_the_limit_at_most(rig, case):
    """By the close-out alone."""
    rig.disarm_backstops()
    before_usd, lag_seconds = await hold_btc(rig, case)
    await rig.until_flat(90, -FALL_PERCENT)
    lagged_usd = POSITION_USD * lag_seconds * Decimal(str(FALL_PERCENT)) / 100
    lost_usd = before_usd - rig.equity_usd
    print(f"{case.__name__}: {lost_usd / LIMIT:.3f} times the limit")
    assert LIMIT <= lost_usd <= LIMIT * Decimal("1.2") + lagged_usd


@pytest.mark.parametrize("case", ALL_CASES)
@on_virtual_time
async def test_with_the_backstop_a_steady_fall_costs_the_limit(rig, case):
    before_usd, _ = await hold_btc(rig, case)
    await rig.until_flat(120, -0.1)
    lost_usd = before_usd - rig.equity_usd
    print(f"{case.__name__}, with the backstop: {lost_usd / LIMIT:.3f} times the limit")
    assert LIMIT * Decimal("0.85") <= lost_usd <= LIMIT * Decimal("1.02")
