"""Replaces the key of a running guardian, once the venue lists the new one."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from account.events import Agents
from agentkey.home import PENDING, Grant, Home
from agentkey.key import AgentKey
from guardian.live import LiveAccount
from guardian.settings import OwnerSettings
from guardian.signing.pipeline import SigningPipeline
from guardian.supervisor import Supervisor
from mandate.errors import MandateError
from venue.account import is_listed
from venue.activation import activate, promote_if_listed
from venue.client import Venue
from venue.pauses import pauses

log = logging.getLogger(__name__)
_LOOK_SECONDS = 1


async def unseal_newest(home: Home, password: str, venue: Venue) -> tuple[Grant, AgentKey]:
    """The key to start with. A rotation that the venue has already taken is finished first."""
    # Wait for a slow venue only if no key can be unsealed without its answer.
    for seconds in (_LOOK_SECONDS, None):
        try:
            async with asyncio.timeout(seconds):
                await promote_if_listed(home, venue)
        except (MandateError, TimeoutError) as error:
            log.warning("a pending key was left as it is: %s", str(error) or "the venue is slow")
        if seconds and home.has(PENDING):
            with suppress(MandateError):
                return (grant := home.require_current()), grant.unseal(password)
    return (grant := home.require_current()), grant.unseal(password)


class KeyRotation:
    def __init__(
        self,
        home: Home,
        venue: Venue,
        pipeline: SigningPipeline,
        settings: OwnerSettings,
        live: LiveAccount,
        supervisor: Supervisor,
    ) -> None:
        self._home, self._venue, self._pipeline, self._supervisor = (
            home,
            venue,
            pipeline,
            supervisor,
        )
        self._settings, self._live = settings, live
        self._one_at_a_time = asyncio.Lock()
        self._following_up: asyncio.Task[None] | None = None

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
                await activate(self._home, self._venue, grant)
                return
            key = await asyncio.to_thread(grant.unseal, password)
            self._follow_up(grant, key)
            await self._activate(grant, key)

    def resume(self, password: str) -> None:
        """An earlier run may have sent the pending key's approval and not heard back."""
        with suppress(MandateError):
            ours, grant = self._settings.mandate.terms, self._home.pending()
            theirs = grant.mandate.terms if grant else ours
            if grant and theirs.agent != ours.agent and theirs.account == ours.account:
                self._follow_up(grant, grant.unseal(password))

    async def _activate(self, grant: Grant, key: AgentKey) -> None:
        def switch() -> None:
            self._pipeline.replace_key(key)
            self._live.apply(Agents(frozenset([key.address.lower()]), self._live.elapsed()))
            self._settings.adopt(grant.mandate)

        await activate(self._home, self._venue, grant, self._holding_openings(), switch)

    @asynccontextmanager
    async def _holding_openings(self) -> AsyncIterator[None]:
        """An opening waits for the new key and its limits. An exit never waits."""
        self._pipeline.openings_allowed.clear()
        try:
            yield
        finally:
            self._pipeline.openings_allowed.set()

    def _follow_up(self, grant: Grant, key: AgentKey) -> None:
        """The approval may take effect without our seeing it. Then only the new key can exit."""

        async def until_listed() -> None:
            terms = grant.mandate.terms
            for pause in pauses(1, 60):
                await asyncio.sleep(pause)
                async with self._one_at_a_time:
                    with suppress(MandateError, OSError):
                        if self._home.pending() != grant or self._settings.mandate.terms == terms:
                            return
                        if await is_listed(self._venue, terms.owner, terms.agent):
                            await self._activate(grant, key)

        self._pipeline.expect_key(key)
        if self._following_up:
            self._following_up.cancel()
        self._following_up = self._supervisor.start("finishing a rotation", until_listed)
