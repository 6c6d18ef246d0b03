"""The markets in which the owner also trades, so that the owner's trades there freeze nothing."""

from typing import Literal

import msgspec

from agentkey.home import Home
from mandate.errors import MandateError
from mandate.markets import Markets

SHARED_MARKETS = "shared-markets.json"


class _Stored(msgspec.Struct, frozen=True):
    format: Literal["agent-mandate-shared-markets/1"]
    markets: list[str]


def read_shared_markets(home: Home) -> Markets:
    """Raises if the file is damaged."""
    stored = home.load(SHARED_MARKETS, _Stored)
    try:
        return Markets.of(stored.markets if stored else ())
    except ValueError as error:
        raise home.damaged(SHARED_MARKETS, str(error)) from None


def shared_markets(home: Home) -> Markets:
    """A damaged file shares nothing, so every outside trade then freezes the home."""
    try:
        return read_shared_markets(home)
    except MandateError:
        return Markets()


def share_markets(home: Home, markets: Markets) -> None:
    """Adds these markets. The caller has checked the owner's password."""
    with home.editing():
        shared = shared_markets(home) | markets
        home.save(SHARED_MARKETS, _Stored("agent-mandate-shared-markets/1", shared.items()))


def stop_sharing(home: Home) -> None:
    with home.editing():
        home.remove(SHARED_MARKETS)
