"""What the owner can ask of a running guardian over its control socket."""

import asyncio
import os
from dataclasses import dataclass
from typing import Any

import msgspec

from account.events import Kind
from guardian.budget import Use
from guardian.live import LiveAccount
from guardian.readings.sync import AccountSync
from guardian.settings import OwnerSettings
from guardian.signing.rotation import KeyRotation
from guardian.stopping import Stopping
from guardian.supervisor import Supervisor
from journal.entries import read_heading
from journal.writer import Ledger
from mandate.errors import MandateError
from mandate.markets import Markets
from mandate.refusal import Rule

_UNSTORED_ENTRIES = 300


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
    sync: AccountSync

    async def obey(self, request: dict[str, Any]) -> dict[str, Any]:
        """Every reply to the owner holds the guardian's status."""
        if request.get("command") == "alerts":  # This comes every 2 s, so it syncs nothing.
            return self._for_alerts()
        if request.get("command") == "weight":
            return self._weigh(request)
        result = {}
        with self.supervisor.watching("an owner's command", expected=(MandateError, OSError)):
            if request.get("command") == "swap":
                await self.rotation.swap(str(request.get("password")))
            elif request.get("command") == "flatten":
                result = await self._flatten(request.get("markets"))
            elif request.get("command") == "client":
                result = await self._about_client(str(request.get("name")))
            elif request.get("command") == "survey":
                result = await self._survey(offline=bool(request.get("offline")))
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

    def _for_alerts(self) -> dict[str, Any]:
        standing, ledger = self.live.standing(), self.ledger
        # While the ledger cannot be written, what happens is known only here.
        newest = reversed(ledger.newest(_UNSTORED_ENTRIES) if ledger.problem() else [])
        return {
            "standing": msgspec.to_builtins(standing),
            "hearsVenue": self.live.account.is_fresh(Kind.AGENTS),
            "ledgerId": ledger.fact("id") or "",
            "unstored": [(n, e.decode()) for n, e in newest if read_heading(e).kind == "event"],
        }

    def _weigh(self, request: dict[str, Any]) -> dict[str, Any]:
        """An owner's command pays for a read, or gives back what its answer did not use."""
        budget = self.sync.reader.budget
        if "giveBack" in request:
            budget.give_back(Use.OWNER_READS, request["giveBack"], request["paidAt"])
            return {}
        return {"paidAt": budget.elapsed(), "isPaid": budget.take_for_owner(request["take"])}

    async def _survey(self, *, offline: bool) -> dict[str, Any]:
        """For `status`: fresh positions, and the use of each client's own limits."""
        account, now = self.live.current(), self.live.elapsed()
        dexes = account.listed(account.dexes_in_use() | account.orders.moved_at.keys())
        await asyncio.gather(*(self.sync.fetch_positions(dex, now) for dex in dexes if not offline))
        uses = {name: self.live.standing(name).uses for name in self.settings.value.policy.clients}
        return {"clientUses": msgspec.to_builtins(uses)}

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
