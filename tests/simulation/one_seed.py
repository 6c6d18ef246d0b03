"""Runs one seed. It leaves killed tasks and patched modules behind, so give it its own process."""

import asyncio
import fcntl
import logging
import os
import random
import shutil
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import aiohttp

from agentkey import home
from agentkey.frozen_clients import FROZEN_CLIENTS
from guardian import settings
from journal.file import LEDGER
from mandate import typed_data
from tests.simulation.machine.loop import PROCESS, VirtualLoop
from tests.simulation.oracle.record import Violation
from tests.simulation.oracle.records import read_journal
from tests.simulation.world import World

_SHOWN_DETAILS, _SHOWN_EVENTS, _LINE_LENGTH = 14, 16, 420
_kept_alive = []  # Collecting the world would run the `finally` blocks of its tasks.


@dataclass(frozen=True, kw_only=True)
class Outcome:
    seed: int
    violation: Violation | None
    history: list[str]
    head: str | None = None  # Of the journal.
    guarded_seconds: float = 0  # Simulated time during which the guardian ran.
    recovery_seconds: float = 0
    cpu_seconds: float = 0
    counters: Counter


def run_seed(seed, *, whole_history=False):
    random.seed(seed)  # aiohttp draws websocket masks from it.
    _remember_results()
    _trust_timestamps()
    with _folder_for(seed) as folder:
        world = VirtualLoop().run_until_complete(_run(seed, folder))
        world.computer.kill()
        head = read_journal(folder / LEDGER)[1]
    record = world.record
    return Outcome(
        seed=seed,
        violation=record.violation,
        history=_history(record, whole_history) if record.violation or whole_history else [],
        head=head,
        guarded_seconds=world.computer.running_seconds,
        recovery_seconds=world.recovery_seconds,
        cpu_seconds=time.process_time(),
        counters=record.counters,
    )


def _remember_results():
    """Each start and each amendment verifies every mandate again, which gives the same result."""
    for holder, name in ((typed_data.TypedData, "digest"), (home, "read_grant")):
        setattr(holder, name, _remembering(getattr(holder, name)))


def _trust_timestamps():
    """The guardian reads a file again for 20 ms after a write, which here is many seconds.

    Each write makes a new file, which shows anyway. Only a folder needs its list compared.
    """
    stamp, settings._TIMESTAMP_GRAIN_NS = settings._stamp, 0

    def stamp_or_list(path):
        is_folder = path.endswith(FROZEN_CLIENTS) and os.path.isdir(path)
        return sorted(os.listdir(path)) if is_folder else stamp(path)

    settings._stamp = stamp_or_list


def _remembering(compute):
    known = {}

    def remembered(*arguments):
        if (text := repr(arguments)) not in known:
            known[text] = compute(*arguments)
        return known[text]

    return remembered


async def _run(seed, folder):
    loop, world = asyncio.get_running_loop(), World(seed, folder)
    record = world.record
    _kept_alive.append(world)
    # aiohttp reads the real clocks to retire idle connections, and for the Date header.
    aiohttp.connector.monotonic = loop.time
    aiohttp.helpers.time = SimpleNamespace(time=lambda: record.unix_ms() / 1000, gmtime=time.gmtime)
    logging.basicConfig(level=logging.INFO, handlers=[LogWatcher(record)], force=True)
    world.spawn(world.run())
    await world.has_ended.wait()
    return world


class LogWatcher(logging.Handler):
    """Any traceback in the log is a failure, the event loop's own reports included."""

    def __init__(self, record):
        super().__init__()
        self._record = record

    def emit(self, line):
        self._record.tell("log:", line.getMessage())
        if line.getMessage().startswith("close-out-began"):
            self._record.closings.take_beginning()
        if line.exc_info and line.exc_info[1]:
            kind = "guardian-failed" if PROCESS.get() else "simulation-failed"
            self._record.violate_by_exception(kind, line.exc_info[1])


@contextmanager
def _folder_for(seed):
    """The journal can quote the home's path, so a replay must have the same one."""
    memory = Path("/dev/shm")
    parent = memory if memory.is_dir() else Path(tempfile.gettempdir())
    folder = parent / f"mandate-simulation-{os.getuid()}" / str(seed)
    folder.parent.mkdir(mode=0o700, exist_ok=True)
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(folder, ignore_errors=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _history(record, is_whole):
    """The plan, the last faults and events, and the last requests before the violation."""
    lines = record.history
    if not is_whole:
        lines = [line for line in lines if line[0] <= record.violation.at]
        details = [line for line in lines if line[1]][-_SHOWN_DETAILS:]
        events = [line for line in lines if not line[1]]
        plan = [line for line in events[:-_SHOWN_EVENTS] if line[2][0] == "the plan is"]
        lines = sorted(plan + events[-_SHOWN_EVENTS:] + details, key=lambda line: line[0])
    texts = ((at, " ".join(map(str, words)).replace("'", "")) for at, _, words in lines)
    return [
        f"{at:9.3f}  {text[: 2 * _LINE_LENGTH if at < 1 else _LINE_LENGTH]}" for at, text in texts
    ]
