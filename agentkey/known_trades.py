"""The owner's word that they know of the outside trades, up to one entry of the journal.

The entry is named by its hash, so the word covers no other trade if the ledger is put back.
"""

from typing import Literal

import msgspec

from agentkey.home import Home
from mandate.errors import MandateError

KNOWN_TRADES = "known-trades.json"


class _Stored(msgspec.Struct, frozen=True):
    format: Literal["agent-mandate-known-trades/1"]
    through: str


def known_through(home: Home) -> str | None:
    """The hash in hex. With a damaged file nothing is known, and `unfreeze` asks again."""
    try:
        stored = home.load(KNOWN_TRADES, _Stored)
    except MandateError:
        return None
    return stored.through if stored else None


def know_through(home: Home, entry_hash: str) -> None:
    """The caller has checked the owner's password."""
    home.save(KNOWN_TRADES, _Stored("agent-mandate-known-trades/1", entry_hash))
