"""Makes a signed key the current one: submit, read back, promote."""

import asyncio
from contextlib import suppress

from agentkey.home import Grant, Home
from agentkey.key import AgentKey
from guardian.signing.pipeline import Desk
from mandate.errors import MandateError
from venue.account import is_listed
from venue.activation import activate
from venue.client import Venue
from venue.errors import VenueUnreachable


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
