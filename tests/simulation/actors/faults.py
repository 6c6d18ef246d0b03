"""The list of everything that can befall a run, and the schedule on which it does."""

import asyncio
from contextlib import nullcontext
from typing import NamedTuple

FAULTS = {}


class Fault(NamedTuple):
    happen: object  # An async function of the world and a source of randomness.
    group: str  # Faults of one group never overlap.
    disturbs: bool  # Whether it may keep the guardian from pulling its openings promptly.


def fault(group, *, disturbs=True):
    """Registers a fault. One that found nothing to act on returns False, and is not counted."""

    def register(happen):
        FAULTS[happen.__name__.replace("_", "-")] = Fault(happen, group, disturbs)
        return happen

    return register


class Schedule:
    def __init__(self, world):
        self._world, self._random = world, world.random_for("faults")
        self._active = {}  # By group.

    async def run(self):
        world = self._world
        if world.plan.limits["format"] == 2:  # Some promises hold only while the venue is healthy.
            await asyncio.sleep(6)
            self.begin(world.plan.faults[0])
            await asyncio.sleep(20)
        while True:
            self.begin(self._random.choice(world.plan.faults))
            await asyncio.sleep(self._random.expovariate(1 / world.plan.seconds_between_faults))
            await world.until_busy()

    def begin(self, name):
        if FAULTS[name].group not in self._active:
            self._active[FAULTS[name].group] = self._world.spawn(self._happen(name))

    async def wait_for_all(self):
        while self._active:
            await next(iter(self._active.values()))

    async def _happen(self, name):
        record, (happen, group, disturbs) = self._world.record, FAULTS[name]
        record.tell("begins:", name)
        with record.condition("disturbed") if disturbs else nullcontext():
            random = self._world.random_for(f"{name} {self._random.random()}")
            if await happen(self._world, random) is not False:
                record.count("fault", name)
        record.tell("ends:", name)
        del self._active[group]
