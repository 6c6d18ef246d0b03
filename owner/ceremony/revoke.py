"""Ends an agent at the venue. It needs neither a password nor a home."""

from functools import partial

from agentkey.home import Identity
from cli.context import Context, at_venue
from mandate.approvals import split_agent_name
from mandate.errors import MandateError, printable
from mandate.ethereum import Address, parse_address
from mandate.terms import Network, spell_time
from owner.ceremony import state
from owner.ceremony.checks import local_ms
from owner.ceremony.leftovers import read_leftovers
from owner.ceremony.pairing import settled_identity
from owner.ceremony.signing import announce, collect, report_waiting
from owner.ceremony.state import CEREMONY, REVOCATION, Ceremony, Step
from owner.ceremony.target import Target, draft_revocation
from owner.ceremony.wallets import Wallet
from venue.account import read_agents, read_builder_fee
from venue.approving import SIGNATURE_LIFE_MS, can_be_sent, submit_approval
from venue.client import Venue


def revoke(context: Context, target: Target, wallet: Wallet) -> None:
    home, identity = context.home, _own_identity(context, target.owner, target.network)
    if identity and (
        target.agent in (None, identity.agent_name) or home.is_current_agent(str(target.agent))
    ):
        home.freeze()
        there = " Its guardian is elsewhere: run `mandate freeze` there." * identity.handed_over
        context.say(f"This home is frozen. The key is not revoked until the wallet signs.{there}")
    with state.exclusive(home, REVOCATION):
        ceremony = _under_way(context, target, identity)
        ceremony = ceremony or draft_revocation(context, target, identity, wallet)
        ceremony.save(home)
        # The key ends as soon as that is signed, whatever becomes of the other signatures.
        send = partial(_send_signed, context, ceremony)
        if ceremony.unsigned():
            send()
            announce(context, ceremony)
            collect(context, ceremony, wallet, then=send)
        finish(context, ceremony, wallet)


def finish(context: Context, ceremony: Ceremony, wallet: Wallet) -> None:
    _send_signed(context, ceremony)
    if ceremony.unsigned():
        if ceremony.signed("revocation"):
            context.say(_outcome(ceremony))
        report_waiting(context, ceremony, wallet)
        return
    outcome, status, title = _outcome(ceremony), "not-listed", "Nothing to revoke"
    if ceremony.signed("revocation"):
        status, title = "revoked", "Revoked"
    wallet.finish(title, outcome)
    is_ours = _own_identity(context, ceremony.owner, ceremony.network) is not None
    terms = [old.terms for old in context.home.readable_archive()] if is_ours else []
    leftovers, lines = read_leftovers(str(ceremony.venue_url), ceremony.owner, terms)
    place = {"owner": ceremony.owner, "network": ceremony.network, "venueUrl": ceremony.venue_url}
    asked = f"That is account {ceremony.owner} on {ceremony.network}, at {ceremony.venue_url}."
    result = {"status": status, "agentName": ceremony.agent_name, **place, **leftovers}
    context.done(result, "\n".join([f"{title}. {outcome}", asked, *lines]))
    context.home.remove(REVOCATION)


def comes_first(context: Context, ceremony: Ceremony) -> bool:
    """For `submit`, which an unsigned revocation of another agent must not hold up."""
    if not ceremony.steps or any(step.signature for step in ceremony.steps):
        return True
    identity = context.home.find_identity()
    return identity is None or identity.agent_name == ceremony.agent_name


def _outcome(ceremony: Ceremony) -> str:
    name, text = printable(ceremony.agent_name or ""), "The account has no named agent."
    if ceremony.agent_address:
        text = f"The venue no longer lists '{name}' as {parse_address(ceremony.agent_address)}."
    elif name:
        text = f"The venue does not list '{name}'."
    return text + " The fee's approval is withdrawn." * bool(ceremony.signed("fee-withdrawal"))


def _under_way(context: Context, target: Target, identity: Identity | None) -> Ceremony | None:
    """One that is for another agent, or too old or damaged to send, must not hold this one up."""
    try:
        ceremony = None if target.restart else state.load(context.home, REVOCATION)
    except MandateError:
        return None
    if ceremony is None or not target.is_that_of(ceremony, identity):
        return None
    if context.named_url not in (None, ceremony.venue_url):
        return None
    drafted_ms = min((step.data().message["nonce"] for step in ceremony.steps), default=0)
    return ceremony if can_be_sent(drafted_ms, local_ms()) else None


def _send_signed(context: Context, ceremony: Ceremony) -> None:
    """Sends what is signed, and deletes this home's key once the venue has dropped it."""

    async def send(venue: Venue, step: Step) -> None:
        check = partial(_took_effect, venue, ceremony.owner, step)
        await submit_approval(venue, ceremony.owner, step.signed(), check)

    for step in ceremony.steps:
        if step.signature:
            at_venue(str(ceremony.venue_url), partial(send, step=step))
    identity = _own_identity(context, ceremony.owner, ceremony.network)
    still_listed = any(step.name == "revocation" for step in ceremony.unsigned())
    if identity and identity.agent_name == ceremony.agent_name and not still_listed:
        _warn_of_unsent(context, identity, ceremony)
        context.home.remove(CEREMONY)
        context.home.retire()


def _warn_of_unsent(context: Context, identity: Identity, ceremony: Ceremony) -> None:
    """A revocation ends whoever has the name now, and not an approval that is sent after it."""
    used = (str(identity.last_listed).lower(), ceremony.agent_address)
    for grant in context.home.readable_grants():
        terms = grant.mandate.terms
        until_ms = terms.nonce + SIGNATURE_LIFE_MS
        if grant.key and terms.agent.lower() not in used and local_ms() < until_ms:
            context.say(
                f"Warning: the signed approval of {terms.agent} may not have been sent. A copy of"
                f" it can start that key until {spell_time(until_ms)}; check `mandate status` then."
            )


async def _took_effect(venue: Venue, owner: Address, step: Step) -> bool:
    message = step.data().message
    if step.name == "fee-withdrawal":
        return await read_builder_fee(venue, owner, message["builder"]) == 0
    name, heir = split_agent_name(message["agentName"])[0], message["agentAddress"].lower()
    agents = await read_agents(venue, owner)
    return all(agent.name != name or agent.address.lower() == heir for agent in agents)


def _own_identity(
    context: Context, owner: Address | None, network: Network | None
) -> Identity | None:
    """The home's, unless another account is meant or the home is too damaged to say."""
    try:
        identity = settled_identity(context.home)
    except MandateError as error:
        context.home.freeze()
        if owner is None:
            hint = "the home is frozen; to revoke without it, add --owner and --network"
            raise MandateError(error.code, error.message, hint) from None
        return None
    same = identity and owner in (None, identity.owner) and network in (None, identity.network)
    return identity if same else None
