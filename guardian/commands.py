"""What the owner can ask of a running guardian over its control socket."""

import os
from dataclasses import dataclass
from typing import Any

import msgspec

from guardian.budget import Budget
from guardian.companions import answer_alerts, answer_weight
from guardian.live import LiveAccount
from guardian.settings import OwnerSettings
from guardian.signing.rotation import KeyRotation
from guardian.stopping import Stopping
from guardian.supervisor import Supervisor
from journal.writer import Ledger
from mandate.errors import MandateError
from mandate.markets import Markets
from mandate.refusal import Rule


@dataclass(frozen=True, slots=True)
class Commands:
    url: str
    venue_url: str
    live: LiveAccount
    settings: OwnerSettings
    ledger: Ledger
    rotation: KeyRotation
    stopping: Stopping
    supervisor: Supervisor
    budget: Budget

    async def obey(self, request: dict[str, Any]) -> dict[str, Any]:
        """Every reply to the owner holds the guardian's status."""
        if request.get("command") == "alerts":  # This comes every 2 s, so it syncs nothing.
            return answer_alerts(request, self.live, self.ledger, self.budget)
        if request.get("command") == "weight":
            return answer_weight(request, self.budget)
        result = {}
        with self.supervisor.watching("an owner's command", expected=(MandateError, OSError)):
            if request.get("command") == "swap":
                await self.rotation.swap(str(request.get("password")))
            elif request.get("command") == "flatten":
                result = await self._flatten(request.get("markets"))
            elif request.get("command") == "client":
                result = await self._about_client(str(request.get("name")))
        standing, settings = self.live.standing(), self.settings.value
        self.live.save()  # The caller may read the counts from the ledger next.
        await self.ledger.synced()
        return result | {
            "url": self.url,
            "venueUrl": self.venue_url,
            "pid": os.getpid(),
            "agent": settings.terms.agent,
            "account": settings.terms.account,
            "markets": standing.counted_markets,
            "exitMarkets": settings.exit_markets.items(),
            "problem": standing.stoppages.get(Rule.STATE_UNREADABLE),
            "stoppages": standing.stoppages,
            "standing": msgspec.to_builtins(standing),
        }

    async def _about_client(self, name: str) -> dict[str, Any]:
        result: dict[str, Any] = {"clientStoppages": self.live.standing(name).stoppages}
        if name in self.settings.value.frozen_clients or self.settings.value.is_removed(name):
            result |= await self.stopping.openings_left(name)
        return result

    async def _flatten(self, items: Any) -> dict[str, Any]:
        self.settings.freeze()
        markets = Markets.of(items) if items else self.live.account.losses.markets
        remains = await self.stopping.flatten(markets)
        return {"remains": remains, "frozen": self.settings.value.frozen}
