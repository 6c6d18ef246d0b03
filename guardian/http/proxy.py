"""`/info` and `/ws`, passed on to the venue within the clients' share of the budget."""

import asyncio
from contextlib import nullcontext, suppress
from typing import Any

import aiohttp
import msgspec
from aiohttp import web

from guardian.budget import Budget, Use, Window
from guardian.http.exit_reads import ExitReads
from mandate.errors import MandateError
from mandate.strict_json import load_json
from venue.client import MAX_ANSWER_BYTES, Venue
from venue.weights import ROWS_PER_WEIGHT, info_weight

MAX_QUERY_BYTES = 16 * 1024
MAX_WAITING_QUERIES = 64
MAX_SOCKETS = 6  # The venue allows ten to an IP address, and the guardian needs one.
MAX_SOCKET_MESSAGES_PER_MINUTE = 1000  # Half of the venue's limit.
_PAUSE_AFTER_429_SECONDS = 10


def _refuse(status: int, code: str, message: str) -> web.Response:
    # The official SDK raises KeyError on a 4xx JSON body that lacks `code` and `msg`.
    return web.json_response({"code": code, "msg": f"{code}: {message}"}, status=status)


def _relayed(status: int, data: bytes) -> web.Response:
    return web.Response(status=status, body=data, content_type="application/json")


class Proxy:
    def __init__(self, venue: Venue, budget: Budget, exit_reads: ExitReads) -> None:
        """`venue` has connections of its own, so a flood here cannot keep an exit waiting."""
        self.venue, self._budget, self._exit_reads = venue, budget, exit_reads
        self._waiting = 0
        self._paused_until = 0.0
        self._one_heavy_query = asyncio.Lock()  # Their price is known only afterwards.
        self._messages = Window(budget.elapsed)
        self.sockets: set[web.WebSocketResponse] = set()

    async def info(self, request: web.Request) -> web.Response:
        try:
            query = load_json(await request.read(), "the query", MAX_QUERY_BYTES)
        except MandateError as error:
            return _refuse(422, error.code, error.message)
        if not isinstance(query, dict) or not isinstance(query.get("type"), str):
            return _refuse(422, "malformed", "a query is an object with a type")
        try:
            response = await self._in_turn(query["type"], msgspec.json.encode(query))
            if response.status == 429 and (needed := self._exit_reads.recognise(query)):
                return _relayed(*await self._exit_reads.read(needed))
        except (aiohttp.ClientError, TimeoutError):
            return _refuse(502, "venue-unreachable", "the venue did not answer")
        return response

    async def _in_turn(self, kind: str, body: bytes) -> web.Response:
        if self._waiting >= MAX_WAITING_QUERIES:
            return _refuse(429, "rate-limited", "too many queries at once")
        self._waiting += 1
        try:
            async with asyncio.timeout(self.venue.timeout_seconds):
                async with self._one_heavy_query if kind in ROWS_PER_WEIGHT else nullcontext():
                    return await self._forward(kind, body)
        finally:
            self._waiting -= 1

    async def _forward(self, kind: str, body: bytes) -> web.Response:
        paused = self._budget.elapsed() < self._paused_until
        if paused or not self._budget.take(Use.CLIENT_READS, info_weight(kind)):
            return _refuse(429, "rate-limited", "clients' queries have used their share for now")
        status, data = await self.venue.post("/info", body)
        if status == 429:  # Something else on this address is spending the budget too.
            self._paused_until = self._budget.elapsed() + _PAUSE_AFTER_429_SECONDS
        if kind in ROWS_PER_WEIGHT:
            with suppress(msgspec.DecodeError):
                rows = len(msgspec.json.decode(data, type=list[msgspec.Raw]))
                self._budget.charge(Use.CLIENT_READS, rows // ROWS_PER_WEIGHT[kind])
        return _relayed(status, data)

    async def websocket(self, request: web.Request) -> web.StreamResponse:
        if len(self.sockets) >= MAX_SOCKETS:
            return _refuse(429, "rate-limited", f"clients share {MAX_SOCKETS} websockets")
        client = web.WebSocketResponse(max_msg_size=MAX_QUERY_BYTES)
        if not client.can_prepare(request):
            return _refuse(400, "malformed", "this is a websocket")
        self.sockets.add(client)
        try:
            async with asyncio.timeout(self.venue.timeout_seconds):
                url = self.venue.url + "/ws"
                venue = await self.venue.session.ws_connect(url, max_msg_size=MAX_ANSWER_BYTES)
            async with venue:
                await client.prepare(request)
                await self._relay(client, venue)
        except (aiohttp.ClientError, OSError):
            if not client.prepared:
                return _refuse(502, "venue-unreachable", "the venue's websocket did not answer")
        finally:
            self.sockets.discard(client)
        return client

    async def _relay(
        self, client: web.WebSocketResponse, venue: "aiohttp.ClientWebSocketResponse[Any]"
    ) -> None:
        async def downstream() -> None:
            with suppress(OSError):
                async for frame in venue:
                    if frame.type is aiohttp.WSMsgType.TEXT:
                        await client.send_str(frame.data)
            await client.close()

        async with asyncio.TaskGroup() as tasks:
            task = tasks.create_task(downstream())
            with suppress(OSError):
                async for frame in client:
                    if frame.type is aiohttp.WSMsgType.TEXT:
                        allowed, message = self._screen(frame.data)
                        await (venue if allowed else client).send_json(message)
            task.cancel()

    def _screen(self, text: str) -> tuple[bool, Any]:
        """A message to pass on, or else the refusal to send back."""
        try:
            message = load_json(text, "the message", MAX_QUERY_BYTES)
        except MandateError as error:
            return False, {"channel": "error", "data": f"{error.code}: {error.message}"}
        if self._messages.total() >= MAX_SOCKET_MESSAGES_PER_MINUTE:
            return False, {"channel": "error", "data": "rate-limited: too many messages"}
        method = message.get("method") if isinstance(message, dict) else None
        if method in ("subscribe", "unsubscribe", "ping"):
            self._messages.add(1)
            return True, message
        why = "action-not-allowed: the websocket carries subscriptions only; post over HTTP"
        if method != "post":
            return False, {"channel": "error", "data": why}
        response = {"type": "action", "payload": {"status": "err", "response": why}}
        return False, {"channel": "post", "data": {"id": message.get("id"), "response": response}}
