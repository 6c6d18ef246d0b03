"""The markets in which the owner also trades, so that the owner's trades there freeze nothing."""

from typing import Literal

import msgspec

from agentkey.home import Home
from mandate.markets import Markets

SHARED_MARKETS = "shared-markets.json"


class _Stored(msgspec.Struct, frozen=True):
    format: Literal["agent-mandate-shared-markets/1"]
    markets: Markets


def shared_markets(home: Home) -> Markets:
    stored = home.load(SHARED_MARKETS, _Stored)
    return stored.markets if stored else Markets()


def share_markets(home: Home, markets: Markets) -> None:
    """Adds these markets. The caller has checked the owner's password."""
    with home.editing():
        shared = shared_markets(home) | markets
        home.save(SHARED_MARKETS, _Stored("agent-mandate-shared-markets/1", shared))
