"""What the venue, the market and the network between do to the guardian."""

import asyncio
import re
from contextlib import ExitStack, asynccontextmanager, nullcontext
from decimal import Decimal

from mandate.terms import plain
from tests.simulation.actors import orders
from tests.simulation.actors.faults import fault
from tests.simulation.machine.network import RETRANSMIT_SECONDS
from tests.simulation.oracle.assumptions import MAX_UNDATED_LAG
from tests.simulation.plan import FORMAT_1

_TRADING = ("order", "modify", "batchModify", "cancel", "cancelByCloid")
_ACCOUNT_CHANNELS = ("userFills", "orderUpdates", "allDexsClearinghouseState", "activeAssetData")
_LONGEST_LAG = MAX_UNDATED_LAG - 6  # A slow answer and the network add to it.


async def _fail_requests(world, path, types, seconds, condition=None, **how):
    """Returns whether a request met the fault."""
    faults = [{"path": path, "type": kind, **how} for kind in types]
    world.record.tell("the venue answers", path, types, "with", how)
    known_to_oracle = world.record.condition(condition) if condition else nullcontext()
    with known_to_oracle, world.failing(faults) as was_met:
        await asyncio.sleep(seconds)
        return was_met()


async def _fail_trading(world, random, **how):
    seconds = random.uniform(2, 15)
    return await _fail_requests(world, "/exchange", _TRADING, seconds, "exchange-failing", **how)


@fault("exchange")
async def lost_answers(world, random):
    return await _fail_trading(world, random, kind="drop-reply")


@fault("exchange")
async def lost_actions(world, random):
    return await _fail_trading(world, random, kind="drop-request")


@fault("exchange")
async def error_429_after_acting(world, random):
    return await _fail_trading(world, random, kind="status", status=429, after=True)


@fault("exchange")
async def errors_from_exchange(world, random):
    how = random.choice(
        ({"kind": "nonsense"}, *({"kind": "status", "status": s} for s in (429, 502)))
    )
    return await _fail_trading(world, random, after=random.random() < 0.5, **how)


@fault("exchange")
async def slow_actions(world, random):
    ms = random.choice((1500, 4000, 7000, 9500, 14_000))
    return await _fail_trading(world, random, kind="delay", ms=ms, after=random.random() < 0.4)


@fault("exchange")
async def stops_moved_in_trouble(world, random):
    """The new stop is lost, late or in doubt, while the cancel of the old one would get through."""
    agent, usd = world.clients["agent"], world.owner.limits["max_order_usd"] / 2
    if not world.record.size_held("BTC"):
        await world.owner.trade("BTC", True, usd, 1, tif="Ioc")
    await asyncio.sleep(2)
    await agent.move_stops("BTC")
    # One stop is placed and its answer comes late, when a newer one is already in doubt.
    late = {"kind": "delay", "ms": 3000, "after": True}
    first = world.spawn(agent.move_stops("BTC"))
    await _fail_requests(world, "/exchange", ["order"], 1, "exchange-failing", **late)
    how = random.choice(({"kind": "drop-request"}, _a_stall(random)))
    failing = world.spawn(
        _fail_requests(world, "/exchange", ["order"], 8, "exchange-failing", **how)
    )
    await asyncio.sleep(0.1)
    await asyncio.gather(first, agent.move_stops("BTC"), agent.move_stops("BTC"))
    was_met = await failing
    await agent.move_stops("BTC")
    return was_met


@fault("exchange")
async def doubled_actions(world, random):
    """With `after`, the caller gets the second copy's answer, which is "duplicate nonce"."""
    how = {"kind": "duplicate", "ms": random.choice((0, 300)), "after": random.random() < 0.5}
    return await _fail_requests(world, "/exchange", _TRADING, random.uniform(5, 20), **how)


def _a_stall(random):
    stall = {"kind": "delay", "ms": random.choice((3000, 8000, 30_000))}
    how = random.choice((stall, stall, {"kind": "drop-reply"}, {"kind": "status", "status": 502}))
    return how | {"after": random.random() < 0.5}


@fault("mandate")
async def stalled_rotation(world, random):
    seconds, how = random.uniform(10, 40), _a_stall(random)
    failing = _fail_requests(world, "/exchange", ["approveAgent"], seconds, **how)
    was_met, *_ = await asyncio.gather(failing, world.owner.rotate(), world.prompt_exits(random))
    return was_met


