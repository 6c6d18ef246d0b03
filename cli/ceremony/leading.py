"""Leads new, amend and rotate from wherever they last stopped."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import click

from agentkey.home import PENDING
from cli.ceremony import state
from cli.ceremony.beginning import begin, newest_grant
from cli.ceremony.checks import local_ms
from cli.ceremony.delivery import conclude, deliver, finish
from cli.ceremony.drafting import Wishes, as_wished
from cli.ceremony.pairing import require_owner, settled_identity
from cli.ceremony.signing import announce, collect, report_waiting
from cli.ceremony.state import CEREMONY, REVOCATION, Ceremony, Kind
from cli.ceremony.wallets import FilesWallet, Wallet
from cli.context import Context, at_venue
from cli.limit_flags import read_limits
from cli.passwords import Password
from guardian.swap import promote_if_listed
from mandate import card
from mandate.errors import MandateError
from mandate.terms import Terms
from venue.account import is_listed
from venue.approving import SIGNATURE_LIFE_MS


def lead(context: Context, kind: Kind, wishes: Wishes, wallet: Wallet, password: Password) -> None:
    home = context.home
    with state.exclusive(home, CEREMONY):
        if wishes.restart:
            _discard(context, wishes)
        _require_same_home(context, wishes)
        if (identity := settled_identity(home)) and identity.handed_over:
            wishes = replace(wishes, offline=True)
            with suppress(MandateError):
                _catch_up(context)
        if ceremony := state.load(home, CEREMONY):
            _require_same_ceremony(context, kind, wishes, ceremony.kind, ceremony.terms())
            ceremony.offline = ceremony.offline or wishes.offline
        elif _finish_pending(context, kind, wishes, wallet, password):
            return
        else:
            ceremony = begin(context, kind, wishes, wallet, password)
        if ceremony.unsigned():
            _present(context, ceremony, wishes, wallet)
            collect(context, ceremony, wallet)
        if ceremony.unsigned():
            report_waiting(context, ceremony, wallet)
        else:
            finish(context, ceremony, wallet, password)


def submit(context: Context, password: Password) -> None:
    home, wallet = context.home, Wallet(context)
    with state.exclusive(home, CEREMONY):
        if home.identity().handed_over:
            message = "the key is handed over, and its guardian has to make the swap"
            hint = "`mandate export --with-key` here; `mandate import` and `mandate submit` there"
            raise MandateError("handed-over", message, hint)
        if (ceremony := state.load(home, CEREMONY)) and not home.has(PENDING):
            if ceremony.unsigned():
                message = f"{len(ceremony.unsigned())} of the signatures are not in yet"
                raise MandateError("unsigned", message, "give them to `mandate scan`")
            ceremony.offline = False
            finish(context, ceremony, wallet, password)
            return
        grant = home.pending() or home.require_current()
        replaces = not home.is_current_agent(grant.mandate.terms.agent) and home.newest_nonce()
        deliver(context, grant, password)
        conclude(context, "rotate" if replaces else "new", grant.mandate.terms, wallet, sent=True)
        if ceremony and not ceremony.unsigned():
            home.remove(CEREMONY)


def _present(context: Context, ceremony: Ceremony, wishes: Wishes, wallet: Wallet) -> None:
    terms = ceremony.terms()
    if len(ceremony.steps) > 1 and local_ms() - terms.nonce >= SIGNATURE_LIFE_MS:
        message = "this ceremony began over two days ago, so the venue would refuse its approval"
        raise MandateError("approval-too-old", message, "run the same command with --restart")
    context.say(f"\n{card.card(terms)}\n")
    if ceremony.kind != "new":
        with suppress(MandateError):
            for name, was, now, wider in card.changes(newest_grant(context).mandate.terms, terms):
                context.say(f"  {'WIDER' if wider else 'narrower':<8}  {name}: {was} -> {now}")
    announce(context, ceremony)
    if context.interactive and not wishes.yes and not isinstance(wallet, FilesWallet):
        wallet.wait("Read the terms in the terminal, and confirm there.")
        if not click.confirm("Go on to the wallet?", default=True, err=True):
            if len(ceremony.unsigned()) == len(ceremony.steps):
                context.home.remove(CEREMONY)
            raise MandateError("declined", "nothing was sent", "run it again with other limits")


def _finish_pending(
    context: Context, kind: Kind, wishes: Wishes, wallet: Wallet, password: Password
) -> bool:
    """Whether this run was taken up by a mandate that is signed but not yet current."""
    if (pending := context.home.pending()) is None:
        return False
    terms = pending.mandate.terms
    its_kind: Kind = "amend" if context.home.is_current_agent(terms.agent) else "rotate"
    if context.home.identity().handed_over:
        # The other machine has made the swap by now, or never will.
        if kind == "amend" or its_kind == "amend" or local_ms() - terms.nonce >= SIGNATURE_LIFE_MS:
            return False
    elif kind == "new" and its_kind == "rotate":
        its_kind = "new"
    _require_same_ceremony(context, kind, wishes, its_kind, terms)
    if not wishes.offline:
        deliver(context, pending, password)
    conclude(context, kind, terms, wallet, sent=not wishes.offline)
    return True


def _require_same_home(context: Context, wishes: Wishes) -> None:
    identity = settled_identity(context.home)
    if identity is None:
        return
    require_owner(identity, wishes.owner or identity.owner)
    context.url_to_act_on(identity, identity.network)
    if wishes.network not in (None, identity.network):
        message = f"this home is for {identity.network}, not for {wishes.network}"
        raise MandateError("wrong-network", message, "use another folder with --home")
    # Sent later, it would end whichever key has the name by then.
    revocation = state.load(context.home, REVOCATION)
    if revocation and revocation.agent_name == identity.agent_name:
        hint = "finish it with `mandate revoke`, or drop it with --restart"
        raise MandateError("ceremony-under-way", "this home's key is being revoked", hint)


def _require_same_ceremony(
    context: Context, kind: Kind, wishes: Wishes, its_kind: Kind, terms: Terms
) -> None:
    """Going on quietly would have the owner sign other limits than those just typed."""
    given = read_limits(wishes.limits, None)
    if str(given.get("markets")).lower() == str(terms.limits.markets).lower():
        del given["markets"]  # Only the venue knew their case.
    if kind != its_kind or as_wished(terms, wishes, given) != terms:
        what = "with other terms" if kind == its_kind else "in this home"
        hint = f"run `mandate {its_kind}` alone to finish it, or add --restart to discard it"
        raise MandateError("ceremony-under-way", f"a `{its_kind}` is under way {what}", hint)


def _catch_up(context: Context) -> None:
    if context.home.has(PENDING) and (url := context.home.identity().venue_url):
        at_venue(url, lambda venue: promote_if_listed(context.home, venue))


def _discard(context: Context, wishes: Wishes) -> None:
    home = context.home
    identity, agents = settled_identity(home), []
    with suppress(MandateError):  # What is too damaged to read holds no key worth keeping.
        if (ceremony := state.load(home, CEREMONY)) and ceremony.key:
            agents.append(ceremony.key.agent)
    with suppress(MandateError):
        if pending := home.pending():
            agents.append(pending.mandate.terms.agent)
    if identity and identity.venue_url and not identity.handed_over:
        # Even unasked: the owner may have sent the approval some other way.
        owner, url = identity.owner, identity.venue_url
        for agent in () if wishes.offline else {a for a in agents if not home.is_current_agent(a)}:
            if at_venue(url, partial(is_listed, owner=owner, agent=agent)):
                message = f"the venue lists the new key, {agent}, so it is kept"
                raise MandateError("key-listed", message, "run the command without --restart")
    for name in (CEREMONY, PENDING, REVOCATION):
        home.remove(name)
