"""The loss that a new mandate takes over."""

from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

from account.profit import Profit
from guardian.control import ask_guardian
from mandate.errors import MandateError
from mandate.terms import MINUTE_MS, Terms
from owner.ceremony.checks import local_ms
from owner.context import Context, read_if_room
from owner.status.counts import is_count_lost, loss_to_restore, read_profit, read_saved
from venue.choice import url_to_look_at


class Counted(NamedTuple):
    profit: Profit
    old_ms: int = 0  # When it was counted, if it could not be brought up to date.


def count_now(context: Context, *, offline: bool) -> Counted:
    """A running guardian's count, or else the stored one with what the venue shows since."""
    home, is_guarded = context.home, False
    with suppress(MandateError, OSError):  # A guardian saves its count before it answers.
        is_guarded = ask_guardian(home, {"command": "status"}) is not None
    if (profit := read_profit(home)) is None:
        return Counted(Profit())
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


def count_at_start(context: Context, terms: Terms, *, offline: bool) -> Counted:
    """The count that a mandate with these terms begins with."""
    counted = count_now(context, offline=offline)
    with suppress(MandateError):
        _, lost_ms = read_saved(context.home, terms.account)
        if (loss_usd := loss_to_restore(context.home, lost_ms, terms.nonce)) is not None:
            counted.profit.restore(lost_ms, loss_usd)
    return counted


def recover_lost_count(context: Context, terms: Terms, *, offline: bool) -> None:
    """After a lost ledger, stores the loss that it held, for the guardian to add to its count.

    If that cannot be read, the newer mandate is refused, and so the openings stay stopped.
    """
    home, identity = context.home, context.home.find_identity()
    held = [mandate.terms for mandate in home.readable_archive()]
    if not (identity and held and is_count_lost(home, held[-1])) or identity.handed_over:
        return
    _, lost_ms = read_saved(home, held[-1].account)
    has_limit = terms.limits.max_loss_usd or held[-1].limits.max_loss_usd
    if not (has_limit and identity.fresh_nonce < lost_ms < terms.nonce):
        return
    from owner.report.run import read_loss  # Slow to import.

    message = "the ledger was lost, so the loss so far must be read from the venue"
    if offline:
        raise MandateError("loss-unknown", message, "run the same command without --offline")
    loss_usd = read_loss(context, held)
    profit, old_ms = count_now(context, offline=False)
    if old_ms:
        raise MandateError("loss-unknown", f"{message}, and that failed", "try again in a minute")
    # The history also has what the new count has seen, which must not count twice.
    held_usd = max(loss_usd + profit.profit_usd, Decimal(0))
    home.update_identity(lost_count=(lost_ms, held_usd))
