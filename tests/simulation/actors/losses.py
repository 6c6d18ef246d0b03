"""Format 2 in a run: losses, close-outs and `flatten`, and what shows them to the oracle."""

import asyncio
from contextlib import contextmanager
from decimal import Decimal

from mandate.terms import plain
from tests.simulation.actors import orders
from tests.simulation.actors.faults import fault
from tests.simulation.actors.venue_faults import fail_reads, without_feeds
from tests.simulation.oracle.format_2 import filled_or_open_usd, judge_profit
from tests.simulation.plan import FORMAT_1, HOUR_MS, MARKET_LISTS, choose_format_2
from venue.practice.markets import BY_NAME

_TROUBLES = ("crash", "restart", "thin-book", "lost-actions", "frozen-reads", "failing-reads")


async def read_profit(world):
    """Has the oracle judge the figure, and returns it. It is 0 if the guardian shows none."""
    agent, asked_at = world.clients["agent"], world.record.now()
    headers = {"Authorization": f"Bearer {agent.secret}"}
    status, state = await agent.call("GET", "/v1/state", headers=headers)
    if status != 200 or state["profit_usd"] is None:
        return 0
    world.record.tell("/v1/state shows a profit of", state["profit_usd"], is_detail=True)
    judge_profit(world.record, asked_at, float(state["profit_usd"]))
    return Decimal(state["profit_usd"])


async def keep_reading_profit(world):
    random = world.random_for("profit")
    while True:
        await world.rest(random, 15)
        if world.owner.limits["format"] == 2:
            await read_profit(world)


async def until_closed_out(record):
    while record.closings.owed():
        await asyncio.sleep(1)


def room_to_open(world):
    """Lifts the loss limit, and leaves the total just enough for one full position in BTC."""
    limits, record = world.owner.limits, world.record
    others = sum(abs(record.size_held(c)) * world.mark(c) for c in limits["markets"] if c != "BTC")
    total = limits["max_position_usd"] + 2 * round(others)
    return {
        "max_loss_usd": limits["max_loss_usd"] and Decimal(10**6),
        "max_position_total_usd": limits["max_position_total_usd"] and total,
    }


def move(world, coin, percent):
    world.venue.control({"marks": {coin: orders.price_near(coin, world.mark(coin), percent)}})


def give_room(world):
    """Lifts a loss limit that was reached, and leaves one that may be reached again."""
    if world.owner.limits["max_loss_usd"]:
        room = world.owner.limits["max_order_usd"] / 2
        world.owner.amend_if_free(max_loss_usd=round(world.record.loss.worst_ever.latest) + room)


def _near_limit(world, coin):
    """A fall of 2% leaves it unreached."""
    held = abs(world.record.size_held(coin)) * world.mark(coin)
    return Decimal(round(world.record.loss.worst_ever.latest) + round(held / 30) + 3)


async def set_a_near_limit(world, coin):
    _close_out_at(world)(_near_limit(world, coin))
    await asyncio.sleep(1)


def fall_past_the_limit(world, coin):
    """By a little more than that takes, so that a loss which is counted too low shows."""
    record, limit = world.record, world.owner.limits["max_loss_usd"]
    if limit and (held := float(record.size_held(coin) * world.mark(coin))):
        to_lose = float(limit) - record.loss.least_loss(record.now()) + 3
        percent = min(18, max(0, to_lose / abs(held) * 100) + 1.5)
        move(world, coin, -percent if held > 0 else percent)


@contextmanager
def thin(world, coin):
    """The book takes one lot at a time."""
    with world.record.condition("book-thin"):
        world.venue.control({"depth": {coin: plain(BY_NAME[coin].lot)}})
        yield
        world.venue.control({"depth": {coin: None}})


async def try_openings(world):
    for _ in range(3):
        await asyncio.sleep(5)
        await world.trend.open_a_little()


async def hold_with_a_stop(world, random, coin=None):
    """Returns the market of a position, which the trend bot has opened if it could."""
    trend, coin = world.trend, coin or world.trend.coin()
    if not world.record.size_held(coin):
        wire = trend.order(coin, True, trend.price(coin, True, 1), trend.size(coin, 0.6), tif="Ioc")
        await trend.lower_leverage_if_told(coin, await trend.send(orders.place(wire)))
    if not world.record.size_held(coin):
        await world.owner.trade(coin, True, world.owner.limits["max_order_usd"], 1, tif="Ioc")
    if held := world.record.size_held(coin):
        price, trigger = (trend.price(coin, held < 0, away) for away in (25, 20))
        more = {"reduces": True, "trigger": trigger, "cloid": trend.new_cloid()}
        stop = trend.order(coin, held < 0, price, abs(held), **more)
        await trend.send(orders.place(stop), coin=coin)
    return coin


