"""What `status` and `doctor` find about alerts."""

import time
from collections.abc import Iterator

from agentkey.home import Home
from mandate.errors import MandateError
from mandate.terms import iso_time
from owner.alerts.destinations import read_destinations
from owner.alerts.process import sole_process
from owner.alerts.sending import require_apprise
from owner.alerts.state import read_state
from owner.status.findings import Finding

_START_SECONDS = 5


def about_alerts(home: Home, *, is_guarded: bool) -> Iterator[Finding]:
    if not (destinations := read_destinations(home).destinations):
        return
    if not all(destination.is_heartbeat for destination in destinations):
        require_apprise()
    failing = read_state(home).failing_since_ms
    for destination in destinations:
        if destination.id in failing:
            message = (
                f"the {destination} has been failing since {iso_time(failing[destination.id])}"
            )
            yield Finding("warning", "alerts-failing", message, "mandate alerts test")
    if is_guarded and not _is_watched(home):
        message = "the guardian's alerts process is not running; the guardian's log says why"
        yield Finding("problem", "alerts-stopped", message)


def _is_watched(home: Home) -> bool:
    """It waits a little, since the process may only just be starting."""
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        try:
            with sole_process(home, 0):
                pass
        except MandateError:
            return True
        time.sleep(0.1)
    return False
