"""`/ws`: subscriptions to state, which is pushed whole, and to events; and posted actions."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import msgspec
from aiohttp import WSMsgType, web

from venue.practice import account_views as accounts
from venue.practice import book, info
from venue.practice import market_views as markets
from venue.practice.info import Query, Reading
from venue.practice.markets import BY_DEX
from venue.practice.state import Event
from venue.practice.wire import Json, WrongShape, address

PUSH_INTERVAL_S = 1
MAX_MESSAGE_BYTES = 64 * 1024
MAX_UNSENT = 10_000

STATE_FEEDS: dict[str, Callable[[Reading], object]] = {
    "allMids": lambda r: {"mids": markets.mids(r.live, r.dex), **({"dex": r.dex} if r.dex else {})},
    "activeAssetCtx": lambda r: {"coin": r.market.name, "ctx": markets.context(r.live, r.market)},
    "activeAssetData": info.answer,
    "l2Book": info.answer,
    "candle": lambda r: markets.candles(r.live, r.market, r.interval, r.live.now_ms(), 2**63)[-1],
    "clearinghouseState": lambda r: {
        "dex": r.dex,
        "user": r.account.address,
        "clearinghouseState": info.answer(r),
    },
    "allDexsClearinghouseState": lambda r: {
        "user": r.account.address,
        "clearinghouseStates": [
            [dex, accounts.clearinghouse(r.shown, r.account, dex)] for dex in BY_DEX
        ],
    },
    "openOrders": lambda r: {
        "dex": r.dex,
        "user": r.account.address,
        "orders": accounts.open_orders(r.account, r.dex),
    },
}


class Message(msgspec.Struct):
    method: Literal["ping", "subscribe", "unsubscribe", "post"]
    subscription: Json | None = None


class Posted(msgspec.Struct):
    type: Literal["action"]
    payload: msgspec.Raw


class Post(msgspec.Struct):
    id: int
    request: Posted


@dataclass(eq=False)
class Listener:
    request: web.BaseRequest
    transport: asyncio.Transport
    subscriptions: set[Query] = field(default_factory=set)
    unsent: asyncio.Queue[bytes] = field(default_factory=asyncio.Queue)

    def send(self, channel: str, data: object = None) -> None:
        # Skipping messages for a reader that has stalled would hide fills from it.
        if self.unsent.qsize() >= MAX_UNSENT:
            return self.transport.abort()
        message = {"channel": channel} if data is None else {"channel": channel, "data": data}
        return self.unsent.put_nowait(msgspec.json.encode(message))

    async def write_to(self, socket: web.WebSocketResponse) -> None:
        with suppress(ConnectionError):
            while True:
                await socket.send_frame(await self.unsent.get(), WSMsgType.TEXT)


class Feeds:
    def __init__(
        self,
        read: Callable[[Query], Reading],
        act: Callable[[web.BaseRequest, bytes], Awaitable[Json]],
    ) -> None:
        self._read, self._act = read, act
        self._posts: set[asyncio.Task[None]] = set()
        self._listeners: set[Listener] = set()

    async def serve(self, request: web.BaseRequest) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(compress=False, max_msg_size=MAX_MESSAGE_BYTES)
        await socket.prepare(request)
        if request.transport is None:
            return socket
        listener = Listener(request, request.transport)
        self._listeners.add(listener)
        writer = asyncio.create_task(listener.write_to(socket))
        try:
            async for frame in socket:
                if frame.type is WSMsgType.TEXT:
                    self._hear(listener, frame.data)
        finally:
            self._listeners.discard(listener)
            writer.cancel()
        return socket

    def disconnect(self) -> None:
        for listener in self._listeners:
            listener.transport.abort()

    def stop(self) -> None:
        self.disconnect()
        for post in self._posts:
            post.cancel()

    async def keep_pushing(self) -> None:
        while True:
            await asyncio.sleep(PUSH_INTERVAL_S)
            self.push_state()

    def push_state(self) -> None:
        for listener in self._listeners:
            for query in listener.subscriptions:
                if view := STATE_FEEDS.get(query.type):
                    listener.send(query.type, view(self._read(query)))

    def push_events(self, events: list[Event]) -> None:
        batches: dict[Query, list[Json]] = {}
        for event in events if self._listeners else ():
            batches.setdefault(Query(type=event.feed, user=event.user), []).append(event.row)
        for query, rows in batches.items():
            for listener in self._listeners:
                if query in listener.subscriptions:
                    listener.send(query.type, _event_data(query, rows))

    def _hear(self, listener: Listener, text: str) -> None:
        try:
            message = msgspec.json.decode(text, type=Message)
            if message.method == "ping":
                listener.send("pong")
            elif message.method == "post":
                post = msgspec.json.decode(text, type=Post)
                self._posts.add(task := asyncio.create_task(self._answer(listener, post)))
                task.add_done_callback(self._posts.discard)
            else:
                self._change_subscription(listener, message)
        except (msgspec.DecodeError, RecursionError, WrongShape):
            listener.send("error", f"Error parsing JSON into valid websocket request: {text}")

    async def _answer(self, listener: Listener, post: Post) -> None:
        response = await self._act(listener.request, bytes(post.request.payload))
        listener.send("post", {"id": post.id, "response": response})

    def _change_subscription(self, listener: Listener, message: Message) -> None:
        query = _plain(msgspec.convert(message.subscription, Query))
        first = self._first_push(query)
        if (query in listener.subscriptions) == (message.method == "subscribe"):
            named = msgspec.json.encode(message.subscription).decode()
            listener.send("error", f"Already {message.method}d: {named}")
            return
        listener.subscriptions ^= {query}
        listener.send("subscriptionResponse", message)
        if first is not None and message.method == "subscribe":
            listener.send(query.type, first)

    def _first_push(self, query: Query) -> object:
        reading = self._read(query)
        if query.type not in ("orderUpdates", "userFills"):
            return info.need(STATE_FEEDS.get(query.type))(reading)
        fills = list(reading.account.fills)[-info.MAX_FILLS :]
        snapshot = {"isSnapshot": True, "user": query.user, "fills": fills}
        return snapshot if query.type == "userFills" else None


def _plain(query: Query) -> Query:
    """One spelling of a subscription, so that it can be found again."""
    user = query.user and address(query.user)
    if query.type in STATE_FEEDS:
        return msgspec.structs.replace(query, user=user, dex=query.dex or None)
    return Query(type=query.type, user=user)


def _event_data(query: Query, rows: list[Json]) -> object:
    if query.type == "userFills":
        return {"user": query.user, "fills": rows}
    return [{**row, "order": book.brief(row["order"])} for row in rows]
