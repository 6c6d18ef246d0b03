"""Where alerts and heartbeats go. A URL is a secret, so only its id and scheme are ever shown."""

import secrets
from typing import Literal

import msgspec

from agentkey.home import DESTINATIONS, Home
from mandate.errors import MandateError

MAX_DESTINATIONS = 8


class Destination(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    id: str
    url: str
    is_heartbeat: bool
    added_ms: int

    def __repr__(self) -> str:
        kind = "heartbeat" if self.is_heartbeat else "destination"
        return f"{kind} {self.id} ({self.scheme})"

    @property
    def scheme(self) -> str:
        return self.url.partition("://")[0].lower()[:20]


class Destinations(msgspec.Struct, kw_only=True):
    format: Literal["agent-mandate-alerts/1"]
    destinations: list[Destination]
    announced: list[str]  # The ids whose removal `mandate alerts remove` has already told of.


def read_destinations(home: Home) -> Destinations:
    try:
        stored = home.load(DESTINATIONS, Destinations)
    except MandateError:  # Its reason could quote a URL.
        message = f"{home.path / DESTINATIONS} is damaged or cannot be read"
        hint = "move it aside and run `mandate alerts add`"
        raise MandateError("damaged-file", message, hint) from None
    return stored or Destinations(format="agent-mandate-alerts/1", destinations=[], announced=[])


def add_destination(home: Home, url: str, now_ms: int, *, is_heartbeat: bool) -> Destination:
    with home.editing():
        stored = read_destinations(home)
        for known in stored.destinations:
            if known.url == url:
                message = f"that URL is already {known}"
                raise MandateError("already-added", message, "run `mandate alerts test`")
        if len(stored.destinations) >= MAX_DESTINATIONS:
            message = f"a home can have {MAX_DESTINATIONS} destinations at most"
            raise MandateError("too-many", message, "run `mandate alerts remove ID`")
        new = Destination(
            id=secrets.token_hex(3), url=url, is_heartbeat=is_heartbeat, added_ms=now_ms
        )
        stored.destinations.append(new)
        home.save(DESTINATIONS, stored)
    return new


def find_destination(home: Home, name: str) -> Destination:
    for destination in read_destinations(home).destinations:
        if destination.id == name.strip().lower():
            return destination
    # The name is not repeated, since someone may have typed the URL in its place.
    message = "no destination has that id"
    raise MandateError("no-destination", message, "run `mandate alerts list`")


def remove_destination(home: Home, gone: Destination, *, was_announced: bool) -> None:
    with home.editing():
        stored = read_destinations(home)
        stored.destinations = [each for each in stored.destinations if each.id != gone.id]
        stored.announced = stored.announced[-50:] + [gone.id] * was_announced
        home.save(DESTINATIONS, stored)
