"""Who may act for whom: nonces, agents and builder approvals."""

import re
from bisect import insort
from decimal import Decimal

from venue.practice.actions import ApproveAgent, ApproveBuilderFee
from venue.practice.state import Account, Agent, State
from venue.practice.wire import DAY_MS, NOBODY, Refused

KEPT_NONCES = 100
NAMED_AGENTS = 3
MAX_BUILDERS = 10
MIN_BUILDER_EQUITY = 100


def use_nonce(state: State, signer: str, nonce: int) -> None:
    kept, now = state.nonces.setdefault(signer, []), state.now_ms()
    if nonce in kept:
        raise Refused(f"Invalid nonce: duplicate nonce {nonce}")
    floor = max(now - 2 * DAY_MS, kept[0] if len(kept) == KEPT_NONCES else 0)
    if nonce <= floor:
        raise Refused(f"Invalid nonce: nonce too low {nonce} < {floor}")
    if nonce >= now + DAY_MS:
        raise Refused(f"Invalid nonce: nonce too high {nonce} > {now + DAY_MS}")
    insort(kept, nonce)
    del kept[:-KEPT_NONCES]


def owner_signing(state: State, signer: str) -> Account:
    if not state.peek(signer).has_deposited:
        raise Refused(f"Must deposit before performing actions. User: {signer}")
    return state.open_account(signer)


def owner_behind(state: State, signer: str) -> Account:
    """The account that the signer of an L1 action speaks for.

    A wrong hash recovers to a random address, which no single request can tell from a new
    owner. So once there is an account, another owner must have been named before it signs.
    """
    if owner := state.agent_owners.get(signer):
        return state.accounts[owner]
    is_named = signer in state.accounts or signer in state.asked_about
    if signer in state.agent_owners or (state.accounts and not is_named):
        raise Refused(f"User or API Wallet {signer} does not exist.")
    return owner_signing(state, signer)


def approve_agent(state: State, owner: Account, action: ApproveAgent) -> None:
    now, agent = state.now_ms(), action.agent_address
    name, valid_until_ms = _name_and_term(action.agent_name or "", now)
    if owner.agent_removed_ms and 0 <= now - owner.agent_removed_ms < state.cooldown_ms:
        raise Refused("User has pending agent removal")
    if agent != NOBODY:
        _require_room(state, owner, name, agent, valid_until_ms - now)
    elif name not in owner.agents:
        raise Refused("Extra agent does not exist.")
    if name in owner.agents:
        remove_agent(state, owner.agents[name].address)
        owner.agent_removed_ms = now
    if agent != NOBODY:
        owner.agents[name] = Agent(agent, valid_until_ms)
        state.agent_owners[agent] = owner.address


def _name_and_term(text: str, now: int) -> tuple[str, int]:
    dated = re.fullmatch(r"(.*) valid_until ([0-9]{1,20})", text)
    name = dated[1] if dated else text
    if len(name.encode()) > 16:
        raise Refused("Extra agent name must be between 1 and 16 characters long.")
    return name, int(dated[2]) if dated else now + 90 * DAY_MS


def _require_room(state: State, owner: Account, name: str, agent: str, term_ms: int) -> None:
    if not 0 < term_ms <= 180 * DAY_MS:
        raise Refused("Agent valid_until already expired.")
    if state.agent_owners.get(agent):
        raise Refused("Extra agent already used.")
    if agent in state.accounts:
        raise Refused("Cannot use existing user address as agent")
    if len({name, *owner.agents} - {""}) > NAMED_AGENTS:
        raise Refused(
            f"Too many extra agents for cumulative volume traded. Current limit is {NAMED_AGENTS}"
        )


def remove_agent(state: State, agent: str) -> None:
    """Its nonces go too: approved again, its old actions can be replayed, as at the venue."""
    if owner := state.agent_owners.get(agent):
        account = state.accounts[owner]
        account.agents = {name: a for name, a in account.agents.items() if a.address != agent}
        state.agent_owners[agent] = None
        state.nonces.pop(agent, None)


def approve_builder(state: State, owner: Account, action: ApproveBuilderFee) -> None:
    if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,3}0{0,9})?%", action.max_fee_rate):
        raise Refused("Percentage is invalid.")
    rate = int(Decimal(action.max_fee_rate[:-1]) * 1000)
    if not rate:
        owner.builders.pop(action.builder, None)
        return
    if state.peek(action.builder).equity(state.marks) < MIN_BUILDER_EQUITY:
        raise Refused("Builder has insufficient balance to be approved.")
    if len({action.builder, *owner.builders}) > MAX_BUILDERS:
        raise Refused("Too many builders approved.")
    owner.builders[action.builder] = rate
