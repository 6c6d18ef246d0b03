"""An exit whose entry a crash has lost is no outside trade."""

import asyncio
import shutil

import pytest

from journal.file import LEDGER
from tests.guardian.losses.rig import on_virtual_time


@pytest.mark.parametrize("failing", [(), ("orderStatus",)])
@on_virtual_time
async def test_it_freezes_nothing_even_if_no_look_up_comes_through(rig, failing):
    await rig.begin()
    assert await rig.trade("BTC", 900) == "filled"
    await asyncio.sleep(15)
    await rig.stop()
    shutil.copy(ledger := rig.home.path / LEDGER, before := rig.folder / "before.db")
    await rig.start()
    assert await rig.trade("BTC", -900, reduces=True) == "filled"
    await rig.stop()
    shutil.copy(before, ledger)
    rig.fail(*failing)
    await rig.start()
    await asyncio.sleep(70)
    events = await rig.events()
    assert "unchecked-order" in events and "outside-trade" not in events
