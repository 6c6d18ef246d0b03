"""Drafts a new, amend or rotate ceremony, and saves it with its sealed key."""

from dataclasses import replace
from typing import Any

import click
import msgspec

from agentkey.home import IDENTITY, Grant, Identity, new_identity
from agentkey.seal import seal_new_key
from cli.ceremony.checks import check_ready, local_ms
from cli.ceremony.drafting import (
    DEFAULT_DAYS,
    Wishes,
    as_wished,
    expiry_ms,
    first_limits,
    steps_for,
    wished_fee,
)
from cli.ceremony.pairing import load_pairing, save_pairing, settled_identity
from cli.ceremony.state import Ceremony, Kind
from cli.ceremony.wallets import Wallet
from cli.context import Context, at_venue
from cli.limit_flags import read_limits
from cli.passwords import Password
from guardian.control import ask_guardian
from mandate import card
from mandate.errors import MandateError
from mandate.ethereum import ZERO_ADDRESS, Address
from mandate.terms import Network, Terms
from venue.account import is_listed


def begin(
    context: Context, kind: Kind, wishes: Wishes, wallet: Wallet, password: Password
) -> Ceremony:
    home, identity = context.home, settled_identity(context.home)
    network = identity.network if identity else wishes.network or ask_network(context)
    url = None if wishes.offline else context.url_to_act_on(identity, network)
    given, nonce = read_limits(wishes.limits, url), max(local_ms(), home.newest_nonce() + 2)
    before = None if kind == "new" else _newest(context, kind)
    if before is None:
        _require_no_live_key(context, url)
        terms = _first_terms(context, wishes, wallet, given, network, url, nonce)
    else:
        terms = _next_terms(context, kind, wishes, given, before, nonce)
    identity = identity or new_identity(terms.owner, network)
    approves_fee = kind != "amend" or card.needs_fee_approval(before or terms, terms)
    if url:
        name = identity.agent_name
        at_venue(url, lambda venue: check_ready(venue, terms, name, approves_fee=approves_fee))
    key = None
    if kind != "amend":
        wallet.wait("Choose the new key's password in the terminal.")
        key = seal_new_key(password.new(), terms.owner, network)
        terms = replace(terms, agent=key.agent)
    steps = steps_for(terms, identity.agent_name if key else None, approves_fee=approves_fee)
    _keep_identity(context, identity, url or context.named_url)
    ceremony = Ceremony(
        kind=kind, owner=terms.owner, network=network, steps=steps, key=key, offline=wishes.offline
    )
    ceremony.save(home)
    return ceremony


def newest_grant(context: Context) -> Grant:
    """A home that handed its key over does not see the swap, so its pending key is the newest."""
    pending = context.home.pending() if context.home.identity().handed_over else None
    return pending or context.home.require_current()


def find_owner(context: Context, named: Address | None, wallet: Wallet) -> Address:
    """Pairs first if it must."""
    if identity := settled_identity(context.home):
        return named or identity.owner
    if named:
        return named
    return (load_pairing(context.home) or save_pairing(context.home, wallet.pair(None))).address


def ask_network(context: Context) -> Network:
    if not context.interactive:
        raise click.UsageError("--network has no default: give mainnet or testnet")
    choice = click.Choice([network.value for network in Network], case_sensitive=False)
    return Network(click.prompt("Network", type=choice, err=True))


def _newest(context: Context, kind: Kind) -> Terms:
    home = context.home
    if kind == "amend":
        grant = newest_grant(context)
        home.require_newest(grant.mandate)
        grant.mandate.require_in_force(local_ms())
        if grant.key is None:
            raise MandateError("no-key", "this home's key was revoked", "run `mandate rotate`")
        return grant.mandate.terms
    try:
        grant = newest_grant(context)
        home.require_newest(grant.mandate)
        return grant.mandate.terms
    except MandateError:
        # Rotating is also the way out of a key file that is damaged, lost or superseded.
        if not (archive := home.archive()):
            raise
        return archive[-1].terms


def _require_no_live_key(context: Context, url: str | None) -> None:
    if (current := context.home.current()) is None or current.key is None:
        return
    terms = current.mandate.terms
    if url is None or at_venue(url, lambda venue: is_listed(venue, terms.owner, terms.agent)):
        hint = "`mandate rotate` replaces it; `mandate amend` changes its limits"
        raise MandateError("key-exists", f"this home already has a key, {terms.agent}", hint)


def _first_terms(
    context: Context,
    wishes: Wishes,
    wallet: Wallet,
    given: dict[str, Any],
    network: Network,
    url: str | None,
    nonce: int,
) -> Terms:
    limits, fee = first_limits(context, given, url), wished_fee(wishes, None)
    owner = find_owner(context, wishes.owner, wallet)
    return Terms(
        owner=owner,
        account=wishes.sub_account or owner,
        agent=ZERO_ADDRESS,  # Until the checks have passed and the key is made.
        network=network,
        nonce=nonce,
        expires_ms=expiry_ms(nonce, wishes.days or DEFAULT_DAYS),
        fee=fee,
        limits=limits,
    )


def _next_terms(
    context: Context, kind: Kind, wishes: Wishes, given: dict[str, Any], before: Terms, nonce: int
) -> Terms:
    nonce = max(nonce, before.nonce + 2)
    terms = as_wished(replace(before, nonce=nonce), wishes, given)
    moves = terms.account != before.account
    if kind == "amend":
        if wishes.days or moves:
            message = "an amendment keeps the key's term and account"
            raise MandateError("needs-rotate", message, "use `mandate rotate` for that")
        if not card.changes(before, terms):
            message = "these are the limits that the mandate already has"
            raise MandateError("no-change", message, "give a limit, such as --max-order 50")
        return terms
    if moves and ask_guardian(context.home, {"command": "status"}):
        message = "a running guardian cannot move to another account"
        raise MandateError("guardian-running", message, "stop it first")
    return replace(terms, expires_ms=expiry_ms(nonce, wishes.days or DEFAULT_DAYS))


def _keep_identity(context: Context, identity: Identity, url: str | None) -> None:
    with context.home.editing():
        kept = settled_identity(context.home) or identity  # A guardian may have written it since.
        context.home.save(IDENTITY, msgspec.structs.replace(kept, venue_url=kept.venue_url or url))
