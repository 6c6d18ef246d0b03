"""Ends an agent at the venue. It needs neither a password nor a home."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

from agentkey.home import Identity
from mandate.approvals import agent_approval, fee_approval, split_agent_name
from mandate.errors import MandateError, printable
from mandate.ethereum import ZERO_ADDRESS, Address, address_from_bytes, parse_address
from mandate.terms import Network, Terms, plain, spell_time
from owner.ceremony import state
from owner.ceremony.checks import local_ms
from owner.ceremony.collect import announce, collect, report_waiting
from owner.ceremony.draft import find_owner
from owner.ceremony.pairing import settled_identity
from owner.ceremony.state import CEREMONY, REVOCATION, Ceremony, Step
from owner.ceremony.wallets import Wallet
from owner.context import Context, at_venue
from venue.account import read_agents, read_builder_fee, read_state
from venue.approving import SIGNATURE_LIFE_MS, can_be_sent, submit_approval
from venue.catalog import read_dexes
from venue.choice import url_to_act_on
from venue.client import Venue
from venue.shapes import Agent, VenueOrder

_DEXES_SEARCHED = 20  # Each costs a sixtieth of a minute's requests, and Testnet has hundreds.


@dataclass(frozen=True, slots=True, kw_only=True)
class RevocationOptions:
    """The flags of `revoke`. None means not given."""

    owner: Address | None = None
    network: Network | None = None
    agent: str | None = None  # A name or an address.
    withdraw_fee: bool | None = None
    by_replacing: bool = False
    restart: bool = False
    yes: bool = False

    def match(self, ceremony: Ceremony, identity: Identity | None) -> bool:
        """Whether these flags ask for nothing but what `ceremony` does."""
        agent = self.agent or (identity.agent_name if identity else ceremony.agent_name)
        ends = [step.data().message for step in ceremony.steps if step.name == "revocation"]
        replaces = any(message["agentAddress"] != ZERO_ADDRESS for message in ends)
        withdraws = any(step.name == "fee-withdrawal" for step in ceremony.steps)
        return (
            (agent == ceremony.agent_name or str(agent).lower() == ceremony.agent_address)
            and self.owner in (None, ceremony.owner)
            and self.network in (None, ceremony.network)
            and self.withdraw_fee in (None, withdraws)
            and (replaces or not self.by_replacing)
        )


def revoke_agent(context: Context, options: RevocationOptions, wallet: Wallet) -> None:
    home, identity = context.home, _own_identity(context, options.owner, options.network)
    if identity and (
        options.agent in (None, identity.agent_name) or home.is_current_agent(str(options.agent))
    ):
        home.freeze()
        there = " Its guardian is elsewhere: run `mandate freeze` there." * identity.handed_over
        context.say(f"This home is frozen. The key is not revoked until the wallet signs.{there}")
    with state.exclusive(home, REVOCATION):
        ceremony = _under_way(context, options, identity)
        ceremony = ceremony or draft_revocation(context, options, identity, wallet)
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


def _under_way(
    context: Context, options: RevocationOptions, identity: Identity | None
) -> Ceremony | None:
    """The saved revocation, unless it is for another agent, too old to send, or damaged."""
    try:
        ceremony = None if options.restart else state.load(context.home, REVOCATION)
    except MandateError:
        return None
    if ceremony is None or not options.match(ceremony, identity):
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
            at_venue(str(ceremony.venue_url), send, step)
    identity = _own_identity(context, ceremony.owner, ceremony.network)
    still_listed = any(step.name == "revocation" for step in ceremony.unsigned())
    if identity and identity.agent_name == ceremony.agent_name and not still_listed:
        _warn_of_unsent(context, identity, ceremony)
        context.home.remove(CEREMONY)
        context.home.retire()


def _warn_of_unsent(context: Context, identity: Identity, ceremony: Ceremony) -> None:
    """A revocation ends the key that has the name now. An approval sent later still works."""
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
    name, successor = split_agent_name(message["agentName"])[0], message["agentAddress"].lower()
    agents = await read_agents(venue, owner)
    return all(agent.name != name or agent.address.lower() == successor for agent in agents)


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


def draft_revocation(
    context: Context, options: RevocationOptions, identity: Identity | None, wallet: Wallet
) -> Ceremony:
    network = identity.network if identity else options.network or context.ask_network()
    url = url_to_act_on(context.named_url, identity, network)
    owner = options.owner or find_owner(context.home, wallet)
    agents = at_venue(url, read_agents, owner)
    if options.agent and not agents and not identity:
        message = f"{owner} has no named agent on {network}, at {url}"
        hint = "unless it is revoked already, check the account, --network and MANDATE_VENUE_URL"
        raise MandateError("choose-agent", message, hint)
    wallet.wait("Choose in the terminal.")
    name = _choose_agent(context, options, identity, agents)
    ours = identity is not None and name == identity.agent_name
    if ours:
        context.home.freeze()
    builders = _choose_builders(context, options, url, owner, ours)

    _, now_ms = at_venue(url, read_state, owner)  # The local clock may be wrong.
    steps, listed = [], next((agent for agent in agents if agent.name == name), None)
    if listed:
        successor, until_ms = ZERO_ADDRESS, None
        if options.by_replacing:  # An address whose key nobody has ever held.
            successor = address_from_bytes(secrets.token_bytes(20))
            until_ms = now_ms + SIGNATURE_LIFE_MS
        data = agent_approval(network, successor, listed.name, until_ms, now_ms)
        steps.append(Step.of("revocation", data))
    for builder in builders:
        data = fee_approval(network, builder, Decimal(0), now_ms + len(steps))
        steps.append(Step.of("fee-withdrawal", data))
    return Ceremony(
        kind="revoke",
        owner=owner,
        network=network,
        steps=steps,
        venue_url=url,
        agent_name=name,
        agent_address=listed.address.lower() if listed else None,
    )


def _choose_agent(
    context: Context, options: RevocationOptions, identity: Identity | None, agents: list[Agent]
) -> str | None:
    if identity and options.agent in (None, identity.agent_name):
        return identity.agent_name
    if not agents:
        return None
    rows = [_describe_agent(agent) for agent in agents]

    def find(text: str) -> str:
        for agent in agents:
            if text.strip() == agent.name or text.strip().lower() == agent.address.lower():
                return agent.name
        message = f"the account's agents are: {'; '.join(rows)}"
        raise MandateError("choose-agent", message, "name one with --agent")

    if options.agent is None and options.yes and len(agents) == 1:
        return agents[0].name
    if options.agent is None and context.interactive:
        context.say("\n".join(f"  {row}" for row in rows))
        return context.ask("Name of the agent to revoke", find)
    return find(options.agent or "")


def _describe_agent(agent: Agent) -> str:
    until = f" until {spell_time(agent.valid_until)}" if agent.valid_until else ""
    return printable(f"{agent.name} ({agent.address}){until}")


def _choose_builders(
    context: Context, options: RevocationOptions, url: str, owner: Address, ours: bool
) -> list[Address]:
    """A builder's approval is the account's, so other programs may rely on one."""
    if options.withdraw_fee is False:
        return []
    try:
        builders = at_venue(url, read_builders, owner)
    except MandateError:
        context.say("The venue did not list the account's builders, so none is withdrawn.")
        return []  # Revoking the key matters more, so go on without them.
    if ours:
        paid = {old.terms.fee.builder for old in context.home.readable_archive() if old.terms.fee}
        builders = [builder for builder in builders if builder in paid]
    if options.withdraw_fee or (options.yes and ours):
        return builders
    if not context.interactive or options.yes:
        return []
    question = "Builder {} may still charge fees. Withdraw that too (one more signature)?"
    return [b for b in builders if context.confirm(question.format(b), default=ours)]


def read_leftovers(
    url: str, owner: Address, mandates: Sequence[Terms]
) -> tuple[dict[str, object], list[str]]:
    """The orders and builder approvals that outlive the key, as JSON fields and as lines."""
    try:
        orders = at_venue(url, _read_orders, owner, mandates)
        builders = at_venue(url, read_builders, owner)
    except MandateError as error:
        line = f"Look for resting orders and builders in Hyperliquid's app; {error.message}."
        return {"restingOrders": None, "builders": None}, [line]
    lines = [_describe_order(order) for order in orders]
    if lines:
        lines.insert(0, "These orders still rest. Cancel them in Hyperliquid's app if unwanted:")
    for builder in builders:
        lines.append(f"Builder {builder} is still approved; {_how_to_withdraw(builder, mandates)}.")
    return {"restingOrders": orders, "builders": builders}, lines


async def read_builders(venue: Venue, owner: Address) -> list[Address]:
    found = await venue.info("approvedBuilders", list[str], user=owner.lower())
    return [parse_address(builder) for builder in found]


async def _read_orders(venue: Venue, owner: Address, mandates: Sequence[Terms]) -> list[VenueOrder]:
    dexes = sorted({"", *(dex for terms in mandates for dex in terms.limits.markets.dexes())})
    if not mandates:
        dexes = (await read_dexes(venue))[:_DEXES_SEARCHED]
    orders, shape = [], list[VenueOrder]
    for account in {owner, *(terms.account for terms in mandates)}:
        for dex in dexes:
            orders += await venue.info("frontendOpenOrders", shape, user=account.lower(), dex=dex)
    return orders


def _describe_order(order: VenueOrder) -> str:
    side, size, price = "buy" if order.side == "B" else "sell", order.sz, order.limit_px
    return printable(f"  {order.coin} {side} {plain(size)} at {plain(price)} (oid {order.oid})")


def _how_to_withdraw(builder: Address, mandates: Sequence[Terms]) -> str:
    if mandates and all(not terms.fee or terms.fee.builder != builder for terms in mandates):
        return "no mandate of this home named it"
    return "the same command with --withdraw-fee ends that"
