"""`/ws`: subscriptions to state, which is pushed whole, and to events; and posts."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count
from typing import Literal

import msgspec
from aiohttp import WSMsgType, web

from venue.practice import account_views as accounts
from venue.practice import book, info
from venue.practice import market_views as markets
from venue.practice.info import Query, Reading
from venue.practice.rows import Rows
from venue.practice.sockets import DelayQueue, FeedFault, Listener, Network
from venue.practice.state import Account, Event
from venue.practice.wire import Json, WrongShape, address

PUSH_INTERVAL_S = 1
REAL_INTERVALS_PER_ACCOUNT_PUSH = 5
MAX_MESSAGE_BYTES = 64 * 1024

STATE_FEEDS: dict[str, Callable[[Reading], object]] = {
    "allMids": lambda r: {"mids": markets.mids(r.live, r.dex), **({"dex": r.dex} if r.dex else {})},
    "activeAssetCtx": lambda r: {"coin": r.market.name, "ctx": markets.context(r.live, r.market)},
    "activeAssetData": info.answer,
    "l2Book": info.answer,
    "bbo": lambda r: markets.best_prices(r.live, r.market),
    "candle": lambda r: markets.candles(r.live, r.market, r.interval, r.live.now_ms(), 2**63)[-1],
    "clearinghouseState": lambda r: {
        "dex": r.dex,
        "user": r.account.address,
        "clearinghouseState": info.answer(r),
    },
    "allDexsClearinghouseState": lambda r: {
        "user": r.account.address,
        "clearinghouseStates": accounts.all_clearinghouses(r.shown, r.account),
    },
    "openOrders": lambda r: {
        "dex": r.dex,
        "user": r.account.address,
        "orders": accounts.open_orders(r.shown, r.account, r.dex),
    },
}
# The feeds of an account's events that begin with a snapshot: the key of the rows, and the rows.
HISTORY_FEEDS: dict[str, tuple[str, Callable[[Account], Rows]]] = {
    "userFills": ("fills", lambda account: account.fills),
    "userTwapSliceFills": ("twapSliceFills", lambda account: account.twap_fills),
    "userHistoricalOrders": ("orderHistory", lambda account: account.history),
    "userFundings": ("fundings", lambda account: account.fundings),
    "userNonFundingLedgerUpdates": ("nonFundingLedgerUpdates", lambda account: account.transfers),
}
# The venue sends `userEvents` on the channel `user`, and Hummingbot subscribes by that name.
USER_EVENTS, USER_CHANNEL = "userEvents", "user"


class Message(msgspec.Struct):
    method: Literal["ping", "subscribe", "unsubscribe", "post"]
    subscription: Json | None = None


class Posted(msgspec.Struct):
    type: Literal["action", "info"]
    payload: msgspec.Raw


class Post(msgspec.Struct):
    id: int
    request: Posted


class Feeds:
    def __init__(
        self,
        network: Network,
        read: Callable[[Query], Reading],
        act: Callable[[web.BaseRequest, str, bytes], Awaitable[Json]],
    ) -> None:
        self.has_real_pace = False
        self._network, self._read, self._act = network, read, act
        self._posts: list[asyncio.Task[None]] = []
        self._listeners: list[Listener] = []
        self._arriving = DelayQueue()

    async def serve(self, request: web.BaseRequest, now_ms: int) -> web.StreamResponse:
        if not self._network.admit_socket(len(self._listeners), now_ms):
            return web.Response(status=429, text="Too many websocket connections")
        self._listeners.append(listener := Listener(request, self._network))
        try:
            return await self._converse(listener)
        finally:
            self._listeners.remove(listener)

    async def _converse(self, listener: Listener) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(compress=False, max_msg_size=MAX_MESSAGE_BYTES)
        await socket.prepare(listener.request)
        writer = asyncio.create_task(listener.write_to(socket))
        pusher = asyncio.create_task(self._keep_pushing(listener))
        try:
            async for frame in socket:
                if frame.type is WSMsgType.TEXT:
                    hear = partial(self._hear, listener, frame.data)
                    self._arriving.add(self._network.latency_ms / 2, hear)
        finally:
            writer.cancel()
            pusher.cancel()
        return socket

    def set_faults(self, faults: list[FeedFault]) -> None:
        self._network.faults = faults
        for listener in self._listeners:
            listener.retry_stalled()

    def disconnect(self) -> None:
        for listener in self._listeners:
            listener.disconnect()

    def stop(self) -> None:
        self.disconnect()
        self._arriving.clear()
        for post in self._posts:
            post.cancel()

    def push_changed_state(self) -> None:
        """The real venue keeps to its pace, whatever has changed."""
        for listener in () if self.has_real_pace else self._listeners:
            self._push_state(listener, with_accounts=True)

    async def _keep_pushing(self, listener: Listener) -> None:
        for intervals in count(1):
            await asyncio.sleep(PUSH_INTERVAL_S)
            is_due = not self.has_real_pace or intervals % REAL_INTERVALS_PER_ACCOUNT_PUSH == 0
            self._push_state(listener, with_accounts=is_due)

    def _push_state(self, listener: Listener, *, with_accounts: bool) -> None:
        for query in listener.subscriptions:
            if (with_accounts or not query.user) and (view := STATE_FEEDS.get(query.type)):
                listener.send(query.type, view(self._read(query)))

    def push_events(self, events: list[Event]) -> None:
        batches: dict[Query, list[Json]] = {}
        for event in events if self._listeners else ():
            query = Query(type=event.feed, user=event.user, coin=event.coin)
            batches.setdefault(query, []).append(event.row)
        for query, rows in batches.items():
            all_events = Query(type=USER_EVENTS, user=query.user)
            for listener in self._listeners:
                if query in listener.subscriptions:
                    listener.send(query.type, _event_data(query, rows))
                if all_events in listener.subscriptions:
                    for data in _user_events(query, rows):
                        listener.send(USER_CHANNEL, data)

    def _hear(self, listener: Listener, text: str) -> None:
        try:
            message = msgspec.json.decode(text, type=Message)
            if message.method == "ping":
                listener.send("pong")
            elif message.method == "post":
                post = msgspec.json.decode(text, type=Post)
                self._posts.append(task := asyncio.create_task(self._answer(listener, post)))
                task.add_done_callback(self._posts.remove)
            else:
                self._change_subscription(listener, message)
        except (msgspec.DecodeError, RecursionError, WrongShape):
            listener.send("error", f"Error parsing JSON into valid websocket request: {text}")

    async def _answer(self, listener: Listener, post: Post) -> None:
        response = await self._act(listener.request, post.request.type, bytes(post.request.payload))
        listener.send("post", {"id": post.id, "response": response})

    def _change_subscription(self, listener: Listener, message: Message) -> None:
        query = _plain(msgspec.convert(message.subscription, Query))
        first = self._first_push(query)
        if (query in listener.subscriptions) == (message.method == "subscribe"):
            named = msgspec.json.encode(message.subscription).decode()
            listener.send("error", f"Already {message.method}d: {named}")
            return
        if message.method == "unsubscribe":
            del listener.subscriptions[query]
        elif refusal := self._network.subscription_refusal(query, self._listeners):
            listener.send("error", refusal)
            return
        else:
            listener.subscriptions[query] = None
        listener.send("subscriptionResponse", message)
        if first is not None and message.method == "subscribe":
            listener.send(query.type, first)

    def _first_push(self, query: Query) -> object:
        reading = self._read(query)
        if query.type in ("orderUpdates", USER_EVENTS, "trades"):
            info.need(reading.market if query.type == "trades" else reading.account)
            return None
        if query.type in HISTORY_FEEDS:
            rows = HISTORY_FEEDS[query.type][1](reading.account).newest(info.MAX_FILLS)
            return {"isSnapshot": True, **_history_data(query, rows)}
        return info.need(STATE_FEEDS.get(query.type))(reading)


def _plain(query: Query) -> Query:
    """One spelling of a subscription, so that it can be found again."""
    user = query.user and address(query.user)
    if query.type in STATE_FEEDS:
        return msgspec.structs.replace(query, user=user, dex=query.dex or None)
    if query.type == "trades":
        return Query(type=query.type, coin=query.coin)
    return Query(type=USER_EVENTS if query.type == USER_CHANNEL else query.type, user=user)


def _history_data(query: Query, rows: list[Json]) -> Json:
    if query.type == "userFundings":  # The feed gives flat rows, unlike the query.
        rows = [{"time": row["time"], **row["delta"]} for row in rows]
        for row in rows:
            del row["type"]
    return {"user": query.user, HISTORY_FEEDS[query.type][0]: rows}


def _event_data(query: Query, rows: list[Json]) -> object:
    if query.type in HISTORY_FEEDS:
        return _history_data(query, rows)
    if query.type == "orderUpdates":
        return [{**row, "order": book.brief(row["order"])} for row in rows]
    return rows


def _user_events(query: Query, rows: list[Json]) -> list[Json]:
    """The messages in which `userEvents` repeats these rows of another feed."""
    if query.type in ("userFills", "userTwapSliceFills"):
        return [{HISTORY_FEEDS[query.type][0]: rows}]
    if query.type == "userFundings":
        return [{"funding": row} for row in _history_data(query, rows)["fundings"]]
    return []
