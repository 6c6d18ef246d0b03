"""`/info`, answered from the feeds, or by the venue within the clients' share of the budget."""

import asyncio
from contextlib import nullcontext, suppress
from functools import partial

import aiohttp
import msgspec
from aiohttp import web

from guardian.budget import Budget, Use
from guardian.front.access import Access
from guardian.front.backstops import LISTING, without_backstops
from guardian.front.exit_reads import ExitReads, Reply
from guardian.front.local_answers import LocalAnswers
from guardian.front.market_lists import MarketLists, topic_of
from guardian.front.port import GROUP
from guardian.front.shared_feed import Json
from guardian.front.signers import about_account
from mandate.errors import MandateError
from mandate.strict_json import load_json
from venue.client import Venue, why_not_connected
from venue.weights import ROWS_PER_WEIGHT, info_weight

MAX_QUERY_BYTES = 16 * 1024
MAX_WAITING_QUERIES = 64  # As many as it has connections, so none waits for another.
_PAUSE_AFTER_429_SECONDS = 10
AGE_HEADER = "X-Mandate-Age-Ms"  # Only a local answer has it.
_AGE_MS = web.RequestKey("age_ms", int)


def refusal(status: int, code: str, message: str) -> Reply:
    # The official SDK raises KeyError on a 4xx JSON body that lacks `code` and `msg`.
    return status, msgspec.json.encode({"code": code, "msg": f"{code}: {message}"})


def response(reply: Reply) -> web.Response:
    return web.Response(status=reply[0], body=reply[1], content_type="application/json")


class Proxy:
    def __init__(
        self,
        venue: Venue,
        budget: Budget,
        access: Access,
        exit_reads: ExitReads,
        local: LocalAnswers | None,
    ) -> None:
        """`venue` has connections of its own, so a flood here cannot keep an exit waiting."""
        self._venue, self._budget, self._access = venue, budget, access
        self._exit_reads, self._local = exit_reads, local
        self._lists = MarketLists(budget.elapsed) if local else None
        self._waiting = 0
        self._paused_until = 0.0
        self._one_heavy_query = asyncio.Lock()  # Their weight is known only from the answer.

    async def info(self, request: web.Request) -> web.Response:
        answered = response(await self.answer(await request.read(), request))
        if _AGE_MS in request:
            answered.headers[AGE_HEADER] = str(request[_AGE_MS])
        return answered

    async def answer(self, body: bytes, request: web.Request | None = None) -> Reply:
        """The status and body for a query that came by HTTP or over a websocket."""
        try:
            query = load_json(body, "the query", MAX_QUERY_BYTES)
        except MandateError as error:
            return refusal(422, error.code, error.message)
        if not isinstance(query, dict) or not isinstance(query.get("type"), str):
            return refusal(422, "malformed", "a query is an object with a type")
        query = about_account(self._access, query)
        if self._local and (local := self._local.answer(query)):
            if request is not None:
                request[_AGE_MS] = local.age_ms
            return 200, local.body
        try:
            reply = await self._in_turn(query)
            if reply[0] == 429 and (needed := self._exit_reads.recognise(query)):
                if request is not None:
                    request[GROUP] = needed[0]
                return await self._exit_reads.read(*needed) or reply
        except (aiohttp.ClientError, TimeoutError) as error:
            return refusal(502, "venue-unreachable", why_not_connected(error))
        return reply

    async def _in_turn(self, query: Json) -> Reply:
        kind, body = query["type"], msgspec.json.encode(query)
        if self._waiting >= MAX_WAITING_QUERIES:
            return refusal(429, "rate-limited", "too many queries at once")
        self._waiting += 1
        try:
            async with asyncio.timeout(self._venue.timeout_seconds):
                if self._lists and (topic := topic_of(query)):
                    return await self._lists.answer(topic, partial(self._forward, kind, body))
                async with self._one_heavy_query if kind in ROWS_PER_WEIGHT else nullcontext():
                    return await self._forward(kind, body)
        finally:
            self._waiting -= 1

    async def _forward(self, kind: str, body: bytes) -> Reply:
        paused = self._budget.elapsed() < self._paused_until
        if paused or not self._budget.take(Use.CLIENT_READS, info_weight(kind)):
            return refusal(429, "rate-limited", "clients' queries have used their share for now")
        status, data = await self._venue.post("/info", body)
        if status == 429:  # Something else on this address is spending the budget too.
            self._paused_until = self._budget.elapsed() + _PAUSE_AFTER_429_SECONDS
        if kind in ROWS_PER_WEIGHT:
            with suppress(msgspec.DecodeError):
                rows = len(msgspec.json.decode(data, type=list[msgspec.Raw]))
                self._budget.charge(Use.CLIENT_READS, rows // ROWS_PER_WEIGHT[kind])
        if kind in LISTING and status == 200:
            with suppress(msgspec.DecodeError, RecursionError):
                listed = msgspec.json.decode(data)
                if (shown := without_backstops(self._access.view, listed)) is not listed:
                    data = msgspec.json.encode(shown)
        return status, data
