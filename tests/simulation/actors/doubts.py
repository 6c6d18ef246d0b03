"""A loss passes the limit while something is unknown, or while the key or the day changes."""

import asyncio
from contextlib import contextmanager
from decimal import Decimal
from unittest import mock

from tests.simulation.actors import orders
from tests.simulation.actors.faults import FAULTS, fault
from tests.simulation.actors.losses import (
    fall_past_the_limit,
    give_room,
    hold_with_a_stop,
    move,
    set_a_near_limit,
    thin,
    try_openings,
)
from tests.simulation.actors.venue_faults import fail_reads, lag_reads, without_feeds
from tests.simulation.oracle.assumptions import ACT_WITHIN, CLOSE_AGAIN_WITHIN
from tests.simulation.oracle.record import DAY_MS
from venue.practice import info

_LONG_ENOUGH = ACT_WITHIN + 5  # For the oracle to demand a close.


async def _near_the_limit(world, random):
    coin = await hold_with_a_stop(world, random)
    await set_a_near_limit(world, coin)
    return coin


async def _fall(world, coin, seconds=_LONG_ENOUGH):
    fall_past_the_limit(world, coin)
    await asyncio.sleep(seconds)
    give_room(world)


@fault("info")
async def loss_with_one_query_failing(world, random):
    coin = await _near_the_limit(world, random)
    kind = random.choice((*["userTwapSliceFillsByTime"] * 3, "userFunding", "frontendOpenOrders"))
    failing = world.spawn(fail_reads(world, [kind], 100, kind="status", status=502))
    if random.random() < 0.5:
        world.schedule.begin("restart")
    await asyncio.sleep(70)  # Until the last answer is stale.
    await _fall(
        world, coin if world.record.size_held(coin) else await _near_the_limit(world, random)
    )
    await failing


@fault("loss", disturbs=False)
async def loss_after_an_oversized_exit(world, random):
    """The venue cuts the order to the position, and the difference is no fill."""
    bot, coin = world.trend, await _near_the_limit(world, random)
    held, cloid = world.record.size_held(coin), bot.new_cloid()
    price, size = bot.price(coin, held < 0, -5), abs(held) * 3 or bot.size(coin)
    wire = bot.order(coin, held < 0, price, size, reduces=True, cloid=cloid)
    await bot.send(orders.place(wire), coin=coin)
    await asyncio.sleep(random.uniform(0, 6))
    await bot.send(orders.cancel_by_cloid(coin, cloid), cancels=cloid)
    await _fall(world, coin)


@contextmanager
def _fills_withheld(world):
    """The queries leave out each order that is added to the set."""
    oids = set()

    def without(answer):
        return lambda reading: [row for row in answer(reading) if row["oid"] not in oids]

    answers = {kind: without(info.ANSWERS[kind]) for kind in ("userFills", "userFillsByTime")}
    with world.record.condition("fill-withheld"), mock.patch.dict(info.ANSWERS, answers):
        yield oids


async def _unheard(world, coin, oids, trade):
    """The feed loses the fills of this trade, and the queries withhold them."""
    record, since = world.record, world.record.now()

    def withhold():
        oids.update(fill.oid for fill in record.fills_since(coin, since))
        record.withheld |= oids

    world.venue.control({"feedFaults": [{"channel": "userFills", "loseChance": 1}]})
    with record.condition("feed-failing"), mock.patch.object(world, "on_trade", withhold):
        await trade
        await asyncio.sleep(0.1)
    world.venue.control({"feedFaults": []})


@fault("lag")
async def loss_beside_a_missing_fill(world, random):
    world.owner.amend_if_free(markets=("BTC", "ETH"))
    coin = await _near_the_limit(world, random)
    other = "ETH" if coin == "BTC" else "BTC"
    with _fills_withheld(world) as oids:
        await _unheard(world, other, oids, world.owner.trade(other, True, 20, 1, tif="Ioc"))
        await asyncio.sleep(random.uniform(0, 10))
        await _fall(world, coin)


@fault("lag")
async def fall_after_a_late_close(world, random):
    """The position was closed at no loss, so the fall must close nothing else."""
    world.owner.amend_if_free(markets=("BTC", "ETH"))
    await hold_with_a_stop(world, random, "ETH")
    await set_a_near_limit(world, await hold_with_a_stop(world, random, "BTC"))
    against = -1 if world.record.size_held("BTC") > 0 else 1
    with _fills_withheld(world) as oids:
        closing = world.trend.exit("BTC") if random.random() < 0.7 else world.owner.close("BTC")
        await _unheard(world, "BTC", oids, closing)
        await asyncio.sleep(random.uniform(0, 6))
        move(world, "BTC", 8 * against)
        await asyncio.sleep(random.choice((20, 20, 320)))
    give_room(world)


