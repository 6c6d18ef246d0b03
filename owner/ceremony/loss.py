"""The loss that a new mandate takes over."""

from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

from account.profit import Profit
from guardian.control import ask_guardian
from mandate.errors import MandateError
from mandate.terms import MINUTE_MS, Terms
from mandate.verification import Mandate
from owner.ceremony.checks import local_ms
from owner.context import Context, read_if_room
from owner.status.counts import loss_to_restore, read_saved
from venue.choice import url_to_look_at


class Counted(NamedTuple):
    profit: Profit
    old_ms: int = 0  # When it was counted, if it could not be brought up to date.


def count_now(context: Context, mandate: Mandate, *, offline: bool) -> Counted:
    """A running guardian's count, or else the stored one with what the venue shows since."""
    home, is_guarded = context.home, False
    with suppress(MandateError, OSError):  # A guardian saves its count before it answers.
        is_guarded = ask_guardian(home, {"command": "status"}) is not None
    saved, _ = read_saved(home, mandate.terms.account)
    if not (saved and saved.profit.agent):
        return Counted(saved.profit if saved else Profit())
    if is_guarded and local_ms() - saved.read_ms <= MINUTE_MS:
        return Counted(saved.profit)
    if not offline:
        from owner.status.stored_account import profit_at_venue  # Slow to import.

        identity = home.identity()
        url = url_to_look_at(context.named_url, identity, identity.network)
        with suppress(MandateError):
            if present := read_if_room(context, url, profit_at_venue, home, mandate):
                return Counted(present)
    return Counted(saved.profit, saved.read_ms)


def count_at_start(context: Context, terms: Terms, *, offline: bool) -> Counted:
    """The count that a mandate with these terms begins with."""
    home, counted = context.home, Counted(Profit())
    with suppress(MandateError):
        offline = offline or home.identity().handed_over
        counted = count_now(context, home.require_current().mandate, offline=offline)
    with suppress(MandateError):
        _, lost_ms = read_saved(home, terms.account)
        if losses := loss_to_restore(home, lost_ms, terms.nonce):
            counted.profit.restore(lost_ms, *losses)
    return counted


def recover_lost_count(
    context: Context, terms: Terms, arriving: Sequence[Mandate] = (), *, offline: bool
) -> None:
    """Stores the loss that a lost ledger held, if the count still lacks it, for the guardian.

    If it cannot be read, a mandate with a loss limit is refused. One without passes, and the next
    mandate tries again. `arriving` are the mandates of an import, oldest first.
    """
    home = context.home
    if not (known := [*home.readable_archive(), *arriving]):
        return
    try:
        saved, lost_ms = read_saved(home, known[-1].terms.account)
    except MandateError:  # Nothing opens until the ledger is replaced and a mandate follows that.
        return
    restored_ms = saved.profit.restored_ms if saved else 0
    if not max(restored_ms, home.identity().fresh_nonce) < lost_ms < terms.nonce:
        return
    try:
        _store_loss(context, [*home.archive(), *arriving], lost_ms, offline=offline)
    except MandateError:
        if terms.limits.max_loss_usd:
            raise


def _store_loss(context: Context, held: list[Mandate], lost_ms: int, *, offline: bool) -> None:
    from owner.report.run import read_loss  # Slow to import.

    message = "the ledger was lost, so the loss so far must be read from the venue"
    if offline:
        raise MandateError("loss-unknown", message, "run the same command without --offline")
    loss_usd, worst_usd = read_loss(context, held)
    profit, old_ms = count_now(context, held[-1], offline=False)
    if old_ms:
        raise MandateError("loss-unknown", f"{message}, and that failed", "try again in a minute")
    if profit.restored_ms < lost_ms:  # Or else it has just taken up what an earlier try stored.
        # The history also has what the new count has seen, which must not count twice.
        held_usd = max(loss_usd + profit.profit_usd, Decimal(0))
        context.home.update_identity(lost_count=(lost_ms, held_usd), lost_worst_usd=worst_usd)
