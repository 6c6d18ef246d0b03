"""Every market moves against the account in small steps, with the guardian dead or alive."""

import asyncio
from decimal import Decimal

from tests.simulation.actors import orders
from tests.simulation.actors.computer_faults import awkward_moment, start_again
from tests.simulation.actors.faults import fault
from tests.simulation.actors.losses import give_room, hold_with_a_stop, set_a_near_limit
from tests.simulation.oracle import assumptions
from tests.simulation.oracle.backstop import JUMP, ZEROED
from tests.simulation.oracle.resting import resting_openings
from venue.practice import book

_MOST_STEPS = 150


def _step(world, sides):
    with world.venue._engine.change():
        for coin, side in sides.items():
            mark = orders.price_near(coin, world.mark(coin), -0.09 * side)
            book.move_mark(world.venue.state, coin, Decimal(mark))


def _losing_sides(world, random):
    """A flat market moves towards one of its resting openings."""
    record = world.record
    sides = {o.market.name: 1 if o.spec.b else -1 for o in resting_openings(record)}
    for coin in filter(record.size_held, record.loss.markets):
        is_turned = coin in sides and random.random() < 0.2
        sides[coin] = sides[coin] if is_turned else 1 if record.size_held(coin) > 0 else -1
    return {coin: side for coin, side in sides.items() if record.loss.is_counted(coin)}


async def _take_a_risk(world, random):
    await set_a_near_limit(world, coin := await hold_with_a_stop(world, random))
    await asyncio.sleep(random.uniform(1, 20))
    if world.record.closings.may_be_reached(world.record.now(), world.record.now()):
        return False
    world.spawn(
        world.trend.open_a_little() if random.random() < 0.6 else world.trend.rest_a_bid(coin)
    )
    return not world.plan.disarms_backstops


async def _slide(world, random, check, seconds):
    """Judges the worst loss on the way, and returns whether a stop was put to the test."""
    record, began_at, sides = world.record, world.record.now(), _losing_sides(world, random)
    limit, worst, fired = record.backstop.limit(), 0.0, len(record.backstop.fired_at)
    excuse = record.backstop.excuse(began_at)
    for _ in range(_MOST_STEPS):
        _step(world, sides)
        worst = max(worst, record.loss.least_loss(record.now()))
        has_fired = len(record.backstop.fired_at) > fired
        if seconds:
            await asyncio.sleep(seconds)
            excuse = excuse or record.backstop.excuse(began_at)
        if has_fired and not any(map(record.size_held, sides)):
            break
    now = record.now()
    is_disturbed = len(record.in_force.during(began_at, now)) > 1 or any(
        record.most(name, began_at, now) for name in ("book-thin", "book-failing")
    )
    if is_disturbed or not sides or len(set(record.closings.limits(began_at, now))) > 1:
        return False
    if seconds and record.backstop.has_jumped(began_at):
        excuse = excuse or JUMP
    excuse = excuse or (ZEROED if record.backstop.fills_bare(began_at) else None)
    record.backstop.judge_loss(check, worst, limit, excuse)
    return has_fired


@fault("process")
async def slide_after_a_kill(world, random):
    if not await _take_a_risk(world, random):
        return False
    await awkward_moment(world, random)
    world.computer.kill()
    await asyncio.sleep(4 * world.plan.latency + 0.01)  # What has left still arrives.
    has_fired = await _slide(world, random, "the loss after a kill", 0)
    await start_again(world, random)
    await asyncio.sleep(assumptions.ACT_WITHIN + 5)
    give_room(world)
    return has_fired


@fault("loss", disturbs=False)
async def slide_beside_the_guardian(world, random):
    if not await _take_a_risk(world, random):
        return False
    has_fired = await _slide(world, random, "the loss in a slide", random.choice((0.05, 0.4)))
    await asyncio.sleep(assumptions.ACT_WITHIN + 5)
    give_room(world)
    return has_fired


@fault("owner", disturbs=False)
async def owner_cancels_the_backstop(world, random):
    record = world.record
    await set_a_near_limit(world, await hold_with_a_stop(world, random))
    await asyncio.sleep(random.uniform(2, 10))
    stops = [order for oid, order in record.account.open.items() if oid in record.backstop.oids]
    await world.owner.cancel(stops)
    await asyncio.sleep(3 * assumptions.ACT_WITHIN)
    give_room(world)
    return bool(stops)
