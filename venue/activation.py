"""Makes a signed key the current one: submit its approval, read it back, promote it."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext

from agentkey.home import Grant, Home
from mandate.errors import MandateError
from venue.account import is_listed, read_builder_fee
from venue.approving import submit_approval
from venue.client import Venue


async def activate(
    home: Home,
    venue: Venue,
    grant: Grant,
    hold: AbstractAsyncContextManager[None] | None = None,
    on_listed: Callable[[], None] = lambda: None,
) -> None:
    """Safe to interrupt: the home keeps both keys, and a second call continues."""
    terms = grant.mandate.terms
    home.require_successor(grant.mandate)

    async def agent_is_listed() -> bool:
        return await is_listed(venue, terms.owner, terms.agent)

    # Once the venue has dropped an address, approving it again would revive its old signatures.
    if home.identity().last_listed == terms.agent and not await agent_is_listed():
        message = f"the venue has dropped agent {terms.agent}, which is never approved twice"
        raise MandateError("retired-key", message, "run `mandate rotate --restart` for a new key")
    if (fee := terms.fee) and grant.fee_approval:

        async def fee_is_approved() -> bool:
            return await read_builder_fee(venue, terms.owner, fee.builder) >= fee.max_tenths_bp

        await submit_approval(venue, terms.owner, grant.fee_approval, fee_is_approved)
    async with hold or nullcontext():
        await submit_approval(venue, terms.owner, grant.mandate.approval, agent_is_listed)
        try:
            home.promote(grant)
            home.update_identity(last_listed=terms.agent)
            home.delete_discarded()
        finally:
            on_listed()  # The old key no longer works, even if saving the new one failed.


async def promote_if_listed(home: Home, venue: Venue) -> None:
    """Finishes a rotation that stopped after the venue accepted the key and before promotion."""
    if (pending := home.pending()) is None:
        return
    terms = pending.mandate.terms
    if await is_listed(venue, terms.owner, terms.agent):
        await activate(home, venue, pending)