@fault("process")
async def start_with_stalled_leverage(world, random):
    world.computer.kill()
    await world.owner.act(orders.set_leverage("BTC", 20))
    failing = _fail_requests(world, "/exchange", ["updateLeverage"], 20, **_a_stall(random))
    failing = world.spawn(failing)
    await asyncio.sleep(0.1)
    world.computer.start()
    await world.prompt_exits(random)
    return await failing


@fault("info")
async def failing_reads(world, random):
    kinds = ("clearinghouseState", "userFillsByTime", "frontendOpenOrders", "orderStatus")
    types = random.choice(([None], [None], [random.choice(kinds)]))
    hows = (
        {"kind": "status", "status": random.choice((429, 502))},
        {"kind": "delay", "ms": random.choice((3000, 20_000)), "after": random.random() < 0.5},
        {"kind": random.choice(("nonsense", "drop-reply"))},
    )
    return await fail_reads(world, types, random.uniform(5, 80), **random.choice(hows))


async def fail_reads(world, types, seconds, **how):
    """The guardian may pause all its reads after a 429."""
    is_all = types == [None] or how.get("status") == 429
    names = ["info-failing"]
    names += ["positions-failing"] * (is_all or types == ["clearinghouseState"])
    names += ["fills-failing"] * (is_all or "Fills" in types[0])
    with ExitStack() as stack:
        for name in names:
            stack.enter_context(world.record.condition(name))
        was_met = await _fail_requests(world, "/info", types, seconds, **how)
        await asyncio.sleep(10)  # That pause ends, and slow answers are due.
    return was_met


@fault("info")
async def one_wrong_time(world, random):
    """A single answer or push is dated far ahead."""
    route, ahead_ms = world.computer.to_venue, random.choice((30, 7200, 3 * 86_400)) * 1000

    def edit(data):
        if b'"assetPositions"' in data or b'"specialStatuses"' in data:
            route.edit_reply = None
            return re.sub(rb'(?<="time":)\d{13}', lambda ms: b"%d" % (int(ms[0]) + ahead_ms), data)
        return data

    route.edit_reply = edit
    await asyncio.sleep(6)
    was_met, route.edit_reply = route.edit_reply is None, None
    await world.prompt_exits(random)
    return was_met


async def lag_reads(world, seconds, lags):
    undated = max(lag for kind, lag in lags.items() if kind != "clearinghouseState")
    # The set-up cuts the allowance as no venue does, so no read may show it from before that.
    if lags.get("*", 0) > world.record.now() - 1:
        lags = lags | {"userRateLimit": 0}
    world.record.tell("reads lag by", lags)
    dated = world.record.condition("position-lag", lags.get("clearinghouseState", 0))
    with world.record.condition("read-lag", undated), dated:
        world.venue.control({"readLagMs": {kind: int(lag * 1000) for kind, lag in lags.items()}})
        await asyncio.sleep(seconds)
        world.venue.control({"readLagMs": {}})


async def _disturb_feeds(world, seconds, lag, faults):
    world.record.tell("the feeds meet", faults)
    is_out_of_order = any("lagMs" in each and not each.get("channel") for each in faults)
    mids_lag = world.record.condition("mids-lag", lag * is_out_of_order)
    with world.record.condition("feed-lag", lag), world.record.condition("feed-failing"), mids_lag:
        world.venue.control({"feedFaults": faults})
        await asyncio.sleep(seconds)
        world.venue.control({"feedFaults": []})
        await asyncio.sleep(
            0 if faults[-1].get("stall") else lag
        )  # The last ones are on their way.


async def _clear_the_way(world):
    """A limit that is already reached would refuse everything, and so hide a miscount."""
    await world.trend.exit("BTC")
    world.owner.amend_if_free(max_daily_loss_usd=Decimal(10**5))
    await asyncio.sleep(2)


async def _with_more_trouble(world, random):
    """Lag does its harm when something happens behind it."""
    bot = random.choice(("maker", "trend"))
    hurrying = world.spawn(world.clients[bot].hurry(12))
    world.schedule.begin("partial-fills" if bot == "maker" else "price-gap")
    for name in ("crash", "lost-answers"):
        await asyncio.sleep(random.uniform(0, 5))
        if random.random() < 0.4:
            world.schedule.begin(name)
    await hurrying


