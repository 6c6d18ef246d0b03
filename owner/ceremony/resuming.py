"""What an earlier run left in the home, and whether this run may go on from it."""

from contextlib import suppress
from functools import partial

from agentkey.home import PENDING, Grant, Home
from cli.context import Context, at_venue
from cli.limit_flags import read_limits
from mandate.errors import MandateError
from mandate.ethereum import Address
from mandate.markets import Markets
from mandate.terms import Terms
from owner.ceremony import state
from owner.ceremony.checks import local_ms
from owner.ceremony.drafting import Wishes, as_wished
from owner.ceremony.pairing import require_owner, settled_identity
from owner.ceremony.state import CEREMONY, REVOCATION, Ceremony, Kind
from venue.account import is_listed
from venue.activation import promote_if_listed
from venue.approving import can_be_sent


def require_same_home(context: Context, wishes: Wishes) -> None:
    if (identity := settled_identity(context.home)) is None:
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


def ceremony_under_way(context: Context, kind: Kind, wishes: Wishes) -> Ceremony | None:
    if ceremony := state.load(context.home, CEREMONY):
        _require_same_wishes(kind, wishes, ceremony.kind, ceremony.terms())
        if wishes.offline and not ceremony.offline:
            ceremony.offline = True
            ceremony.save(context.home)
    return ceremony


def signed_and_waiting(context: Context, kind: Kind, wishes: Wishes) -> Grant | None:
    """A mandate that is signed but not yet current, if this run is to finish it."""
    home = context.home
    if (pending := home.pending()) is None:
        return None
    terms, its_kind = pending.mandate.terms, kind_of(home, pending)
    if home.identity().handed_over:
        # Only a fresh rotation can still be waiting for the other machine. The rest is built on.
        is_fresh = can_be_sent(terms.nonce, local_ms())
        if "amend" in (kind, its_kind) or not is_fresh:
            return None
    _require_same_wishes(kind, wishes, its_kind, terms)
    return pending


def kind_of(home: Home, grant: Grant) -> Kind:
    """The ceremony that made a signed mandate, as far as this home can tell."""
    if home.is_current(grant) or not home.newest_nonce():
        return "new"
    return "amend" if home.is_current_agent(grant.mandate.terms.agent) else "rotate"


def notice_swap_elsewhere(context: Context) -> None:
    """A home that handed its key over learns of the swap from the venue, if it can reach it."""
    with suppress(MandateError):
        if context.home.has(PENDING) and (url := context.home.identity().venue_url):
            at_venue(url, partial(promote_if_listed, context.home))


def discard(context: Context, wishes: Wishes) -> None:
    """For --restart. A signed key is only set aside, since the venue's list may lag."""
    read_limits(wishes.limits, None)  # A typing slip must not cost the signatures.
    home, identity = context.home, settled_identity(context.home)
    if identity and identity.venue_url and not wishes.offline:
        for agent in _new_agents(home):
            if at_venue(identity.venue_url, partial(is_listed, owner=identity.owner, agent=agent)):
                message = f"the venue lists the new key, {agent}, so it is kept"
                raise MandateError("key-listed", message, "run the command without --restart")
    what = {CEREMONY: "ceremony", PENDING: "signed mandate", REVOCATION: "revocation"}
    if found := [f"the {what[name]}" for name in what if home.has(name)]:
        context.say(f"Discarding what was under way: {' and '.join(found)}.")
    home.discard_pending()
    for name in (CEREMONY, REVOCATION):
        home.remove(name)


def _new_agents(home: Home) -> set[Address]:
    """Even those never sent from here: the owner may have sent an approval some other way."""
    agents = set()
    with suppress(MandateError):  # What is too damaged to read holds no key worth keeping.
        if (ceremony := state.load(home, CEREMONY)) and ceremony.key:
            agents.add(ceremony.key.agent)
    with suppress(MandateError):
        if pending := home.pending():
            agents.add(pending.mandate.terms.agent)
    return {agent for agent in agents if not home.is_current_agent(agent)}


def _require_same_wishes(kind: Kind, wishes: Wishes, its_kind: Kind, terms: Terms) -> None:
    """Going on quietly would have the owner sign other limits than those just typed."""
    given = read_limits(wishes.limits, None)
    if "markets" in given and _caseless(given["markets"]) == _caseless(terms.limits.markets):
        del given["markets"]  # Only the venue knew their case.
    same_kind = (kind == "amend") == (its_kind == "amend")  # `new` and `rotate` both end in a key.
    if not same_kind or as_wished(terms, wishes, given) != terms:
        what = "with other terms" if same_kind else "in this home"
        hint = f"run `mandate {its_kind}` alone to finish it, or add --restart to discard it"
        raise MandateError("ceremony-under-way", f"`mandate {its_kind}` is under way {what}", hint)


def _caseless(markets: Markets) -> set[str]:
    return set(str(markets).lower().split(", "))
