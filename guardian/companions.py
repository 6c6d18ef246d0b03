"""The processes beside the guardian: the alerts process and systemd."""

import asyncio
import logging
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from agentkey.home import DESTINATIONS, Home
from guardian.control import ask_guardian
from guardian.supervisor import Supervisor
from mandate.errors import MandateError

log = logging.getLogger(__name__)
ALERT_STATE = "alerts/state.json"
GOODBYE, NO_GUARDIAN = b"stop", b"none"  # The last words that the alerts process may be sent.
_ONE_RUN_SECONDS = 20
# The child looks for modules where we do, so our own packages come first for it too.
_START = """import sys; sys.path[:0] = sys.argv[2:]
from owner.alerts.process import main; main(sys.argv[1])"""
_PASSED_ON = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE"),
    *("HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"),
)


@asynccontextmanager
async def watched(home: Home) -> AsyncIterator[None]:
    """These tasks have a supervisor of their own, because their failure must not stop trading."""
    supervisor = Supervisor(consequence="it starts again shortly")
    supervisor.start("running the alerts process", partial(_run_alerts, home))
    supervisor.start("notifying systemd", _feed_watchdog)
    try:
        yield
    finally:
        await supervisor.stop()


def send_alerts_once(home: Home) -> None:
    """For a command that has acted while no guardian ran. Whatever fails here is sent later."""
    with suppress(MandateError, OSError, subprocess.TimeoutExpired):
        if home.has(DESTINATIONS) and ask_guardian(home, {"command": "status"}, 1) is None:
            command, variables = _child(home)
            subprocess.run(
                command,
                env=variables,
                input=NO_GUARDIAN,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
                timeout=_ONE_RUN_SECONDS,
                check=False,
            )


def _child(home: Home) -> tuple[list[str], dict[str, str]]:
    command = [sys.executable, "-I", "-c", _START, str(home.path), *sys.path]
    return command, {name: os.environ[name] for name in _PASSED_ON if name in os.environ}


async def _run_alerts(home: Home) -> None:
    while True:
        try:
            if home.has(DESTINATIONS) or home.has(ALERT_STATE):
                await _run_child(*_child(home))
        except (OSError, subprocess.CalledProcessError) as error:
            log.error("the alerts process failed (%s); it starts again in 5 s", error)
            await asyncio.sleep(4)
        await asyncio.sleep(1)


async def _run_child(command: list[str], variables: dict[str, str]) -> None:
    """The child ends when its input closes, which happens even if we get `kill -9`."""
    child = await asyncio.create_subprocess_exec(
        *command,
        env=variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        start_new_session=True,  # It has no terminal, so it cannot read what is typed there.
    )
    try:
        if status := await child.wait():
            raise subprocess.CalledProcessError(status, "alerts")
    except asyncio.CancelledError:
        # However this wait ends, even by a second cancellation, the child must not outlive it.
        with suppress(TimeoutError, asyncio.CancelledError):
            async with asyncio.timeout(5):
                await child.communicate(GOODBYE)
        if child.returncode is None:
            child.kill()
        raise


async def _feed_watchdog() -> None:
    """Sent from the event loop, so systemd restarts a guardian whose loop hangs."""
    while address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
            link.setblocking(False)
            link.sendto(
                b"READY=1\nWATCHDOG=1", "\0" + address[1:] if address[0] == "@" else address
            )
        await asyncio.sleep(10)