def _some_channels(random):
    return random.choice(([None], random.sample(_ACCOUNT_CHANNELS, 2), ["userFills"]))


@fault("lag")
async def lagging_reads(world, random):
    kinds = ("*", "userFillsByTime", "frontendOpenOrders", "orderStatus", "extraAgents")
    lags = {kind: random.choice((0, 3, 12, random.uniform(0, _LONGEST_LAG))) for kind in kinds}
    lags["clearinghouseState"] = random.choice((0, 3, 12, 40, 200))
    await lag_reads(world, random.uniform(15, 90), lags)


@fault("lag")
async def lagging_node(world, random):
    """Every read and every feed is equally late, so nothing shows that they are."""
    lag, seconds = random.choice((4, 8, 12, 24, 50)), random.uniform(20, 90)
    await _clear_the_way(world)
    feeds = _disturb_feeds(world, seconds, lag, [{"lagMs": lag * 1000}])
    await asyncio.gather(
        lag_reads(world, seconds, {"*": lag}), feeds, _with_more_trouble(world, random)
    )


@fault("lag")
async def frozen_reads(world, random):
    """The account's reads and feeds stand still, and then catch up."""
    await _clear_the_way(world)
    await asyncio.gather(
        freeze_reads(world, random.uniform(8, _LONGEST_LAG)), _with_more_trouble(world, random)
    )


async def freeze_reads(world, seconds):
    with world.record.condition("read-lag", seconds), world.record.condition("feed-lag", seconds):
        world.venue.control({"freezeInfo": True})
        await asyncio.sleep(seconds)
        world.venue.control({"freezeInfo": False})


async def lag_positions(world, seconds, lag):
    """Only the positions are late, and the time on them says so."""
    feed = [{"channel": "allDexsClearinghouseState", "stall": True}]
    await asyncio.gather(
        lag_reads(world, seconds, {"*": 0, "clearinghouseState": lag}),
        _disturb_feeds(world, seconds, 0, feed),
    )


@fault("lag")
async def start_with_two_slow_clocks(world, random):
    """The computer's clock agrees with the time on the positions, and both are far behind."""
    computer, late = world.computer, world.spawn(lag_positions(world, 20, 200))
    computer.clock_error_ms = -200_000
    world.schedule.begin("restart")
    await asyncio.sleep(3)
    await world.prompt_exits(random)
    await late
    computer.clock_error_ms = 0


@fault("lag")
async def fills_behind_late_positions(world, random):
    """Only the answers to its own orders tell the guardian that the position has grown."""
    await _clear_the_way(world)
    world.owner.amend_if_free(**FORMAT_1, max_daily_loss_usd=None)
    lags = {"*": 0, "clearinghouseState": 9, "userFillsByTime": 40}
    feeds = [{"channel": "allDexsClearinghouseState", "lagMs": 9000}]
    feeds.append({"channel": "userFills", "stall": True})

    async def keep_buying(bot=world.trend):
        for _ in range(10):
            await asyncio.sleep(3)
            price, size = bot.price("BTC", True, 1), bot.size("BTC", 0.8, 0.95)
            answer = await bot.send(orders.place(bot.order("BTC", True, price, size, tif="Ioc")))
            await bot.lower_leverage_if_told("BTC", answer)

    await asyncio.gather(
        lag_reads(world, 40, lags), _disturb_feeds(world, 40, 40, feeds), keep_buying()
    )


@fault("lag")
async def reordered_feeds(world, random):
    lag, jitter = random.choice((0, 2, 20)), random.choice((1, 8, 30))
    how = {"lagMs": lag * 1000, "jitterMs": jitter * 1000, "doubleChance": 0.3}
    faults = [{"channel": channel, **how} for channel in _some_channels(random)]
    await _disturb_feeds(world, random.uniform(15, 60), lag + jitter, faults)


@fault("lag")
async def stalled_feeds(world, random):
    seconds = random.uniform(8, _LONGEST_LAG)
    faults = [{"channel": "pong"}] * (random.random() < 0.5)
    faults += [{"channel": channel, "stall": True} for channel in _some_channels(random)]
    await _disturb_feeds(world, seconds, seconds, faults)


