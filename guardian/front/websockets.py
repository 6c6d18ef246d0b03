"""`/ws`: any number of local sockets, served from a few shared ones to the venue."""

import asyncio
from contextlib import suppress

import msgspec
from aiohttp import WSMsgType, web

from guardian.front.access import Access
from guardian.front.client_feeds import ClientFeeds
from guardian.front.hyperliquid import MAX_REQUEST_BYTES
from guardian.front.posts import Poster, Posts
from guardian.front.proxy import MAX_QUERY_BYTES, refusal, response
from guardian.front.shared_feed import Json, Listener, confirmation, frame
from guardian.front.signers import Renamed, about_account
from mandate.errors import MandateError
from mandate.strict_json import load_json

MAX_SUBSCRIPTIONS_PER_SOCKET = 150
MAX_UNREAD_BYTES = 4 * 1024 * 1024
LAST_ANSWERS_SECONDS = 10
_MAX_MESSAGE_BYTES = MAX_REQUEST_BYTES + 1024  # With the envelope of a post.


class _LocalSocket:
    """A client's websocket. Sending never waits for it, and it is cut off if it falls behind."""

    def __init__(self) -> None:
        self.outbox: asyncio.Queue[str] = asyncio.Queue()
        self.dropped, self.closed = asyncio.Event(), asyncio.Event()
        self.poster = Poster(self.send, self.closed)
        self.listeners: dict[Listener, None] = {self: None}  # One more for each signer it follows.
        self._unread_bytes = 0

    def send(self, text: str) -> None:
        if self._unread_bytes > MAX_UNREAD_BYTES:
            self.closed.set()
        elif not self.closed.is_set():
            self._unread_bytes += len(text)
            self.outbox.put_nowait(text)

    def drop(self) -> None:
        self.dropped.set()

    async def close_once_dropped(self) -> None:
        """A feed has ended, but the client must still learn what became of its posts."""
        await self.dropped.wait()
        with suppress(TimeoutError):
            async with asyncio.timeout(LAST_ANSWERS_SECONDS):
                while self.poster.tasks:
                    await self.poster.finish()
                    await self.outbox.join()
        self.closed.set()

    async def write(self, socket: web.WebSocketResponse) -> None:
        with suppress(OSError):
            while True:
                await socket.send_str(text := await self.outbox.get())
                self._unread_bytes -= len(text)
                self.outbox.task_done()
        self.closed.set()


class Websockets:
    def __init__(self, feeds: ClientFeeds, posts: Posts, access: Access) -> None:
        self._feeds, self._posts, self._access = feeds, posts, access
        self._locals: list[_LocalSocket] = []

    async def serve(self, request: web.Request) -> web.StreamResponse:
        socket = web.WebSocketResponse(max_msg_size=_MAX_MESSAGE_BYTES, compress=False)
        if not socket.can_prepare(request):
            return response(refusal(400, "malformed", "this is a websocket"))
        await socket.prepare(request)
        self._locals.append(local := _LocalSocket())
        try:
            async with asyncio.TaskGroup() as tasks:
                work = self._read(socket, local), local.write(socket), local.close_once_dropped()
                running = [tasks.create_task(each) for each in work]
                await local.closed.wait()
                for task in running:
                    task.cancel()
        finally:
            local.closed.set()
            self._locals.remove(local)
            for listener in local.listeners:
                self._feeds.leave_all(listener)
        transport = request.transport
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await socket.close(drain=False)
        if transport:
            transport.abort()  # A plain close would wait for ever to send what is unread.
        await local.poster.finish()
        return socket

    async def close_all(self, _: web.Application) -> None:
        for local in self._locals:
            local.closed.set()

    async def _read(self, socket: web.WebSocketResponse, local: _LocalSocket) -> None:
        with suppress(OSError):
            async for message in socket:
                if message.type is WSMsgType.TEXT:
                    try:
                        self._obey(local, message.data)
                    except MandateError as error:
                        local.send(frame("error", f"{error.code}: {error.message}"))
                await asyncio.sleep(0)  # A burst of messages takes turns with other clients.
                await local.outbox.join()  # A client that asks must read the replies.
        local.closed.set()

    def _obey(self, local: _LocalSocket, text: str) -> None:
        match load_json(text, "the message", _MAX_MESSAGE_BYTES):
            case {"method": "post", **rest}:
                self._posts.take(local.poster, rest.get("id"), rest.get("request"))
            case _ if len(text) > MAX_QUERY_BYTES:
                message = f"only a post may be larger than {MAX_QUERY_BYTES // 1024} KiB"
                raise MandateError("malformed", message)
            case {"method": "ping"}:
                local.send('{"channel":"pong"}')
            case {"method": "subscribe", "subscription": {"type": str()} as subscription}:
                try:
                    self._subscribe(local, dict(subscription))
                except MandateError as error:  # Clients match an error by the JSON in its text.
                    message = f"{error.message}: {msgspec.json.encode(subscription).decode()}"
                    raise MandateError(error.code, message) from None
            case {"method": "unsubscribe", "subscription": {"type": str()} as subscription}:
                self._unsubscribe(local, dict(subscription))
            case {"method": "subscribe" | "unsubscribe"}:
                raise MandateError("malformed", "a subscription is an object with a type")
            case _:
                raise MandateError("malformed", "a method is ping, post, subscribe or unsubscribe")

    def _resolve(self, local: _LocalSocket, asked: Json) -> tuple[Listener, Json]:
        subscription = about_account(self._access, asked)
        is_same = subscription is asked
        return local if is_same else Renamed(local, asked["user"].lower()), subscription

    def _subscribe(self, local: _LocalSocket, asked: Json) -> None:
        if sum(map(self._feeds.count, local.listeners)) >= MAX_SUBSCRIPTIONS_PER_SOCKET:
            message = f"a socket has {MAX_SUBSCRIPTIONS_PER_SOCKET} subscriptions at most"
            raise MandateError("rate-limited", message)
        listener, subscription = self._resolve(local, asked)
        local.listeners[listener] = None
        self._feeds.join(listener, subscription, asked)

    def _unsubscribe(self, local: _LocalSocket, asked: Json) -> None:
        self._feeds.leave(*self._resolve(local, asked))
        local.send(confirmation("unsubscribe", asked))
