"""The venue dates its answers far ahead, once or for a while."""

import asyncio
import re

import pytest

from mandate.terms import DAY_MS
from tests.guardian.losses.rig import on_virtual_time


def misdate(rig, ahead_ms, *, once):
    def edit(data):
        if b'"assetPositions"' not in data and b'"specialStatuses"' not in data:
            return data
        if once:
            rig.to_venue.edit_reply = None
        return re.sub(rb'(?<="time":)\d{13}', lambda ms: b"%d" % (int(ms[0]) + ahead_ms), data)

    rig.to_venue.edit_reply = edit


async def lose_45_of_60(rig):
    await rig.begin(max_daily_loss_usd="100")
    assert await rig.trade("BTC", 900) == "filled"
    rig.move("BTC", -5)
    await asyncio.sleep(8)


@pytest.mark.parametrize("ahead_ms", [30_000, DAY_MS * 2 // 3, 400 * DAY_MS])
@on_virtual_time
async def test_one_wrong_time_changes_nothing(rig, ahead_ms):
    await lose_45_of_60(rig)
    misdate(rig, ahead_ms, once=True)
    while rig.to_venue.edit_reply:
        await asyncio.sleep(0.1)
    await asyncio.sleep(0.2)
    assert await rig.trade("BTC", -20, reduces=True) == "filled"
    assert await rig.trade("ETH", 20, percent=-3) == "resting"
    assert float(await rig.room("loss_usd")) == pytest.approx(54.6, abs=0.1)
    rig.move("BTC", -3)
    await rig.until_flat(7)


@pytest.mark.parametrize("restarts", [False, True])
@on_virtual_time
async def test_a_wrong_time_that_lasted_is_left_behind(rig, restarts):
    await lose_45_of_60(rig)
    misdate(rig, 3 * DAY_MS, once=False)
    await asyncio.sleep(20)
    rig.to_venue.edit_reply = None
    await (rig.start() if restarts else asyncio.sleep(10))
    assert await rig.trade("BTC", -20, reduces=True) == "filled"
    await asyncio.sleep(8)
    assert await rig.trade("ETH", 20, percent=-3) == "resting"
    assert float(await rig.room()) == pytest.approx(14.6, abs=0.1)
    assert float(await rig.room("loss_usd")) == pytest.approx(54.6, abs=0.1)
    rig.move("BTC", -3)
    await rig.until_flat(7)


@on_virtual_time
async def test_a_time_that_was_half_a_minute_ahead_stops_openings_only_briefly(rig):
    await rig.begin()
    misdate(rig, 30_000, once=False)
    await asyncio.sleep(15)
    rig.to_venue.edit_reply = None
    await asyncio.sleep(70)
    assert await rig.trade("ETH", 20) == "filled"


@on_virtual_time
async def test_a_wrong_day_lifts_no_daily_stop_for_good(rig):
    await rig.begin(max_daily_loss_usd="20")
    assert await rig.trade("BTC", 900) == "filled"
    for percent in (-3, 3):
        rig.move("BTC", percent)
        await asyncio.sleep(8)
    misdate(rig, DAY_MS, once=False)
    await asyncio.sleep(20)
    rig.to_venue.edit_reply = None
    await asyncio.sleep(20)
    assert await rig.trade("ETH", 20) == "daily-loss-reached"
