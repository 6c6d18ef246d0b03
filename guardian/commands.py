"""What the owner can ask of a running guardian over its control socket."""

import os
from dataclasses import dataclass
from typing import Any

from agentkey.clients import GUARDIAN
from guardian.budget import Budget
from guardian.closing import Closing
from guardian.companions import answer_alerts, answer_weight
from guardian.signing.rotation import KeyRotation
from guardian.signing.situation import SituationBuilder
from guardian.supervisor import Supervisor
from guardian.wind_down import openings_left
from journal.writer import Ledger
from mandate.errors import MandateError
from mandate.markets import Markets
from mandate.refusal import Rule


@dataclass(frozen=True, slots=True)
class Commands:
    url: str
    situations: SituationBuilder
    ledger: Ledger
    rotation: KeyRotation
    closing: Closing
    supervisor: Supervisor
    budget: Budget

    async def obey(self, request: dict[str, Any]) -> dict[str, Any]:
        """Every reply to the owner holds the guardian's status."""
        if request.get("command") == "alerts":  # This comes every 2 s, so it syncs nothing.
            return answer_alerts(request, self.situations, self.ledger, self.budget)
        if request.get("command") == "weight":
            return answer_weight(request, self.budget)
        settings, result = self.situations.settings, {}
        with self.supervisor.watching("an owner's command", expected=(MandateError, OSError)):
            if request.get("command") == "swap":
                await self.rotation.swap(str(request.get("password")))
            elif request.get("command") == "flatten":
                result = await self._flatten(request.get("markets"))
            elif request.get("command") == "client":
                result = await self._about_client(str(request.get("name")))
        stoppages = self.situations.stoppages(GUARDIAN)
        self.situations.losses.save()  # The caller may read the counts from the ledger next.
        await self.ledger.synced()
        return result | {
            "url": self.url,
            "venueUrl": self.situations.sync.reader.venue.url,
            "pid": os.getpid(),
            "agent": settings.mandate.terms.agent,
            "account": settings.mandate.terms.account,
            "markets": self.situations.losses.markets.items(),
            "exitMarkets": settings.exit_markets.items(),
            "problem": stoppages.get(Rule.STATE_UNREADABLE),
            "stoppages": stoppages,
        }

    async def _about_client(self, name: str) -> dict[str, Any]:
        result: dict[str, Any] = {"clientStoppages": self.situations.stoppages(name)}
        settings = self.situations.settings
        if name in settings.frozen_clients or settings.is_removed(name):
            result |= await openings_left(self.situations.account, name)
        return result

    async def _flatten(self, items: Any) -> dict[str, Any]:
        settings = self.situations.settings
        settings.freeze()
        markets = Markets.of(items) if items else self.situations.losses.markets
        return {"remains": await self.closing.flatten(markets), "frozen": settings.frozen}