@fault("lag")
async def lost_feed_messages(world, random):
    chance = random.choice((0.3, 1))
    faults = [{"channel": channel, "loseChance": chance} for channel in _some_channels(random)]
    await _disturb_feeds(world, random.uniform(15, 120), 0, faults)


@asynccontextmanager
async def without_feeds(world):
    with world.record.condition("feeds-off"), world.record.condition("feed-failing"):
        world.venue.control({"feeds": False})
        yield
    world.venue.control({"feeds": not world.record.conditions["feeds-off"].latest})


@fault("feeds")
async def no_feeds(world, random):
    async with without_feeds(world):
        await asyncio.sleep(random.choice((0.5, 20, 100)))


@fault("network")
async def lost_packets(world, random):
    route = world.computer.to_venue
    with world.record.condition("latency", RETRANSMIT_SECONDS):
        route.loss_chance = 0.2
        await asyncio.sleep(random.uniform(10, 60))
        route.loss_chance = 0


@fault("network")
async def outage(world, random):
    """Connections are reset, refused or silently swallowed."""
    record, route = world.record, world.computer.to_venue
    with ExitStack() as stack:
        stack.enter_context(record.condition("outage"))
        for part in ("exchange", "info", "positions", "fills", "feed"):
            stack.enter_context(record.condition(f"{part}-failing"))
        route.is_silent = random.random() < 0.5
        route.is_refusing = not route.is_silent
        if route.is_refusing:
            route.reset()
        await asyncio.sleep(random.choice((0, 3, 20, 70)))
        route.is_silent = route.is_refusing = False
        route.reset()
        await asyncio.sleep(1)


@fault("price", disturbs=False)
async def price_gap(world, random):
    """Mostly against the position, since that is what a loss limit is for."""
    coin = random.choice([*filter(world.record.size_held, world.record.fills)] or ["BTC"])
    falls = (world.record.size_held(coin) > 0) == (random.random() < 0.8)
    percent = random.choice((1, 3, 6)) * (-1 if falls else 1)
    world.venue.control({"marks": {coin: orders.price_near(coin, world.mark(coin), percent)}})
    await asyncio.sleep(30)


@fault("fills", disturbs=False)
async def partial_fills(world, random):
    account, has_filled = world.record.account, False
    for _ in range(15):
        resting = [o for o in account.open.values() if not (o.awaits_trigger or o.spec.r)]
        if resting:
            order = random.choice(resting)
            size = (order.size * random.choice((3, 6, 9)) / 10).quantize(order.market.lot)
            fill = {"user": account.address, "oid": order.oid, "size": plain(size)}
            world.venue.control({"fill": [fill] if size else []})
            has_filled = True
        await asyncio.sleep(random.uniform(1, 6))
    return has_filled


@fault("fills", disturbs=False)
async def thin_book(world, random):
    size = orders.size_worth("BTC", world.mark("BTC"), world.owner.limits["max_order_usd"] / 3)
    with world.record.condition("book-thin"):
        world.venue.control({"depth": {"BTC": plain(size)}})
        await asyncio.sleep(random.uniform(20, 90))
        world.venue.control({"depth": {"BTC": None}})


@fault("book", disturbs=False)
async def no_taker_passes(world, random):
    """The book is far from the oracle, or only post-only orders pass after an upgrade."""
    oracle = orders.price_near("BTC", world.mark("BTC"), random.choice((-4, 4)))
    band = {"oracles": {"BTC": oracle}, "oracleBandBps": 200}
    with world.record.condition("book-failing"):
        world.venue.control(random.choice((band, {"postOnlyMs": 60_000})))
        await asyncio.sleep(random.uniform(10, 40))
        world.venue.control({"oracles": {"BTC": None}, "postOnlyMs": 0})


@fault("price", disturbs=False)
async def liquidation(world, random):
    """The owner withdraws nearly everything, and the venue closes what is left."""
    account, marks = world.record.account, world.venue.state.marks
    if not account.positions:
        await world.owner.trade("BTC", True, world.owner.limits["max_order_usd"], 1, tif="Ioc")
    cash = max(Decimal("0.01"), round(account.cash - account.equity(marks) + 1, 2))
    world.record.set("owner-has-traded", 1)
    world.venue.control({"balances": {account.address: plain(cash)}, "liquidation": True})
    await asyncio.sleep(3)
    world.venue.control({"balances": {account.address: "100000"}, "liquidation": False})
