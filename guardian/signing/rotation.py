"""Makes a signed key the current one: submit, read back, promote."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress

from agentkey.home import Grant, Home
from agentkey.key import AgentKey
from guardian.signing.pipeline import Desk
from mandate.errors import MandateError
from venue.account import is_listed, read_builder_fee
from venue.approving import submit_approval
from venue.client import Venue
from venue.errors import VenueUnreachable


async def activate(
    home: Home,
    venue: Venue,
    grant: Grant,
    hold: AbstractAsyncContextManager[None] | None = None,
    on_listed: Callable[[], None] = lambda: None,
) -> None:
    """Stopped at any point, the home still holds both keys, and a second call goes on."""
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
            on_listed()  # The old key is dead, whether or not the disk took the news.


async def promote_if_listed(home: Home, venue: Venue) -> None:
    """Finishes a swap that was stopped between the venue's yes and the promotion."""
    if (pending := home.pending()) is None:
        return
    terms = pending.mandate.terms
    if await is_listed(venue, terms.owner, terms.agent):
        await activate(home, venue, pending)


class Swapper:
    """The swap inside a running guardian."""

    def __init__(self, home: Home, venue: Venue, desk: Desk) -> None:
        self._home, self._venue, self._desk = home, venue, desk
        self._one_at_a_time = asyncio.Lock()
        self._following_up: asyncio.Task[None] | None = None

    async def swap(self, password: str) -> None:
        async with self._one_at_a_time:
            grant = self._home.pending() or self._home.require_current()
            ours, theirs = self._desk.standing.mandate.terms, grant.mandate.terms
            if (theirs.owner, theirs.network) != (ours.owner, ours.network):
                message = "the pending mandate is not from this guardian's owner"
                raise MandateError("wrong-owner", message, "find out who changed the home")
            if theirs.account != ours.account:
                message = "the pending mandate is for another account than the running guardian"
                raise MandateError("wrong-account", message, "stop the guardian, then submit")
            key = self._desk.key
            if theirs.agent != key.address:
                key = await asyncio.to_thread(grant.unseal, password)
            try:
                await self._activate(grant, key)
            except VenueUnreachable:
                self.stop()
                self._following_up = asyncio.create_task(self._follow_up(grant, key))
                raise

    def stop(self) -> None:
        if self._following_up:
            self._following_up.cancel()

    async def _activate(self, grant: Grant, key: AgentKey) -> None:
        def switch() -> None:
            self._desk.key = key
            self._desk.readings.agents.add(key.address.lower())
            self._desk.standing.adopt(grant.mandate)

        await activate(self._home, self._venue, grant, self._desk.gate.closed(), switch)

    async def _follow_up(self, grant: Grant, key: AgentKey) -> None:
        """The approval may have gone through unseen, and then only the new key can exit."""
        terms, pause = grant.mandate.terms, 1
        while self._desk.key is not key:
            await asyncio.sleep(pause)
            pause = min(pause * 2, 60)
            with suppress(MandateError, OSError):
                if self._home.pending() != grant:
                    return
                if await is_listed(self._venue, terms.owner, terms.agent):
                    async with self._one_at_a_time:
                        await self._activate(grant, key)
