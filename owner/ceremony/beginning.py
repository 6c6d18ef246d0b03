"""Drafts a new, amend or rotate ceremony, and saves it with its sealed key."""

from dataclasses import replace
from functools import partial

import msgspec

from agentkey.home import IDENTITY, Home, Identity, new_identity
from agentkey.seal import seal_new_key
from cli.context import Context, at_venue
from cli.limit_flags import read_limits
from cli.passwords import Password
from guardian.control import ask_guardian
from mandate import card
from mandate.errors import MandateError
from mandate.ethereum import ZERO_ADDRESS, Address
from mandate.terms import Network, Terms
from owner.ceremony import checks
from owner.ceremony.drafting import (
    DEFAULT_DAYS,
    Wishes,
    as_wished,
    expiry_ms,
    first_limits,
    steps_for,
    wished_fee,
)
from owner.ceremony.pairing import load_pairing, save_pairing, settled_identity
from owner.ceremony.state import Ceremony, Kind
from owner.ceremony.wallets import Wallet
from venue.account import is_listed


def begin(
    context: Context, kind: Kind, wishes: Wishes, wallet: Wallet, password: Password
) -> Ceremony:
    """Draft, check, seal, save: nothing is stored until the checks have passed."""
    if kind != "new":
        context.home.identity()  # A mistyped --home is named before anything is asked.
    identity = settled_identity(context.home)
    network = identity.network if identity else wishes.network or context.ask_network()
    url = None if wishes.offline else context.url_to_act_on(identity, network)
    approves_fee = True
    if kind == "new":
        terms = _first_terms(context, wishes, wallet, network, url)
    elif kind == "rotate":
        terms = _rotated_terms(context.home, wishes, url)
    else:
        terms, approves_fee = _amended_terms(context.home, wishes, url)

    identity = identity or new_identity(terms.owner, network)
    if url:
        name = identity.agent_name
        at_venue(url, lambda v: checks.check_ready(v, terms, name, approves_fee=approves_fee))

    key = None
    if kind != "amend":
        wallet.wait("Choose the new key's password in the terminal.")
        key = seal_new_key(password.new(), terms.owner, network)
        terms = replace(terms, agent=key.agent)

    steps = steps_for(terms, identity.agent_name if key else None, approves_fee=approves_fee)
    ceremony = Ceremony(
        kind=kind, owner=terms.owner, network=network, steps=steps, key=key, offline=wishes.offline
    )
    _keep_identity(context.home, identity, url or context.named_url)
    ceremony.save(context.home)
    return ceremony


def find_owner(home: Home, wallet: Wallet) -> Address:
    """Pairs first if it must."""
    if identity := settled_identity(home):
        return identity.owner
    return (load_pairing(home) or save_pairing(home, wallet.pair(None))).address


def _first_terms(
    context: Context, wishes: Wishes, wallet: Wallet, network: Network, url: str | None
) -> Terms:
    if (current := context.home.current()) and current.key:
        held = current.mandate.terms
        if url is None or _is_listed(url, held):
            hint = "`mandate rotate` replaces it; `mandate amend` changes its limits"
            raise MandateError("key-exists", f"this home already has a key, {held.agent}", hint)
    fee = wished_fee(wishes, None)
    limits = first_limits(context, read_limits(wishes.limits, url), url)
    owner = wishes.owner or find_owner(context.home, wallet)
    nonce = _next_nonce(context.home.newest_nonce())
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


def _rotated_terms(home: Home, wishes: Wishes, url: str | None) -> Terms:
    try:
        mandate = home.newest_grant().mandate
        home.require_newest(mandate)
    except MandateError:
        # Rotating is also the way out of a key file that is damaged, lost or superseded.
        if not (archive := home.archive()):
            raise
        mandate = archive[-1]
    terms = _redrafted(mandate.terms, replace(wishes, days=wishes.days or DEFAULT_DAYS), url)
    if terms.account != mandate.terms.account and ask_guardian(home, {"command": "status"}):
        message = "a running guardian cannot move to another account"
        raise MandateError("guardian-running", message, "stop it first")
    return terms


def _amended_terms(home: Home, wishes: Wishes, url: str | None) -> tuple[Terms, bool]:
    """The terms, and whether their fee needs an approval."""
    grant = home.newest_grant()
    before = grant.mandate.terms
    home.require_newest(grant.mandate)
    grant.mandate.require_in_force(checks.local_ms())
    if grant.key is None:
        raise MandateError("no-key", "this home's key was revoked", "run `mandate rotate`")
    terms = _redrafted(before, wishes, url)
    if wishes.days or terms.account != before.account:
        message = "an amendment keeps the key's term and account"
        raise MandateError("needs-rotate", message, "use `mandate rotate` for that")
    if not card.changes(before, terms):
        message = "these are the limits that the mandate already has"
        raise MandateError("no-change", message, "give a limit, such as --max-order 50")
    if url and not _is_listed(url, before):
        message = "the venue does not list this home's key"
        raise MandateError("key-not-listed", message, "`mandate status` says why, and what to run")
    return terms, card.needs_fee_approval(before, terms)


def _redrafted(before: Terms, wishes: Wishes, url: str | None) -> Terms:
    given = read_limits(wishes.limits, url)
    return as_wished(replace(before, nonce=_next_nonce(before.nonce)), wishes, given)


def _next_nonce(newest: int) -> int:
    return max(checks.local_ms(), newest + 2)  # A mandate's approval takes the nonce after it.


def _is_listed(url: str, terms: Terms) -> bool:
    return at_venue(url, partial(is_listed, owner=terms.owner, agent=terms.agent))


def _keep_identity(home: Home, identity: Identity, url: str | None) -> None:
    with home.editing():
        kept = settled_identity(home) or identity  # A guardian may have written it since.
        home.save(IDENTITY, msgspec.structs.replace(kept, venue_url=kept.venue_url or url))
