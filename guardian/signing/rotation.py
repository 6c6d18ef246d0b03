"""Replaces the key of a running guardian, once the venue lists the new one."""

import asyncio
from contextlib import suppress
from functools import partial

from agentkey.home import Grant, Home
from agentkey.key import AgentKey
from guardian.signing.pipeline import SigningPipeline
from guardian.signing.situation import SituationBuilder
from guardian.supervisor import Supervisor
from mandate.errors import MandateError
from venue.account import is_listed
from venue.activation import activate
from venue.client import Venue
from venue.errors import VenueUnreachable


class KeyRotation:
    def __init__(
        self,
        home: Home,
        venue: Venue,
        pipeline: SigningPipeline,
        situations: SituationBuilder,
        supervisor: Supervisor,
    ) -> None:
        self._home, self._venue, self._pipeline, self._supervisor = (
            home,
            venue,
            pipeline,
            supervisor,
        )
        self._settings, self._account = situations.settings, situations.account
        self._one_at_a_time = asyncio.Lock()

    async def swap(self, password: str) -> None:
        async with self._one_at_a_time:
            grant = self._home.pending() or self._home.require_current()
            ours, theirs = self._settings.mandate.terms, grant.mandate.terms
            if (theirs.owner, theirs.network) != (ours.owner, ours.network):
                message = "the pending mandate is not from this guardian's owner"
                raise MandateError("wrong-owner", message, "find out who changed the home")
            if theirs.account != ours.account:
                message = "the pending mandate is for another account than the running guardian"
                raise MandateError("wrong-account", message, "stop the guardian, then submit")
            if theirs.agent == ours.agent:
                return await activate(self._home, self._venue, grant)
            key = await asyncio.to_thread(grant.unseal, password)
            try:
                await self._activate(grant, key)
            except VenueUnreachable:
                self._supervisor.start("finishing a rotation", partial(self._follow_up, grant, key))
                raise

    async def _activate(self, grant: Grant, key: AgentKey) -> None:
        def switch() -> None:
            self._pipeline.replace_key(key)
            self._account.agents.add(key.address.lower())
            self._settings.adopt(grant.mandate)

        await activate(self._home, self._venue, grant, self._pipeline.gate.closed(), switch)

    async def _follow_up(self, grant: Grant, key: AgentKey) -> None:
        """The approval may have gone through unseen, and then only the new key can exit."""
        terms, pause = grant.mandate.terms, 1
        while self._settings.mandate.terms.agent != key.address:
            await asyncio.sleep(pause)
            pause = min(pause * 2, 60)
            with suppress(MandateError, OSError):
                if self._home.pending() != grant:
                    return
                if await is_listed(self._venue, terms.owner, terms.agent):
                    async with self._one_at_a_time:
                        await self._activate(grant, key)
