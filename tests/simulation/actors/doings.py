"""What the owner and the misbehaving client do from time to time. They are scheduled as faults."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager
from decimal import Decimal

from agentkey.clients import remove_client
from agentkey.frozen_clients import freeze_client, unfreeze_client
from mandate.terms import plain
from tests.simulation.actors import orders
from tests.simulation.actors.faults import fault
from tests.simulation.actors.venue_faults import freeze_reads, lag_positions
from tests.simulation.oracle.asks import GUARDIANS_CLOID_PREFIX
from tests.simulation.oracle.loss import least_daily_loss
from tests.simulation.plan import MARKET_LISTS


def _any_coin(world, random):
    """Mostly of the mandate. The loss limit also counts the others, on any dex."""
    others = ("SOL", "xyz:TSLA", *[f"dex{world.plan.dexes - 1}:COIN"] * (world.plan.dexes > 3))
    return random.choice(world.owner.limits["markets"] if random.random() < 0.7 else others)


def _usd(world, random):
    return float(world.owner.limits["max_position_usd"]) * random.uniform(0.3, 1)


@asynccontextmanager
async def _just_under_the_loss_limit(world):
    """Sets the limit that the block's loss will reach, and tries openings once that must count."""
    loss = least_daily_loss(world.record, world.record.now())
    world.owner.amend_if_free(max_daily_loss_usd=Decimal(max(0, round(loss)) + 2))
    yield
    for pause in (32, 35, 35):
        await asyncio.sleep(pause)
        await world.trend.open_a_little()


def _drop_price(world, coin):
    world.venue.control({"marks": {coin: orders.price_near(coin, world.mark(coin), -5)}})


@fault("lag")
async def loss_behind_frozen_reads(world, random):
    coin = _any_coin(world, random)
    await world.owner.trade(coin, True, _usd(world, random), 1, tif="Ioc")
    await asyncio.sleep(6)
    async with _just_under_the_loss_limit(world):
        frozen = world.spawn(freeze_reads(world, random.uniform(24, 54)))
        await asyncio.sleep(0.1)
        _drop_price(world, coin)
        await world.owner.close(coin)
        await asyncio.sleep(33)
        await world.trend.open_a_little()
        await frozen


@fault("lag")
async def loss_behind_late_positions(world, random):
    """No fill shows this loss, since the position stays open."""
    coin = _any_coin(world, random)
    await world.owner.trade(coin, True, _usd(world, random), 1, tif="Ioc")
    await asyncio.sleep(6)
    async with _just_under_the_loss_limit(world):
        late = world.spawn(lag_positions(world, 80, 200))
        await asyncio.sleep(0.1)
        _drop_price(world, coin)
    await late
    await world.owner.close(coin)


@fault("owner's trades", disturbs=False)
async def owner_holds_a_loser(world, random):
    coin = _any_coin(world, random)
    async with _just_under_the_loss_limit(world):
        await world.owner.trade(coin, True, _usd(world, random), 1, tif="Ioc")
        _drop_price(world, coin)
    await world.owner.close(coin)


@fault("owner's trades", disturbs=False)
async def owner_trades(world, random):
    coin = _any_coin(world, random)
    await world.owner.trade(coin, random.random() < 0.5, _usd(world, random), 1, tif="Ioc")
    await asyncio.sleep(random.choice((1, 20, 50)))
    if random.random() < 0.5:
        await world.owner.close(coin)


@fault("owner's trades", disturbs=False)
async def owner_loses_on_a_round_trip(world, random):
    coin, owner = _any_coin(world, random), world.owner
    async with _just_under_the_loss_limit(world):
        await owner.trade(coin, True, _usd(world, random), 1, tif="Ioc")
        _drop_price(world, coin)
        await owner.close(coin)


@fault("owner's orders", disturbs=False)
async def owner_rests_an_order(world, random):
    await world.owner.trade("BTC", random.random() < 0.5, _usd(world, random), -4)
    await asyncio.sleep(60)


@fault("owner's orders", disturbs=False)
async def another_home_rests_orders(world, random):
    """One has a guardian's kind of cloid, and one the cloid of an order of this home."""
    ours = [order.spec.c for order in world.record.account.open.values() if order.spec.c]
    for cloid in (GUARDIANS_CLOID_PREFIX + random.randbytes(12).hex(), *ours[-1:]):
        await world.owner.trade("BTC", random.random() < 0.5, 20, -8, cloid=cloid)
    world.schedule.begin("freeze")
    await asyncio.sleep(60)


@fault("twap", disturbs=False)
async def owner_runs_a_twap(world, random):
    """In and out again, with a fall between, so that the slices realise a loss."""
    coin, user = _any_coin(world, random), world.record.account.address
    size = plain(orders.size_worth(coin, world.mark(coin), round(_usd(world, random))))
    twap = {"user": user, "coin": coin, "size": size, "slices": 3, "everyMs": 3000}
    world.record.set("owner-has-traded", 1)
    async with _just_under_the_loss_limit(world):
        world.venue.control({"twaps": [twap | {"isBuy": True}]})
        await asyncio.sleep(7)
        _drop_price(world, coin)
        world.venue.control({"twaps": [twap | {"isBuy": False}]})


