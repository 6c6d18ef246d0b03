"""Answers the queries that a bot makes before an exit, even if clients' read budget is spent.

They wait in queues ("lanes") that take turns, at about one request a second. Callers of the same
query share one request, so a flood of these queries costs no more and fills no other lane.
"""

import asyncio
from collections import Counter
from functools import partial
from typing import Any

import aiohttp
import msgspec

from guardian.budget import Budget
from guardian.front.access import Access
from guardian.supervisor import Supervisor
from mandate.markets import dex_of
from venue.client import Venue

MAX_QUERIES_IN_A_LANE = 32
MAX_CALLERS_IN_A_LANE = 512
CROWD = 128  # With this many callers waiting in a lane, more are given a recent answer.
RECENT_SECONDS = 10
Reply = tuple[int, bytes]


class ExitReads:
    def __init__(
        self, venue: Venue, budget: Budget, access: Access, supervisor: Supervisor
    ) -> None:
        self._venue, self._budget, self._access = venue, budget, access
        self._supervisor = supervisor
        self._lanes: dict[str, dict[bytes, asyncio.Future[Reply | None]]] = {}  # In turn order.
        self._callers: Counter[str] = Counter()
        self._recent: dict[bytes, tuple[float, Reply]] = {}

    def recognise(self, query: dict[str, Any]) -> tuple[str, bytes] | None:
        """The lane and the canonical form of `query`, if an exit may need it."""
        view, kind = self._access.view, query["type"]
        held = tuple(view.held_markets())
        user = {"user": view.address}
        is_ours = str(query.get("user")).lower() == view.address
        if kind == "allMids" or (kind == "clearinghouseState" and is_ours):
            dex = query.get("dex", "")
            if dex in ("", *map(dex_of, held)):
                lane = kind
            elif isinstance(dex, str) and dex in self._access.exit_dexes():
                lane = "no position"
            else:
                return None
            return lane, _spell(kind, dex=dex, **({} if kind == "allMids" else user))
        if kind == "l2Book" and query.get("nSigFigs") is None:
            coin = query.get("coin")
            if coin in held or view.is_traded(coin):
                return kind if coin in held else "no position", _spell(kind, coin=coin)
        if kind == "orderStatus" and is_ours and isinstance(name := query.get("oid"), int | str):
            name = name.lower() if isinstance(name, str) else name
            if client := view.client_of(name):
                return f"orders of {client}", _spell(kind, oid=name, **user)
        return None

    async def read(self, lane: str, query: bytes) -> Reply | None:
        """The venue's status and body, or None if the lane is full.

        Unless there is a crowd, the venue is asked after this call began.
        """
        asked_at, reply = self._recent.get(query, (0, None))
        is_recent = reply and self._budget.elapsed() - asked_at <= RECENT_SECONDS
        if is_recent and self._callers[lane] >= CROWD:
            return reply
        if not self._lanes:
            self._supervisor.start("pacing the reads for exits", self._take_turns)
        waiting = self._lanes.setdefault(lane, {})
        if query not in waiting and len(waiting) < MAX_QUERIES_IN_A_LANE:
            waiting[query] = asyncio.Future()
        if query not in waiting or self._callers[lane] >= MAX_CALLERS_IN_A_LANE:
            return None
        self._callers[lane] += 1
        try:
            if reply := await asyncio.shield(waiting[query]):
                return reply
            raise TimeoutError
        finally:
            self._callers[lane] -= 1

    async def _take_turns(self) -> None:
        while self._lanes:
            await self._budget.exit_reads.wait()
            lane = next(iter(self._lanes))
            waiting = self._lanes.pop(lane)
            query = next(iter(waiting))
            send = partial(self._send, query, waiting.pop(query))
            self._supervisor.start("a read for an exit", send, once=True)
            if waiting:
                self._lanes[lane] = waiting

    async def _send(self, query: bytes, answer: asyncio.Future[Reply | None]) -> None:
        now = self._budget.elapsed()
        try:
            async with asyncio.timeout(self._venue.timeout_seconds):
                reply = await self._venue.post("/info", query)
        except (aiohttp.ClientError, TimeoutError):
            return answer.set_result(None)
        self._recent = {q: old for q, old in self._recent.items() if now - old[0] <= RECENT_SECONDS}
        if reply[0] == 200:
            self._recent[query] = now, reply
        return answer.set_result(reply)


def _spell(kind: str, **arguments: object) -> bytes:
    return msgspec.json.encode({"type": kind, **arguments})
