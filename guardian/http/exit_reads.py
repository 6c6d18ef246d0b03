"""The two queries that a bot makes to close a position, answered even in a flood.

Callers share one request a second, so a flood of these very queries cannot use the reserve up.
"""

import asyncio
from functools import partial
from typing import Any

import aiohttp
import msgspec

from guardian.account.state import Account
from guardian.budget import Budget, Use
from guardian.supervisor import Supervisor
from mandate.markets import dex_of
from venue.client import Venue
from venue.weights import info_weight

PAUSE_SECONDS = 1
Query = tuple[tuple[str, str], ...]


class ExitReads:
    def __init__(
        self, venue: Venue, budget: Budget, account: Account, supervisor: Supervisor
    ) -> None:
        self._venue, self._budget, self._account = venue, budget, account
        self._supervisor = supervisor
        self._unsent: dict[Query, asyncio.Future[tuple[int, bytes]]] = {}
        self._free_at = 0.0

    def recognise(self, query: dict[str, Any]) -> Query | None:
        """The one spelling of `query`, if it asks for the mids or for the account's positions."""
        account, dex = self._account.address, query.get("dex", "")
        perps = self._account.catalog.by_name if self._account.catalog else ()
        if dex not in ("", *map(dex_of, perps)):
            return None
        if query["type"] == "allMids":
            return ("type", "allMids"), ("dex", dex)
        if query["type"] == "clearinghouseState" and str(query.get("user")).lower() == account:
            return ("type", "clearinghouseState"), ("user", account), ("dex", dex)
        return None

    async def read(self, query: Query) -> tuple[int, bytes]:
        """The status and the body of an answer that was asked for after this call began."""
        if query not in self._unsent:
            self._unsent[query] = asyncio.Future()
            self._supervisor.start("a read for an exit", partial(self._send, query))
        return await asyncio.shield(self._unsent[query])

    async def _send(self, query: Query) -> None:
        turn_at = max(self._free_at, self._budget.elapsed())
        self._free_at = turn_at + PAUSE_SECONDS
        await asyncio.sleep(turn_at - self._budget.elapsed())
        answer, fields = self._unsent.pop(query), dict(query)
        self._budget.charge(Use.EXITS, info_weight(fields["type"]))
        try:
            async with asyncio.timeout(self._venue.timeout_seconds):
                answer.set_result(await self._venue.post("/info", msgspec.json.encode(fields)))
        except (aiohttp.ClientError, TimeoutError) as error:
            answer.set_exception(error)
