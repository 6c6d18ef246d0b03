"""Ends an agent at the venue. It needs neither a password nor a home."""

import secrets
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

import click

from agentkey.home import Identity
from cli.ceremony import state
from cli.ceremony.beginning import ask_network, find_owner
from cli.ceremony.pairing import settled_identity
from cli.ceremony.signing import announce, collect, report_waiting
from cli.ceremony.state import CEREMONY, REVOCATION, Ceremony, Step
from cli.ceremony.wallets import Wallet
from cli.context import Context, at_venue
from mandate.approvals import agent_approval, fee_approval, split_agent_name
from mandate.errors import MandateError, printable
from mandate.ethereum import ZERO_ADDRESS, Address, address_from_bytes, parse_address
from mandate.terms import Network, plain, spell_time
from venue.account import read_agents, read_builder_fee, read_state
from venue.approving import SIGNATURE_LIFE_MS, submit_approval
from venue.catalog import read_dexes
from venue.client import Venue
from venue.shapes import Agent, VenueOrder

_DEXES_SEARCHED = 20  # Each costs a sixtieth of a minute's requests, and Testnet has hundreds.


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    owner: Address | None = None
    network: Network | None = None
    agent: str | None = None  # A name or an address.
    withdraw_fee: bool | None = None
    by_replacing: bool = False
    restart: bool = False
    yes: bool = False


def revoke(context: Context, target: Target, wallet: Wallet) -> None:
    home, identity = context.home, _own_identity(context, target.owner, target.network)
    if identity and (target.agent is None or _names_ours(context, identity, target.agent)):
        home.freeze()
        there = " Its guardian is elsewhere: run `mandate freeze` there." * identity.handed_over
        context.say(f"This home is frozen. The key is not revoked until the wallet signs.{there}")
    with state.exclusive(home, REVOCATION):
        if target.restart:
            home.remove(REVOCATION)
        ceremony = state.load(home, REVOCATION)
        if ceremony and not _is_for(ceremony, target, identity):
            ceremony = None
        ceremony = ceremony or _begin(context, target, identity, wallet)
        if ceremony.unsigned():
            announce(context, ceremony)
        ceremony.save(home)
        _send_signed(ceremony)
        # The key ends as soon as that is signed, whatever becomes of the other signatures.
        collect(context, ceremony, wallet, then=partial(_send_signed, ceremony))
        finish(context, ceremony, wallet)


def _send_signed(ceremony: Ceremony) -> None:
    async def send(venue: Venue) -> None:
        for step in ceremony.steps:
            if step.signature:
                check = partial(_took_effect, venue, ceremony, step)
                await submit_approval(venue, ceremony.owner, step.signed(), check)

    at_venue(str(ceremony.venue_url), send)


def finish(context: Context, ceremony: Ceremony, wallet: Wallet) -> None:
    _send_signed(ceremony)
    identity = _own_identity(context, ceremony.owner, ceremony.network)
    name = printable(ceremony.agent_name or "")
    if not any(step.name == "revocation" for step in ceremony.unsigned()):
        if identity and identity.agent_name == ceremony.agent_name:
            context.home.remove(CEREMONY)
            context.home.retire()
        if ceremony.unsigned():
            context.say(f"The venue no longer lists '{name}'.")
    if ceremony.unsigned():
        report_waiting(context, ceremony, wallet)
        return
    ended = any(step.name == "revocation" for step in ceremony.steps)
    title = "Revoked" if ended else "Nothing to revoke"
    lines = [f"The venue does not list '{name}'." if name else "The account has no named agent."]
    wallet.finish(title, lines[0])
    result = {"status": "revoked" if ended else "not-listed", "agentName": ceremony.agent_name}
    leftovers = _leftovers(context, ceremony, identity, lines)
    context.done({**result, **leftovers}, f"{title}. " + "\n".join(lines))
    context.home.remove(REVOCATION)


def _own_identity(
    context: Context, owner: Address | None, network: Network | None
) -> Identity | None:
    """The home's, unless another account is meant or the home is too damaged to say."""
    try:
        identity = settled_identity(context.home)
    except MandateError:
        if owner is None:
            raise
        context.home.freeze()
        return None
    same = identity and owner in (None, identity.owner) and network in (None, identity.network)
    return identity if same else None


def _names_ours(context: Context, identity: Identity, agent: str) -> bool:
    return agent == identity.agent_name or context.home.is_current_agent(agent)


def _is_for(ceremony: Ceremony, target: Target, identity: Identity | None) -> bool:
    name = target.agent or (identity.agent_name if identity else ceremony.agent_name)
    same_agent = name == ceremony.agent_name or str(name).lower() == ceremony.agent_address
    same_owner = target.owner in (None, ceremony.owner) and target.network in (
        None,
        ceremony.network,
    )
    return same_agent and same_owner


