"""What `alerts test` and `alerts remove` send. They need no running guardian."""

import asyncio

from msgspec.structs import replace

from agentkey.home import Home
from guardian.host import THIS_COMPUTER
from mandate.errors import MandateError
from owner.alerts.alert import Alert, change_of, name_account
from owner.alerts.destinations import (
    Destination,
    find_destination,
    read_destinations,
    remove_destination,
)
from owner.alerts.sending import ping, require_apprise, send


async def try_all(home: Home) -> dict[Destination, bool]:
    """Whether each destination took a test."""
    if not (destinations := read_destinations(home).destinations):
        raise MandateError("no-destination", "no alerts are set up", "run `mandate alerts add`")
    if not all(each.is_heartbeat for each in destinations):
        require_apprise()
    text, now_ms = "Alerts from this guardian will arrive here.", THIS_COMPUTER.wall_ms()
    alert = _named(home, Alert("quiet", "test", "This is a test", text, "", at_ms=now_ms))
    attempts = (ping(each) if each.is_heartbeat else send(each, alert) for each in destinations)
    return dict(zip(destinations, await asyncio.gather(*attempts), strict=True))


async def remove(home: Home, name: str) -> tuple[Destination, list[Destination]]:
    """The removed destination, and those that could not be told. The guardian tries them again."""
    gone = find_destination(home, name)
    alert = _named(home, change_of(gone, "removed", THIS_COMPUTER.wall_ms()))
    audience = [each for each in read_destinations(home).destinations if not each.is_heartbeat]
    results = await asyncio.gather(*(send(each, alert) for each in audience))
    remove_destination(home, gone, was_announced=all(results))
    return gone, [each for each, worked in zip(audience, results, strict=True) if not worked]


def _named(home: Home, alert: Alert) -> Alert:
    current = home.readable_current()
    return replace(alert, account=name_account(current.mandate.terms)) if current else alert
