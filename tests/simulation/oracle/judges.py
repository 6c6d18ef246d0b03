"""The checks that time itself brings on, whatever the guardian does or fails to do."""

import asyncio

from tests.simulation.oracle.backstop import Backstop
from tests.simulation.oracle.closings import Closings
from tests.simulation.oracle.count import Count
from tests.simulation.oracle.outside import Outside
from tests.simulation.oracle.resting import Resting
from tests.simulation.oracle.sight import Sight


def appoint(record):
    record.sight = Sight(record)
    record.loss = Count(record)
    record.closings, record.resting = Closings(record), Resting(record)
    record.outside, record.backstop = Outside(record), Backstop(record)


async def keep_judging(record):
    while True:
        await asyncio.sleep(1)
        record.sight.look()
        for judge in (
            record.loss,
            record.closings,
            record.resting,
            record.outside,
            record.backstop,
        ):
            judge.tick()
