"""The processes beside the guardian: the alerts process, the owner's commands and systemd."""

import asyncio
import logging
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from agentkey.home import Home
from guardian.budget import Budget, Use
from guardian.live import LiveAccount
from guardian.supervisor import Supervisor
from journal.writer import Ledger

log = logging.getLogger(__name__)
DESTINATIONS, ALERT_STATE, GOODBYE = "alerts.json", "alerts/state.json", b"stop"
# The child looks for modules where we do, so our own packages come first for it too.
_START = """import sys; sys.path[:0] = sys.argv[3:]
from owner.alerts.process import main; main(*sys.argv[1:3])"""
_PASSED_ON = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE"),
    *("HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"),
)
_COUNTED = ("max_daily_orders", "max_daily_notional_usd", "max_daily_loss_usd", "max_loss_usd")


@asynccontextmanager
async def watched(home: Home, venue_url: str) -> AsyncIterator[None]:
    """These tasks have a supervisor of their own, because their failure must not stop trading."""
    supervisor = Supervisor(consequence="it starts again shortly")
    supervisor.start("running the alerts process", partial(_run_alerts, home, venue_url))
    supervisor.start("notifying systemd", _feed_watchdog)
    try:
        yield
    finally:
        await supervisor.stop()


def answer_alerts(
    request: dict[str, Any], live: LiveAccount, ledger: Ledger, budget: Budget
) -> dict[str, Any]:
    """The guardian's status. The request may also ask for `weight` or the `newest` entries."""
    standing, weight = live.standing(), request.get("weight")
    uses = standing.uses.items()
    return {
        "nowMs": standing.at_ms,
        "expiresMs": live.account.settings.terms.expires_ms,
        "stoppages": standing.stoppages,
        "room": {n: (str(use.left), str(use.limit)) for n, use in uses if n in _COUNTED},
        "isPaid": bool(weight and budget.take(Use.ALERT_READS, weight)),
        "ledgerId": ledger.fact("id"),
        "newest": [(seq, body.decode()) for seq, body in ledger.newest(request.get("newest", 0))],
    }


def answer_weight(request: dict[str, Any], budget: Budget) -> dict[str, Any]:
    """One of the owner's commands pays for a read, or gives back what its answer did not use."""
    if "giveBack" in request:
        budget.give_back_for_owner(request["giveBack"], request["paidAt"])
        return {}
    return {"paidAt": budget.elapsed(), "isPaid": budget.take_for_owner(request["take"])}


async def _run_alerts(home: Home, venue_url: str) -> None:
    command = [sys.executable, "-I", "-c", _START, str(home.path), venue_url, *sys.path]
    variables = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    while True:
        try:
            if home.has(DESTINATIONS) or home.has(ALERT_STATE):
                await _run_child(command, variables)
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