@fault("lag")
async def loss_behind_lag_without_feeds(world, random):
    coin = await _near_the_limit(world, random)
    async with without_feeds(world):
        lagging = world.spawn(lag_reads(world, 75, {"*": 20}))
        await asyncio.sleep(random.uniform(0, 30))
        await _fall(world, coin, 20 + _LONG_ENOUGH)
        await lagging


@fault("process")
async def loss_after_a_lost_ledger(world, random):
    """No newer mandate is signed, and the new count closes out."""
    coin = await _near_the_limit(world, random)
    if not await FAULTS["lost-ledger"].happen(world, random):
        return False
    await asyncio.sleep(80)  # Until the oracle is sure of the new baseline.
    return await _fall(world, coin)


@fault("loss", disturbs=False)
async def loss_at_the_cap_on_orders(world, random):
    record, coin = world.record, await _near_the_limit(world, random)
    if not any(oid in record.own_orders for oid in record.account.open):
        return False
    with record.condition("orders-full"):
        world.venue.control({"openOrderLimit": len(record.account.open)})
        fall_past_the_limit(world, coin)
        await _until_flat(world, coin)
        world.venue.control({"openOrderLimit": 1000})
    return give_room(world)


async def _until_flat(world, coin):
    for _ in range(CLOSE_AGAIN_WITHIN + _LONG_ENOUGH):
        if world.record.size_held(coin):
            await asyncio.sleep(1)


@fault("mandate", disturbs=False)
async def rotation_near_the_limit(world, random):
    """After a loss that is carried, or a gain that is not."""
    coin = await _near_the_limit(world, random)
    side = 1 if world.record.size_held(coin) > 0 else -1
    move(world, coin, side * random.choice((-2.5, -2.5, 6)))
    await asyncio.sleep(random.choice((3, 35)))
    await world.owner.rotate()
    await asyncio.sleep(_LONG_ENOUGH)
    await _fall(world, coin)


@fault("mandate", disturbs=False)
async def rotation_in_a_close_out(world, random):
    coin = await _near_the_limit(world, random)
    with thin(world, coin):
        fall_past_the_limit(world, coin)
        await asyncio.sleep(_LONG_ENOUGH)
        await world.owner.rotate()
        await asyncio.sleep(2)
    await _until_flat(world, coin)
    await try_openings(world)
    give_room(world)


@fault("mandate", disturbs=False)
async def rotation_to_fewer_markets(world, random):
    """The position that is left behind still counts, and the bid beside it must go."""
    world.owner.amend_if_free(markets=("BTC", "ETH"))
    await set_a_near_limit(world, await hold_with_a_stop(world, random, "ETH"))
    await asyncio.sleep(32)
    await world.trend.rest_a_bid("ETH")
    if random.random() < 0.7:
        await world.owner.rotate(markets=("BTC",))
    else:
        world.owner.amend_if_free(markets=("BTC",))
    await asyncio.sleep(_LONG_ENOUGH)
    await _fall(world, "ETH")


@fault("mandate", disturbs=False)
async def rotation_after_the_daily_stop(world, random):
    coin = await hold_with_a_stop(world, random)
    held = world.record.size_held(coin) * world.mark(coin)
    world.owner.amend_if_free(format=2, max_daily_loss_usd=Decimal(round(abs(held) / 30) + 1))
    move(world, coin, -6 if held > 0 else 6)
    await asyncio.sleep(_LONG_ENOUGH)
    await world.owner.rotate()
    await try_openings(world)
    world.owner.amend_if_free(max_daily_loss_usd=None)


@fault("process", disturbs=False)
async def gain_while_stopped_over_midnight(world, random):
    """It is yesterday's, and gives today no room. It counts as a fault only near midnight."""
    record = world.record
    if not 45 < -record.unix_ms() % DAY_MS / 1000 < 120:
        return False
    coin = await hold_with_a_stop(world, random)
    held = record.size_held(coin) * world.mark(coin)
    world.owner.amend_if_free(format=2, max_daily_loss_usd=Decimal(round(abs(held) / 30) + 1))
    await asyncio.sleep(2)
    await world.computer.stop()
    move(world, coin, 10 if held > 0 else -10)
    await asyncio.sleep(min(120, -record.unix_ms() % DAY_MS / 1000) + random.uniform(6, 30))
    world.computer.start()
    await asyncio.sleep(5)
    move(world, coin, -7 if held > 0 else 7)
    await asyncio.sleep(_LONG_ENOUGH)
    await try_openings(world)
    return world.owner.amend_if_free(max_daily_loss_usd=None)
