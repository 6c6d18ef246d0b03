"""The loss that a new mandate takes over."""

from contextlib import suppress
from typing import NamedTuple

from account.profit import Profit
from guardian.control import ask_guardian
from mandate.errors import MandateError
from mandate.terms import MINUTE_MS
from owner.ceremony.checks import local_ms
from owner.context import Context, read_if_room
from owner.status.counts import read_profit, read_saved
from venue.choice import url_to_look_at


class Counted(NamedTuple):
    profit: Profit
    old_ms: int = 0  # When it was counted, if it could not be brought up to date.


def count_now(context: Context, *, offline: bool) -> Counted | None:
    """A running guardian's count, or else the stored one with what the venue shows since."""
    home, is_guarded = context.home, False
    with suppress(MandateError, OSError):  # A guardian saves its count before it answers.
        is_guarded = ask_guardian(home, {"command": "status"}) is not None
    if (profit := read_profit(home)) is None:
        return None
    saved, _ = read_saved(home, home.require_current().mandate.terms.account)
    read_ms, identity = saved.read_ms if saved else 0, home.identity()
    if is_guarded and local_ms() - read_ms <= MINUTE_MS:
        return Counted(profit)
    if not (offline or identity.handed_over):
        from owner.status.stored_account import profit_at_venue  # Slow to import.

        url = url_to_look_at(context.named_url, identity, identity.network)
        with suppress(MandateError):
            if present := read_if_room(context, url, profit_at_venue, home):
                return Counted(present)
    return Counted(profit, read_ms)