def _begin(context: Context, target: Target, identity: Identity | None, wallet: Wallet) -> Ceremony:
    network = identity.network if identity else target.network or ask_network(context)
    url = context.url_to_act_on(identity, network)
    owner = target.owner or find_owner(context, None, wallet)
    agents = at_venue(url, partial(read_agents, owner=owner))
    _, now_ms = at_venue(url, partial(read_state, account=owner))  # A wrong clock must not matter.
    wallet.wait("Choose in the terminal.")
    name = _choose(context, target, identity, agents)
    listed, steps = next((agent for agent in agents if agent.name == name), None), []
    ours = identity is not None and name == identity.agent_name
    if ours:
        context.home.freeze()
    if listed:
        nobody = address_from_bytes(secrets.token_bytes(20))
        heir, until_ms = (
            (nobody, now_ms + SIGNATURE_LIFE_MS) if target.by_replacing else (ZERO_ADDRESS, None)
        )
        steps.append(
            Step.of("revocation", agent_approval(network, heir, listed.name, until_ms, now_ms))
        )
    for builder in _builders_to_withdraw(context, target, url, owner, ours):
        withdrawal = fee_approval(network, builder, Decimal(0), now_ms + len(steps))
        steps.append(Step.of("fee-withdrawal", withdrawal))
    return Ceremony(
        kind="revoke",
        owner=owner,
        network=network,
        steps=steps,
        venue_url=url,
        agent_name=name,
        agent_address=listed.address.lower() if listed else None,
    )


def _choose(
    context: Context, target: Target, identity: Identity | None, agents: list[Agent]
) -> str | None:
    if identity and target.agent in (None, identity.agent_name):
        return identity.agent_name
    if not agents:
        return None
    rows = [_describe(agent) for agent in agents]

    def find(text: str) -> str:
        for agent in agents:
            if text.strip() == agent.name or text.strip().lower() == agent.address.lower():
                return agent.name
        message = f"the account's agents are: {'; '.join(rows)}"
        raise MandateError("choose-agent", message, "name one with --agent")

    if target.agent is None and target.yes and len(agents) == 1:
        return agents[0].name
    if target.agent is None and context.interactive:
        context.say("\n".join(f"  {row}" for row in rows))
        return context.ask("Name of the agent to revoke", find)
    return find(target.agent or "")


def _describe(agent: Agent) -> str:
    until = f" until {spell_time(agent.valid_until)}" if agent.valid_until else ""
    return printable(f"{agent.name} ({agent.address}){until}")


def _builders_to_withdraw(
    context: Context, target: Target, url: str, owner: Address, ours: bool
) -> list[Address]:
    """A builder's approval is the account's, so other programs may rely on one."""
    if target.withdraw_fee is False:
        return []
    builders = at_venue(url, partial(_approved_builders, owner=owner))
    if ours:
        paid = {old.terms.fee.builder for old in context.home.archive() if old.terms.fee}
        builders = [builder for builder in builders if builder in paid]
    if target.withdraw_fee or (target.yes and ours):
        return builders
    if not context.interactive or target.yes:
        return []
    question = "Builder {} may still charge fees. Withdraw that too (one more signature)?"
    return [b for b in builders if click.confirm(question.format(b), default=ours, err=True)]


async def _approved_builders(venue: Venue, owner: Address) -> list[Address]:
    return list(
        map(parse_address, await venue.info("approvedBuilders", list[str], user=owner.lower()))
    )


async def _took_effect(venue: Venue, ceremony: Ceremony, step: Step) -> bool:
    message = step.data().message
    if step.name == "fee-withdrawal":
        return await read_builder_fee(venue, ceremony.owner, message["builder"]) == 0
    name, heir = split_agent_name(message["agentName"])[0], message["agentAddress"].lower()
    agents = await read_agents(venue, ceremony.owner)
    return all(agent.name != name or agent.address.lower() == heir for agent in agents)


def _leftovers(
    context: Context, ceremony: Ceremony, identity: Identity | None, lines: list[str]
) -> dict[str, object]:
    """Orders and builders belong to the account, and outlive any key."""

    async def read(venue: Venue) -> tuple[list[VenueOrder], list[Address]]:
        terms = [old.terms for old in context.home.archive()] if identity else []
        dexes = {dex for each in terms for dex in each.limits.markets.dexes()}
        orders = []
        for account in {ceremony.owner, *(each.account for each in terms)}:
            for dex in (
                sorted(dexes | {""}) if dexes else (await read_dexes(venue))[:_DEXES_SEARCHED]
            ):
                shape, user = list[VenueOrder], account.lower()
                orders += await venue.info("frontendOpenOrders", shape, user=user, dex=dex)
        return orders, await _approved_builders(venue, ceremony.owner)

    try:
        orders, builders = at_venue(str(ceremony.venue_url), read)
    except MandateError as error:
        lines.append(f"Look for resting orders in Hyperliquid's app; {error.message}.")
        return {"restingOrders": None, "builders": None}
    if orders:
        lines.append("These orders still rest. Cancel them in Hyperliquid's app if unwanted:")
    for order in orders:
        side, size, price = (
            "buy" if order.side == "B" else "sell",
            plain(order.sz),
            plain(order.limit_px),
        )
        lines.append(printable(f"  {order.coin} {side} {size} at {price} (oid {order.oid})"))
    for builder in builders:
        lines.append(
            f"Builder {builder} is still approved; `mandate revoke --withdraw-fee` ends that."
        )
    return {"restingOrders": orders, "builders": builders}