async def _lose_and_rebound(world, random, set_limit, trouble=None):
    """The owner gains outside the mandate meanwhile, which must change nothing."""
    coin = await hold_with_a_stop(world, random)
    if random.random() < 0.5:
        await world.owner.trade("SOL", True, 500, 1, tif="Ioc")
    held = world.record.size_held(coin) * world.mark(coin)
    set_limit(_near_limit(world, coin))
    against = -1 if held > 0 else 1
    move(world, coin, 2 * against)  # Not yet enough.
    await asyncio.sleep(random.uniform(2, 6))
    move(world, "SOL", 10)
    move(world, coin, 4 * against)
    if trouble:
        await asyncio.sleep(random.uniform(0, 5))
        world.schedule.begin(trouble)
    await asyncio.sleep(random.choice((7, 18, 18)))
    await read_profit(world)
    move(world, coin, -8 * against)
    await world.owner.trade(coin, held > 0, abs(held) + 20, 1, tif="Ioc")
    move(world, coin, -8 * against)
    if trouble:
        world.schedule.begin("restart")
    await try_openings(world)
    await world.owner.close(coin)


def _close_out_at(world):
    closing = {"format": 2, "closes_at_max_loss": True, "max_daily_loss_usd": None}
    return lambda usd: world.owner.amend_if_free(max_loss_usd=usd, **closing)


@fault("loss", disturbs=False)
async def close_out(world, random):
    await _lose_and_rebound(world, random, _close_out_at(world))
    give_room(world)


@fault("loss", disturbs=False)
async def close_out_in_trouble(world, random):
    if random.random() < 0.5:
        world.schedule.begin("thin-book")
    await _lose_and_rebound(world, random, _close_out_at(world), random.choice(_TROUBLES))
    if random.random() < 0.7:
        give_room(world)


@fault("process")
async def blind_start_in_a_close_out(world, random):
    """The book is too thin to finish, and the next run can read everything but the positions."""
    coin = await hold_with_a_stop(world, random)
    await set_a_near_limit(world, coin)
    with thin(world, coin):
        fall_past_the_limit(world, coin)
        await asyncio.sleep(8)
        await world.computer.stop()
        await asyncio.sleep(random.choice((1, 35)))
        failing = world.spawn(
            fail_reads(world, ["clearinghouseState"], 8, kind="status", status=502)
        )
        async with without_feeds(world):
            world.computer.start()
            await asyncio.sleep(8)
    await failing
    give_room(world)


@fault("loss", disturbs=False)
async def loss_that_stops_openings(world, random):
    name = random.choice(("max_loss_usd", "max_daily_loss_usd"))

    def set_limit(usd):
        world.owner.amend_if_free(**FORMAT_1 | {"format": 2, name: usd})

    await _lose_and_rebound(world, random, set_limit, random.choice((None, "crash")))
    world.owner.amend_if_free(**room_to_open(world) | {"format": 2, name: Decimal(10**5)})


@fault("policy", disturbs=False)
async def loss_limit_in_the_policy(world, random):
    """Under either format. One client's limit must close nothing."""
    section, before = random.choice((None, None, "trend")), world.owner.policy

    def set_limit(usd):
        world.owner.set_policy({section: {"max_loss_usd": usd}})

    await _lose_and_rebound(world, random, set_limit)
    world.owner.set_policy(before)


@fault("mandate", disturbs=False)
async def change_of_format(world, random):
    limits = world.owner.limits
    changes = FORMAT_1 if limits["format"] == 2 else choose_format_2(random, limits)
    world.owner.amend_if_free(**changes)
    await read_profit(world)
    await asyncio.sleep(30)


@fault("mandate", disturbs=False)
async def totals_just_ahead(world, random):
    order = world.owner.limits["max_order_usd"]
    used = round(filled_or_open_usd(world.record))
    changes = random.choice(
        (
            {"max_daily_notional_usd": used + order * random.randint(1, 3)},
            {"max_position_total_usd": 2 * order, "markets": random.choice(MARKET_LISTS[2:])},
        )
    )
    world.owner.amend_if_free(format=2, **changes)
    await world.trend.hurry(10)
    await asyncio.sleep(30)


@fault("money", disturbs=False)
async def deposit(world, random):
    account = world.record.account
    cash = round(account.cash + random.randint(100, 5000), 2)
    world.venue.control({"balances": {account.address: plain(cash)}})
    await asyncio.sleep(6)
    await read_profit(world)


@fault("money", disturbs=False)
async def steep_funding(world, random):
    """On every market. It counts as a fault only if the hour's payment is near."""
    rate = random.choice(("0.01", "-0.01"))
    world.venue.control({"funding": dict.fromkeys(("BTC", "ETH", "SOL", "xyz:TSLA"), rate)})
    if (seconds := -world.record.unix_ms() % HOUR_MS / 1000) > 60:
        return False
    await asyncio.sleep(max(0, seconds - 3))
    await hold_with_a_stop(world, random)
    for pause in (10, 100):
        await asyncio.sleep(pause)
        await read_profit(world)
    return True


@fault("freeze", disturbs=False)
async def flatten(world, random):
    closings, listed = world.record.closings, world.owner.limits["markets"]
    if random.random() < 0.6:
        world.schedule.begin(random.choice((*_TROUBLES, "lagging-node", "slow-actions")))
    await hold_with_a_stop(world, random)
    markets = random.choice((listed, listed[:1]))
    flatten = closings.begin_flatten(markets)
    with world.owner.expects_freeze():
        reply = await world.computer.command(command="flatten", markets=list(markets))
        world.record.tell("flatten of", markets, "gets", reply and reply.get("remains", reply))
        closings.judge_flatten(flatten, reply and reply.get("remains"))
        await asyncio.sleep(2)
    flatten.ended_at = world.record.now()
    await asyncio.sleep(20)
