"""A trace of one order shows that docs/architecture.md names its files in the right order."""

import asyncio
import re
import sys
from itertools import groupby
from pathlib import Path

from tests.guardian.losses.rig import on_virtual_time
from tests.support.outside import PROJECT

HEADING = "## One order, from a bot to the venue"
FIRST = "guardian/front/server.py"


def documented():
    section = (PROJECT / "docs/architecture.md").read_text().split(HEADING)[1].split("\n## ")[0]
    return re.findall(r"^\d+\. `([\w/]+\.py)`", section, re.MULTILINE)


async def files_entered(send):
    """In order, for each call that the guardian's task for this request makes."""
    entered, tasks = [], []

    def note(frame, event, _):
        path = Path(frame.f_code.co_filename)
        if event == "call" and path.is_relative_to(PROJECT) and not path.is_relative_to(sys.prefix):
            name = path.relative_to(PROJECT).as_posix()
            tasks.extend([asyncio.current_task()] * (name == FIRST and not tasks))
            if asyncio.current_task() in tasks and not name.startswith("tests/"):
                entered.append(name)

    sys.setprofile(note)
    try:
        assert await send == "resting"
    finally:
        sys.setprofile(None)
    return entered


@on_virtual_time
async def test_an_order_enters_the_documented_files_in_their_order(rig):
    await rig.begin()
    assert await rig.trade("BTC", 20, percent=-2) == "resting"  # The leverage is lowered now.
    await asyncio.sleep(2)
    entered = await files_entered(rig.trade("BTC", 20, percent=-2))
    named, rest = documented(), iter(entered)
    moves = [name for name, _ in groupby(name for name in entered if name in named)]
    returns = len(moves) - len(set(moves))
    print(f"It enters {len(set(entered))} files, and goes back {returns} times among those named.")
    assert len(named) >= 8 and [name for name in named if name in rest] == named