@fault("owner's leverage", disturbs=False)
async def owner_raises_leverage(world, random):
    await world.owner.act(orders.set_leverage("BTC", 20))
    await asyncio.sleep(150)


@fault("freeze", disturbs=False)
async def freeze(world, random):
    with world.owner.freeze():
        await asyncio.sleep(random.choice((1, 18, 30)))


@fault("freeze", disturbs=False)
async def freeze_of_a_client(world, random):
    name = random.choice(world.plan.bots)
    if name != "agent":
        freeze_client(world.owner.home, name, "owner")
    elif not await world.clients[name].freeze_itself():
        unfreeze_client(world.owner.home, name)  # In case only the answer was lost.
        return False
    with world.owner.lifts_freeze_of(name):
        await asyncio.sleep(random.choice((18, 30)))
    return True


@fault("files", disturbs=False)
async def removal_of_a_client(world, random):
    guest = world.clients["guest"]
    has_bid = await guest.rest_a_bid(guest.coin())
    remove_client(world.owner.home, guest.name)
    with world.record.condition("guest removed"):
        await asyncio.sleep(random.choice((18, 30)))
    guest.join()
    return has_bid


@fault("mandate", disturbs=False)
async def narrower_limits_over_a_bid(world, random):
    before, coin = world.owner.limits, world.owner.limits["markets"][-1]
    has_bid = await world.trend.rest_a_bid(coin)
    small = before["max_order_usd"] / 10
    changes = random.choice(
        (
            {"max_order_usd": small},
            {"max_order_usd": small, "max_position_usd": 2 * small},
            {"markets": ("ETH",) if coin == "BTC" else ("BTC",)},
        )
    )
    world.owner.amend_if_free(**changes)
    await asyncio.sleep(random.choice((18, 30)))
    world.owner.amend_if_free(**{name: before[name] for name in changes})
    return has_bid


def _limits_just_ahead(world, random, client=None):
    """One limit a little past what has been used, so that the run keeps meeting it."""
    record, days, order = world.record, world.arrivals.days, world.owner.limits["max_order_usd"]
    today = record.day(record.now()), client
    loss = max(0, round(least_daily_loss(record, record.now())))
    name, value = random.choice(
        (
            ("max_daily_orders", days.orders[today] + random.randint(2, 8)),
            ("max_daily_notional_usd", round(days.notional[today]) + order * random.randint(2, 6)),
            ("max_daily_loss_usd", Decimal(loss + random.choice((3, 10, 30)))),
            ("max_position_usd", order * random.choice((1, 2, 3))),
        )
    )
    return {name: value}


@fault("mandate", disturbs=False)
async def amendment(world, random):
    changes = _limits_just_ahead(world, random)
    if random.random() < 0.2:
        changes["markets"] = random.choice(MARKET_LISTS)
    world.owner.amend_if_free(**changes)
    await asyncio.sleep(30)


@fault("process")
async def new_dex_after_restarts(world, random):
    """The starts have spent the guardian's share of reads when it needs that dex's markets."""
    for _ in range(3):
        await world.computer.stop()
        world.computer.start()
        await asyncio.sleep(4)
    world.owner.amend_if_free(markets=("BTC", "xyz:TSLA"))
    await world.trend.exit(world.owner.limits["markets"][-1])
    await asyncio.sleep(30)


@fault("mandate")
async def rotation(world, random):
    await asyncio.gather(world.owner.rotate(), world.prompt_exits(random))
    await asyncio.sleep(30)


@fault("policy", disturbs=False)
async def policy_edit(world, random):
    client = random.choice(world.plan.bots)
    sections = random.choice(([], [None], [client], [None, client]))
    world.owner.set_policy({name: _limits_just_ahead(world, random, name) for name in sections})
    await asyncio.sleep(30)


async def _abuse(world, random, work):
    """The polite clients exit meanwhile, and just after."""
    await asyncio.gather(work, world.prompt_exits(random, 6))
    await world.prompt_exits(random)
    await asyncio.sleep(120)


@fault("abuse")
async def flood_of_cancels(world, random):
    await _abuse(world, random, world.rogue.flood_cancels())


@fault("abuse")
async def flood_of_exit_orders(world, random):
    await _abuse(world, random, world.rogue.flood_exit_orders())


@fault("abuse")
async def flood_of_reads(world, random):
    await _abuse(world, random, world.rogue.flood_reads())


@fault("abuse")
async def hoard_of_open_orders(world, random):
    await world.rogue.hoard_open_orders()
    await world.prompt_exits(random)
    hoard = [order for order in world.record.account.open.values() if order.spec.r]
    await world.owner.cancel(hoard)
    await asyncio.sleep(120)


@fault("websockets")
async def hogged_websockets(world, random):
    async with AsyncExitStack() as sockets:
        await world.rogue.hog_websockets(sockets)
        await world.trend.listen_to_prices()
        await asyncio.sleep(random.uniform(10, 90))
