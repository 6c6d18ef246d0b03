"""Checks each market's leverage at the start, because the default of 20x can block openings."""

import asyncio
import logging

from agentkey.clients import GUARDIAN
from guardian.account.state import Kind
from guardian.request import Submit, act
from guardian.signing.situation import SituationBuilder
from mandate.actions import UpdateLeverage
from mandate.errors import printable
from venue.catalog import Perp

log = logging.getLogger(__name__)
_READS_AT_ONCE = 5  # Without the feed, each costs a fifteenth of a minute's share of the budget.
_CHANGES_AT_ONCE = 8


class StartingLeverage:
    def __init__(self, submit: Submit, situations: SituationBuilder, *, lower: bool) -> None:
        self._submit, self._lower, self._sync = submit, lower, situations.sync
        self._settings, self._account = situations.settings, situations.account
        self._turns = asyncio.Semaphore(_CHANGES_AT_ONCE)
        self._done: set[str] = set()

    async def check(self) -> bool:
        """Returns False if a market could not be read or reached, so that another try may help."""
        allowed, _ = self._settings.limits(GUARDIAN).narrowest["markets"]
        known = self._account.leverages
        perps = [perp for perp in self._account.perps_in(allowed) if perp.name not in self._done]
        for _ in range(40):  # The feed brings them within a second, at no cost to the budget.
            if all(perp.name in known for perp in perps):
                break
            await asyncio.sleep(0.025)
        unread = [(Kind.LEVERAGE, perp.name) for perp in perps if perp.name not in known]
        await self._sync.fetch(
            unread[: _READS_AT_ONCE if self._sync.reader.budget.is_limited else None]
        )
        if names := [name for _, name in unread if name not in known]:
            log.warning("could not read the leverage of %s", printable(", ".join(names)))
        await asyncio.gather(*(self._check(perp) for perp in perps if perp.name in known))
        return bool(self._account.catalog) and all(perp.name in self._done for perp in perps)

    async def _check(self, perp: Perp) -> None:
        limit, _ = self._settings.limits(GUARDIAN).narrowest["max_leverage"]
        now, name = self._account.leverages[perp.name], printable(perp.name)
        if now.value > limit and not self._lower:
            text = "%s is at %dx, above the limit of %dx: nothing opens there; use --set-leverage"
            log.warning(text, name, now.value, limit)
        elif now.value > limit:
            action = UpdateLeverage(perp.asset, now.is_cross, limit)
            async with self._turns:
                answer = await act(
                    self._submit, self._settings.mandate.terms, action, "set-leverage"
                )
            if answer.status == "ok":
                log.info("lowered %s from %dx to %dx", name, now.value, limit)
            else:
                log.warning("%s stays at %dx: %s", name, now.value, printable(str(answer.response)))
            passing = (
                "rate-limited",
                "unreachable",
                "outcome-unknown",
                "not-placed",
                "already expired",
            )
            if answer.says(*passing):
                return
        self._done.add(perp.name)
