"""The process that `mandate guard` starts. It lives until its standard input is closed."""

import asyncio
import logging
import os
import signal
import sys
import time
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

from agentkey.hardening import harden_process
from agentkey.home import Home
from guardian.companions import GOODBYE, NO_GUARDIAN
from guardian.control import ask_guardian
from guardian.host import THIS_COMPUTER
from mandate.errors import MandateError
from owner.alerts import sending
from owner.alerts.delivery import Transport
from owner.alerts.watcher import Watcher

log = logging.getLogger(__name__)
_ANSWER_SECONDS = 3


def sole_process(home: Home, patience_seconds: float) -> AbstractContextManager[None]:
    busy = MandateError("alerts-running", "another alerts process is running in this home")
    return home.lock("alerts", busy, patience_seconds)


def main(home_path: str) -> None:
    harden_process()  # The URLs are secrets.
    # systemd sends this to the whole service. The guardian's end is what ends this process.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    logging.Formatter.converter = time.gmtime
    form = "%(asctime)s %(levelname)s alerts: %(message)s"
    logging.basicConfig(format=form, datefmt="%Y-%m-%dT%H:%M:%SZ")
    try:
        with sole_process(home := Home(Path(home_path)), 10):
            asyncio.run(_watch(home))
    except MandateError as error:
        log.error("%s", error)
        sys.exit(1)


async def _watch(home: Home) -> None:
    transport = Transport(sending.send, sending.ping)
    watcher = Watcher(home, THIS_COMPUTER, partial(_ask, home), transport)
    watching, loop = asyncio.create_task(watcher.run()), asyncio.get_running_loop()

    def on_guardians_end() -> None:
        loop.remove_reader(0)
        watching.cancel()

    loop.add_reader(0, on_guardians_end)
    try:
        await watching
    except asyncio.CancelledError:
        if (word := os.read(0, len(GOODBYE))) == NO_GUARDIAN:
            await watcher.finish_command()
        else:
            await watcher.finish(was_stopped=word == GOODBYE)


async def _ask(home: Home, request: dict[str, Any]) -> dict[str, Any] | None:
    try:
        return await asyncio.to_thread(ask_guardian, home, request, _ANSWER_SECONDS)
    except (MandateError, OSError):
        return None
