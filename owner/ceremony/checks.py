"""What can be known to fail before the owner is asked for any signature."""

import time
from decimal import Decimal

from account.shapes import Role
from mandate.errors import MandateError, printable
from mandate.terms import Network
from mandate.verification import MAX_CLOCK_SKEW_MS
from venue.account import read_agents, read_state, read_sub_accounts
from venue.client import Venue

NAMED_AGENTS = 3
NAMED_AGENTS_PER_SUB_ACCOUNT = 2
BUILDER_MINIMUM_USD = Decimal(100)


def local_ms() -> int:
    return time.time_ns() // 1_000_000


def clock_fault(venue_ms: int) -> str | None:
    skew_ms = local_ms() - venue_ms
    if abs(skew_ms) <= MAX_CLOCK_SKEW_MS:
        return None
    side = "ahead of" if skew_ms > 0 else "behind"
    return f"this computer's clock is {abs(skew_ms) // 60_000} minutes {side} the venue's"


def require_right_clock(venue_ms: int) -> None:
    if fault := clock_fault(venue_ms):
        raise MandateError("wrong-clock", fault, "set the clock, then run this again")


async def check_account(
    venue: Venue, owner: str, account: str, network: Network, agent_name: str | None
) -> None:
    require_right_clock((await read_state(venue, owner))[1])
    role = await _role(venue, owner)
    if role.role == "missing":
        message = f"{owner} has no funds on {network.label}"
        raise MandateError("unfunded", message, "deposit USDC there, or use another account")
    if role.role != "user":
        message = f"the venue knows {owner} as a {printable(role.role, 20)}, not an owner"
        raise MandateError("wrong-owner", message, "pick the master account")
    if account != owner:
        master = (await _role(venue, account)).data.get("master")
        if str(master).lower() != owner.lower():
            message = f"{account} is not a sub-account of {owner}"
            raise MandateError(
                "wrong-account", message, "check --sub-account, and that its master is the owner"
            )
    await _check_slot(venue, owner, agent_name)


async def check_builder(venue: Venue, builder: str) -> None:
    state, _ = await read_state(venue, builder)
    if state.margin_summary.account_value < BUILDER_MINIMUM_USD:
        message = f"a fee's recipient needs {BUILDER_MINIMUM_USD} USDC in perps at the venue"
        raise MandateError("unfunded-builder", message, "check --fee-recipient, or fund it")


async def _role(venue: Venue, address: str) -> Role:
    return await venue.info("userRole", Role, user=address.lower())


async def _check_slot(venue: Venue, owner: str, agent_name: str | None) -> None:
    names = [agent.name for agent in await read_agents(venue, owner)]
    if agent_name in names or len(names) < NAMED_AGENTS:
        return
    extra = NAMED_AGENTS_PER_SUB_ACCOUNT * len(await read_sub_accounts(venue, owner))
    if len(names) >= NAMED_AGENTS + extra:
        message = f"every agent slot of the account is taken: {printable(', '.join(names))}"
        hint = f"free one with `mandate revoke --owner {owner} --agent NAME`"
        raise MandateError("no-agent-slot", message, hint)
