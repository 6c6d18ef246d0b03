"""Leads new, amend and rotate from wherever they last stopped."""

from dataclasses import replace

import click

from cli.context import Context
from cli.passwords import Password
from mandate import card
from mandate.errors import MandateError
from owner.ceremony import delivery, resuming, state
from owner.ceremony.beginning import begin
from owner.ceremony.checks import local_ms
from owner.ceremony.drafting import Wishes
from owner.ceremony.pairing import settled_identity
from owner.ceremony.signing import announce, collect, differences, report_waiting
from owner.ceremony.state import CEREMONY, Ceremony, Kind
from owner.ceremony.wallets import FilesWallet, Wallet
from venue.approving import can_be_sent


def lead(context: Context, kind: Kind, wishes: Wishes, wallet: Wallet, password: Password) -> None:
    """A run finds one of three things: a ceremony under way, a signed mandate, or neither."""
    home = context.home
    with state.exclusive(home, CEREMONY):
        if (identity := settled_identity(home)) and identity.handed_over:
            wishes = replace(wishes, offline=True)  # Its guardian has to make the swap.
            resuming.notice_swap_elsewhere(context)
        if wishes.restart:
            resuming.discard(context, wishes)
        resuming.require_same_home(context, wishes)
        ceremony = resuming.ceremony_under_way(context, kind, wishes)
        if ceremony is None and (grant := resuming.signed_and_waiting(context, kind, wishes)):
            delivery.send_pending(context, kind, grant, wallet, password, offline=wishes.offline)
            return
        ceremony = ceremony or begin(context, kind, wishes, wallet, password)
        if ceremony.unsigned():
            _present(context, ceremony)
            if context.interactive and not wishes.yes and not isinstance(wallet, FilesWallet):
                _confirm(context, ceremony, wallet)
            collect(context, ceremony, wallet)
        if ceremony.unsigned():
            report_waiting(context, ceremony, wallet)
        else:
            delivery.finish(context, ceremony, wallet, password)


def _present(context: Context, ceremony: Ceremony) -> None:
    terms = ceremony.terms()
    if ceremony.has_approvals() and not can_be_sent(terms.nonce, local_ms()):
        message = "this ceremony began over two days ago, so the venue would refuse its approval"
        raise MandateError("approval-too-old", message, "run the same command with --restart")
    context.say(f"\n{card.card(terms)}\n")
    if changes := differences(context.home, ceremony):
        context.say("".join(f"  {line}\n" for line in changes))
    announce(context, ceremony)


def _confirm(context: Context, ceremony: Ceremony, wallet: Wallet) -> None:
    wallet.wait("Read the terms in the terminal, and confirm there.")
    if click.confirm("Go on to the wallet?", default=True, err=True):
        return
    if len(ceremony.unsigned()) == len(ceremony.steps):
        context.home.remove(CEREMONY)
        raise MandateError("declined", "nothing was signed", "run it again with other limits")
    hint = "run it again to go on, or add --restart to discard it"
    raise MandateError("declined", "nothing was sent", hint)
