"""The walls round a client, which its section of the policy can change."""

from decimal import Decimal

import msgspec

from mandate import loose
from mandate.errors import MandateError, printable

EXITS, STOP_WITHIN = "exits", "stop-within"
WALL_KEYS = (EXITS, STOP_WITHIN)


class Walls(msgspec.Struct, frozen=True, kw_only=True):
    own_exits: bool = True  # It cancels only its own orders, and closes only in its own markets.
    stop_within_percent: Decimal | None = None  # Each opening carries a stop-loss this near.

    def setting(self, key: str, text: str) -> "Walls":
        """These walls with one of `WALL_KEYS` set to a value as a person types it."""
        word = text.strip().lower()
        if key == STOP_WITHIN:
            percent = None if word == "none" else loose.slippage(text)
            return msgspec.structs.replace(self, stop_within_percent=percent)
        if word not in ("own", "any"):
            message = f"'{printable(text, 40)}' is not a choice"
            raise MandateError("bad-limit", message, "type own or any")
        return msgspec.structs.replace(self, own_exits=word == "own")

    def shown(self) -> dict[str, str]:
        """Each wall that is not as by default, by its key in the policy."""
        shown = {} if self.own_exits else {EXITS: "any"}
        if self.stop_within_percent is not None:
            shown[STOP_WITHIN] = f"{loose.plain(self.stop_within_percent)}%"
        return shown


DEFAULT_WALLS = Walls()
NO_WALLS = Walls(own_exits=False)
