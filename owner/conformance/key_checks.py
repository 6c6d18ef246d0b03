"""How the venue takes, replaces and ends a key."""

import asyncio

from mandate.approvals import agent_approval
from mandate.terms import DAY_MS, Network
from owner.conformance.check import Check
from owner.conformance.clean_up import revoke
from owner.conformance.keys import ThrowawayKey
from owner.conformance.outcome import require
from owner.conformance.probe import (
    AGENT_NAME,
    COOLING_DOWN,
    HOUR_MS,
    Probe,
    placing,
    shown,
    status_of,
)
from venue.account import is_listed, read_agents

_TESTNET_VAULT = "0xa15099a30bbf2e68942d6f4c43d70d04faeab0a0"  # The venue's own, HLP.
_SECOND_NAME = f"{AGENT_NAME}-2"


async def _refusal_of(probe: Probe, key: ThrowawayKey) -> str:
    """The guardian signs an exit again with its new key only after one of these two texts."""
    answer = await probe.send(placing(probe.far_bid()), key)
    said = f"an order by the old key got {shown(answer.response)}"
    require(answer.says("API Wallet", "Must deposit before"), said)
    return said


async def _no_approval_by_agent(probe: Probe) -> str:
    probe.agent_names.add(_SECOND_NAME)
    other, until_ms = ThrowawayKey.random().address, probe.now_ms() + HOUR_MS
    data = agent_approval(Network.TESTNET, other, _SECOND_NAME, until_ms, probe.nonce())
    answer = await probe.venue.exchange(probe.agent.sign_typed(data).exchange_body())
    require(answer.status == "err", said := f"its approval got {shown(answer.response)}")
    return said


async def _vault(probe: Probe) -> str:
    # A withdrawal from a vault that holds nothing of ours, since a deposit is locked for days.
    action = {"type": "vaultTransfer", "vaultAddress": _TESTNET_VAULT, "isDeposit": False}
    return shown(await probe.send(action | {"usd": 5_000_000}))


async def _expired_key(probe: Probe) -> str:
    key, life_seconds = ThrowawayKey.random(), max(probe.patience_seconds, 1)
    await probe.approve(
        key.address, _SECOND_NAME, end_ms := probe.now_ms() + int(life_seconds * 1000)
    )
    await asyncio.sleep((end_ms - probe.now_ms()) / 1000 + life_seconds / 5)
    status = status_of(await probe.send(placing(probe.far_bid()), key))
    return f"{(probe.now_ms() - end_ms) / 1000:.1f} s after its term, an order got {shown(status)}"


async def _longest_term(probe: Probe) -> str:
    term_ms = 180 * DAY_MS - HOUR_MS
    await probe.new_agent(term_ms)
    agents = await read_agents(probe.venue, probe.user)
    ends = [a.valid_until for a in agents if a.address.lower() == probe.agent.address.lower()]
    days = (sum(end or 0 for end in ends) - probe.now_ms()) / DAY_MS
    require(179.9 < days < 180, said := f"the key is listed for {days:.2f} more days")
    return said


async def _rotation(probe: Probe) -> str:
    for _ in range(2):
        old = probe.agent
        await probe.new_agent()
        said = await _refusal_of(probe, old)
        await probe.rest()
    return said


async def _cool_down(probe: Probe) -> str:
    await probe.new_agent()
    body = probe.approval(
        (key := ThrowawayKey.random()).address, AGENT_NAME, probe.now_ms() + HOUR_MS
    )
    answer = await probe.venue.exchange(body)
    said = f"an approval just after a rotation got {shown(answer.response)}"
    if answer.says(COOLING_DOWN):
        answer = await probe.past_cool_down(lambda: body)
        said += f", and when it was sent again {shown(answer.response)}"
    if answer.status == "ok":
        probe.agent = key
        await probe.until_listed(key.address)
    return said


async def _revocation(probe: Probe) -> str:
    oid, _ = await probe.rest()
    answer = await revoke(probe, AGENT_NAME)
    require(answer.status == "ok", f"the revocation got {shown(answer.response)}")

    async def is_gone() -> bool:
        return not await is_listed(probe.venue, probe.user, probe.agent.address)

    await probe.until(is_gone, "the agent is still listed")
    said = await _refusal_of(probe, probe.agent)
    rests = any(order.oid == oid for order in await probe.open_orders())
    return f"{said}, and its earlier order {'still rests' if rests else 'is gone'}"


CHECKS = (
    Check("agent-approves", "An agent cannot approve another agent.", _no_approval_by_agent),
    Check("agent-vault", "How is an agent's vaultTransfer answered?", _vault),
    Check("expired-key", "Does a key still work just after its term?", _expired_key),
    Check("longest-term", "A term of 180 days less an hour is accepted.", _longest_term),
    Check("rotation", "A new key ends the old one at once, twice in a row.", _rotation),
    Check("cool-down", "Can an approval that came too early be sent again?", _cool_down),
    # It leaves the account without an agent, so it comes last.
    Check("revocation", "Approving the zero address ends the key.", _revocation),
)
