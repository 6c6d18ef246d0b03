"""The actions that the backstop adds, counted on virtual time."""

import asyncio
from random import Random

from benchmarks.goals import Goal
from benchmarks.rig import scratch
from tests.guardian.losses.rig import Rig
from tests.simulation.actors import orders
from tests.simulation.machine.loop import VirtualLoop
from tests.support.trading import oid_of

REQUOTES = 1000


async def _count(folder):
    """A bot that holds a position quotes both sides, and the price wanders."""
    random = Random(1)
    async with Rig(folder).running() as rig:
        await rig.begin(max_daily_orders=10**5, max_daily_notional_usd="100000000")
        rig.control(funding={"BTC": "0.0000125"})
        before = rig.account.actions_used
        assert await rig.trade("BTC", 300) == "filled"
        for _ in range(REQUOTES):
            quote = rig.order("BTC", random.choice((400, -400)), percent=-0.3)
            oid = oid_of(await rig.send(quote))
            await asyncio.sleep(1)
            await rig.send(orders.cancel("BTC", oid))
            rig.move("BTC", random.uniform(-0.05, 0.05))
        busy = rig.account.actions_used - before - 2 * REQUOTES - 2  # The opening and its leverage.
        await asyncio.sleep(600)
        before = rig.account.actions_used
        await asyncio.sleep(3600)
        return busy, rig.account.actions_used - before


def measure():
    with scratch() as folder:
        busy, still = VirtualLoop().run_until_complete(_count(folder))
    detail = f"{busy} beside the bot's {2 * REQUOTES}, in {REQUOTES} requotes"
    yield Goal("percent of actions that the backstop adds", busy * 50 / REQUOTES, detail, at_most=5)
    yield Goal("its actions in a still hour", still, "with a position and funding", at_most=0)
