"""The practice venue's HTTP face, on 127.0.0.1 only."""

import asyncio
import errno
import time
from collections.abc import Awaitable, Callable
from typing import Self

import msgspec
from aiohttp import web

from mandate.errors import MandateError
from venue.practice import controls, exchange, info
from venue.practice.actions import Envelope, UpdateLeverage
from venue.practice.engine import Engine
from venue.practice.feeds import Feeds
from venue.practice.mark_history import MarkHistory
from venue.practice.signing import signer_of
from venue.practice.sockets import DelayQueue, Network
from venue.practice.state import State
from venue.practice.traffic import Fault, Traffic
from venue.practice.wire import Json, WrongShape

DEFAULT_PORT = 8752
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def _wall_clock_ms() -> int:
    return time.time_ns() // 1_000_000


class PracticeVenue:
    """`async with PracticeVenue(port=0) as venue:` serves at `venue.url` until the block ends.

    A caller with transports of its own uses `start` and `stop` instead. `state` is the venue's
    true state, for reading. `on_action` is called with the signer, the request and the answer
    after each action that reaches the venue, and `state.on_fill` after each fill.
    """

    url: str

    def __init__(
        self, port: int = DEFAULT_PORT, *, clock_ms: Callable[[], int] = _wall_clock_ms
    ) -> None:
        self.state = State(clock_ms, mark_history=MarkHistory(clock_ms()))
        self.on_action: Callable[[str | None, Envelope, Json], None] = lambda *_: None
        self._port = port
        self._network = Network()
        self._duplicates = DelayQueue()
        self._traffic = Traffic()
        self._engine = Engine(self.state, lambda events: self._feeds.push_events(events))
        self._feeds: Feeds = Feeds(self._network, self._engine.read_now, self._posted)
        self._feeds_on = True

    async def start(self) -> web.Server:
        """Opens no socket, and returns the factory of the protocol that serves a connection."""
        server = web.Server(self._route, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.05)
        await self._runner.setup()
        self._answer_to(self._port)
        return server

    async def stop(self) -> None:
        self._engine.stop()
        self._duplicates.clear()
        self._feeds.stop()
        await self._runner.cleanup()

    async def __aenter__(self) -> Self:
        await self.start()
        try:
            await web.TCPSite(self._runner, "127.0.0.1", self._port).start()
        except OSError as error:
            await self.stop()
            cause = "is in use" if error.errno == errno.EADDRINUSE else "cannot be opened"
            raise MandateError(
                "port-busy", f"port {self._port} {cause}", "choose another with --port"
            ) from None
        self._answer_to(self._runner.addresses[0][1])
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    def _answer_to(self, port: int) -> None:
        self.url = f"http://127.0.0.1:{port}"
        self._hosts = {f"127.0.0.1:{port}", f"localhost:{port}"}
        self._origins = {None, *(f"http://{host}" for host in self._hosts)}

    async def _route(self, request: web.BaseRequest) -> web.StreamResponse:
        host, origin = request.headers.get("Host", "").lower(), request.headers.get("Origin")
        if host not in self._hosts or origin not in self._origins:
            return web.Response(status=403, text="The practice venue does not serve web pages")
        try:
            match request.method, request.path:
                case "POST", "/exchange":
                    return await self._with_latency(self._exchange, request)
                case "POST", "/info":
                    return await self._with_latency(self._info, request)
                case "GET", "/ws":
                    return await self._open_socket(request)
                case "POST", "/practice":
                    return self._control(await request.read())
                case "GET", "/practice":
                    return _json({**self._summary(), "requests": list(self._traffic.log)})
        except (*UNREADABLE, WrongShape):
            text = "Failed to deserialize the JSON body into the target type"
            return web.Response(status=422, text=text)
        except ConnectionError:  # A caller killed in mid-request is no fault of the venue's.
            return web.Response(status=400)
        return web.Response(status=404, text="Try POST /info, POST /exchange, /ws or /practice")

    async def _with_latency(
        self,
        handle: Callable[[web.BaseRequest, bytes], Awaitable[web.Response]],
        request: web.BaseRequest,
    ) -> web.Response:
        body = await request.read()  # Once sent, a request arrives even if its sender has died.
        await _wait(self._network.latency_ms / 2)
        try:
            return await handle(request, body)
        finally:
            await _wait(self._network.latency_ms / 2)

    async def _open_socket(self, request: web.BaseRequest) -> web.StreamResponse:
        await _wait(self._network.latency_ms)
        if not self._feeds_on:
            return web.Response(status=503, text="The feeds are switched off")
        return await self._feeds.serve(request, self.state.now_ms())

    async def _exchange(self, request: web.BaseRequest, body: bytes) -> web.Response:
        envelope = msgspec.json.decode(body, type=Envelope)
        signer = signer_of(envelope)
        entry = self._log("/exchange", envelope.action.type, signer=signer, nonce=envelope.nonce)
        entry["socket"] = request.path == "/ws"

        def act() -> Json:
            with self._engine.change():
                answer = exchange.answer(self.state, envelope, signer)
            self.on_action(signer, envelope, answer)
            if isinstance(envelope.action, UpdateLeverage):
                self._feeds.push_changed_state()
            return answer

        return await self._deliver(request, entry, exchange.weight(envelope), act)

    async def _posted(self, request: web.BaseRequest, kind: str, body: bytes) -> Json:
        """Handles a post from the websocket as `/exchange` or `/info` would, with its faults."""
        try:
            reply = await (self._info if kind == "info" else self._exchange)(request, body)
        except (*UNREADABLE, WrongShape):
            reply = web.Response(status=422)
        if reply.status == 200 and reply.content_type == "application/json":
            payload: object = msgspec.Raw(reply.text or "null")
            if kind == "info":
                payload = {"type": msgspec.json.decode(body, type=info.Query).type, "data": payload}
            return {"type": kind, "payload": payload}
        return {"type": "error", "payload": f"{reply.status} {reply.reason}"}

    async def _info(self, request: web.BaseRequest, body: bytes) -> web.Response:
        query = msgspec.json.decode(body, type=info.Query)
        entry = self._log("/info", query.type[:64])

        def act() -> object:
            answer = info.answer(self._engine.read_with_lag(query))
            self._traffic.charge(entry, info.weight_of_rows(query, answer))
            return answer

        return await self._deliver(request, entry, info.weight(query), act)

    async def _deliver(
        self, request: web.BaseRequest, entry: Json, weight: int, act: Callable[[], object]
    ) -> web.Response:
        if not self._traffic.has_room(weight, entry["time"]):
            entry["fault"] = "budget"
            return _json(None, 429)
        self._traffic.charge(entry, weight)
        fault = self._traffic.take_fault(entry["path"], entry["type"])
        if fault is None:
            return _json(act())
        entry["fault"] = fault.kind
        if fault.kind == "duplicate" and not fault.after:
            reply = _json(act())
            self._duplicates.add(fault.ms, act)
            return reply
        return await _misbehave(request, fault, act)

    def control(self, settings: Json) -> None:
        """Does what `POST /practice` does. Raises MandateError for a setting that it refuses."""
        self._apply(msgspec.json.encode(settings))

    def _control(self, body: bytes) -> web.Response:
        try:
            self._apply(body)
        except MandateError as error:
            return _refusal(error)
        return _json(self._summary())

    def _apply(self, body: bytes) -> None:
        try:
            asked = msgspec.json.decode(body, type=controls.Controls)
        except UNREADABLE as error:
            raise controls.bad_control(f"the settings cannot be read: {error}") from None
        controls.check(self.state, asked)
        self._set_network(asked)
        self._set_engine(asked)
        if asked.marks or asked.advance_ms or asked.freeze_info is False:
            self._feeds.push_changed_state()

    def _set_network(self, asked: controls.Controls) -> None:
        if asked.budget is not msgspec.UNSET:
            self._traffic.set_budget(asked.budget)
        if asked.faults is not None:
            self._traffic.faults = asked.faults
        if asked.latency_ms is not None:
            self._network.latency_ms = asked.latency_ms
        if asked.socket_limits is not msgspec.UNSET:
            self._network.limits = asked.socket_limits
        if asked.seed is not None:
            self._network.random.seed(asked.seed)
        if asked.feed_faults is not None:
            self._feeds.set_faults(asked.feed_faults)
        if asked.real_pace is not None:
            self._feeds.has_real_pace = asked.real_pace
        if asked.feeds is not None:
            self._feeds_on = asked.feeds
        if not self._feeds_on:
            self._feeds.disconnect()

    def _set_engine(self, asked: controls.Controls) -> None:
        self.state.clock_offset_ms += asked.advance_ms
        with self._engine.change():
            controls.apply(self.state, asked)
        for twap in asked.twaps:
            self._engine.start_twap(twap)
        if asked.price_path is not msgspec.UNSET:
            self._engine.follow(asked.price_path)
        if asked.funding is not None or asked.advance_ms:
            self._engine.schedule_funding()
        if asked.read_lag_ms is not None:
            self._engine.read_lag_ms = asked.read_lag_ms
        if asked.freeze_info is not None:
            self._engine.freeze(asked.freeze_info)

    def _log(self, path: str, kind: str, **more: object) -> Json:
        entry = {"path": path, "type": kind, "weight": 0, "time": self.state.now_ms()}
        entry.update(more)
        self._traffic.log.append(entry)
        return entry

    def _summary(self) -> Json:
        return {"time": self.state.now_ms(), "weight": self._traffic.weight}


async def _wait(delay_ms: float) -> None:
    if delay_ms:
        await asyncio.sleep(delay_ms / 1000)


async def _misbehave(
    request: web.BaseRequest, fault: Fault, act: Callable[[], object]
) -> web.Response:
    reply = _json(act()) if fault.acts_first else None
    match fault.kind:
        case "delay":
            await asyncio.sleep(fault.ms / 1000)
            return _json(act()) if reply is None else reply
        case "duplicate":
            await _wait(fault.ms)
            return _json(act())
        case "status":
            return _json(None, fault.status)
        case "nonsense":
            return web.Response(text="<html>Down for maintenance</html>", content_type="text/html")
    if request.transport:
        request.transport.close()
    return web.Response()


def _json(body: object, status: int = 200) -> web.Response:
    encoded = msgspec.json.encode(body)
    return web.Response(body=encoded, status=status, content_type="application/json")


def _refusal(error: MandateError) -> web.Response:
    return _json({"error": {"code": error.code, "message": error.message, "hint": error.hint}}, 400)
