"""Turns the options of revoke into the account, the agent and the requests to sign."""

import secrets
from dataclasses import dataclass
from decimal import Decimal

from account.shapes import Agent
from agentkey.home import Identity
from mandate.approvals import agent_approval, fee_approval
from mandate.errors import MandateError, printable
from mandate.ethereum import ZERO_ADDRESS, Address, address_from_bytes
from mandate.terms import Network, spell_time
from owner.ceremony.account import UnusableAccount, find_owner
from owner.ceremony.leftovers import (
    read_builders,
)
from owner.ceremony.state import Ceremony, Step
from owner.ceremony.wallets import Wallet
from owner.context import Context, at_venue
from venue.account import read_agents, read_state
from venue.approving import SIGNATURE_LIFE_MS
from venue.choice import url_to_act_on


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
    offers_flatten: bool = True  # False if the output has to stay one JSON object.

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


def draft_revocation(
    context: Context, options: RevocationOptions, identity: Identity | None, wallet: Wallet
) -> Ceremony:
    network = identity.network if identity else options.network or context.ask_network()
    url = url_to_act_on(context.named_url, identity, network)
    owner = options.owner or (identity.owner if identity else None)
    owner = owner or _ask_owner(context, options, wallet, url, network)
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


def _ask_owner(
    context: Context, options: RevocationOptions, wallet: Wallet, url: str, network: Network
) -> Address:
    """An account with no agent is more likely a slip than good news, so another is offered."""

    def check(owner: Address) -> None:
        if not (options.withdraw_fee or at_venue(url, read_agents, owner)):
            message = f"nothing was revoked, because {owner} has no named agent on {network}"
            hint = "if the key belongs to another account, it is still live, so choose that one"
            raise MandateError("no-agent", message, hint)

    try:
        return find_owner(context, wallet, check, confirms=options.restart or not options.yes)
    except UnusableAccount as unusable:
        return unusable.address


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
