"""`/ws`: any number of local sockets, served from a few shared ones to the venue."""

import asyncio
from contextlib import suppress
from functools import partial
from itertools import product

import msgspec
from aiohttp import WSMsgType, web

from guardian.account.state import Account
from guardian.http.hyperliquid import MAX_REQUEST_BYTES
from guardian.http.posts import Poster, Posts
from guardian.http.proxy import MAX_QUERY_BYTES, refusal, response
from guardian.http.shared_feed import Json, Listener, SharedFeed, confirmation, frame, key_of
from guardian.http.signers import Renamed, Signers
from guardian.shares import Pace, Window
from guardian.supervisor import Supervisor
from mandate.errors import MandateError
from mandate.markets import dex_of
from mandate.strict_json import load_json
from venue.client import Venue

# The venue allows an IP address 10 sockets, 30 new ones a minute, 1,000 subscriptions, 10 users
# and 2,000 messages a minute. These leave the guardian's own feed its 450 subscriptions.
MAIN_FEED_SUBSCRIPTIONS = 350
OTHER_FEEDS, OTHER_FEED_SUBSCRIPTIONS = 5, 40
NEW_FEEDS_PER_MINUTE = 8  # For the main feed, and as many for all the others.
MESSAGES_PER_SECOND, MESSAGE_BURST = 12, 200
MAX_SUBSCRIPTIONS_PER_SOCKET = 150
MAX_UNREAD_BYTES = 4 * 1024 * 1024
_MAX_MESSAGE_BYTES = MAX_REQUEST_BYTES + 1024  # With the envelope of a post.
_MAIN = ""
_NAMING = ("coin", "interval", "dex", "user")
# Which of those a subscription has. Any other type names only a user.
_SHAPES: dict[str, list[set[str]]] = {
    "allMids": [set(), {"dex"}],
    "activeAssetData": [{"coin", "user"}],
    "candle": [{"coin", "interval"}],
    **{kind: [{"coin"}] for kind in ("activeAssetCtx", "bbo", "l2Book", "trades")},
    **{kind: [{"user"}, {"user", "dex"}] for kind in ("clearinghouseState", "openOrders")},
}


class _LocalSocket:
    """A client's websocket. Sending never waits for it, and it is dropped if it falls behind."""

    def __init__(self) -> None:
        self.outbox: asyncio.Queue[str] = asyncio.Queue()
        self.dropped = asyncio.Event()
        self.listeners: dict[Listener, None] = {self: None}  # One more for each signer it follows.
        self._unread_bytes = 0

    def send(self, text: str) -> None:
        if self._unread_bytes > MAX_UNREAD_BYTES:
            self.drop()
        elif not self.dropped.is_set():
            self._unread_bytes += len(text)
            self.outbox.put_nowait(text)

    def drop(self) -> None:
        self.dropped.set()

    async def write(self, socket: web.WebSocketResponse) -> None:
        with suppress(OSError):
            while True:
                await socket.send_str(text := await self.outbox.get())
                self._unread_bytes -= len(text)
                self.outbox.task_done()
        self.drop()


class Websockets:
    def __init__(
        self, venue: Venue, account: Account, supervisor: Supervisor, posts: Posts, signers: Signers
    ) -> None:
        self._posts, self._signers = posts, signers
        self._venue, self._account, self._supervisor = venue, account, supervisor
        elapsed = account.clock.elapsed
        self._pace = Pace(elapsed, 1 / MESSAGES_PER_SECOND, MESSAGE_BURST)
        self._opened = {is_main: Window(elapsed) for is_main in (True, False)}
        self._feeds: dict[str, SharedFeed] = {}
        self._locals: list[_LocalSocket] = []

    async def serve(self, request: web.Request) -> web.StreamResponse:
        socket = web.WebSocketResponse(max_msg_size=_MAX_MESSAGE_BYTES, compress=False)
        if not socket.can_prepare(request):
            return response(refusal(400, "malformed", "this is a websocket"))
        await socket.prepare(request)
        self._locals.append(local := _LocalSocket())
        poster = Poster(local.send, local.dropped)
        try:
            async with asyncio.TaskGroup() as tasks:
                reading = tasks.create_task(self._read(socket, local, poster))
                writing = tasks.create_task(local.write(socket))
                await local.dropped.wait()
                reading.cancel()
                writing.cancel()
        finally:
            local.drop()
            self._locals.remove(local)
            for feed, listener in product(self._feeds.values(), local.listeners):
                feed.leave(listener, *feed.keys_of(listener))
        transport = request.transport
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await socket.close(drain=False)
        if transport:
            transport.abort()  # A plain close would wait for ever to send what is unread.
        await poster.finish()
        return socket

    async def close_all(self, _: web.Application) -> None:
        for local in self._locals:
            local.drop()

    async def _read(
        self, socket: web.WebSocketResponse, local: _LocalSocket, poster: Poster
    ) -> None:
        with suppress(OSError):
            async for message in socket:
                if message.type is WSMsgType.TEXT:
                    try:
                        self._obey(local, poster, message.data)
                    except MandateError as error:
                        local.send(frame("error", f"{error.code}: {error.message}"))
                await asyncio.sleep(0)  # A burst of messages takes turns with other clients.
                await local.outbox.join()  # A client that asks must read the replies.
        local.drop()

    def _obey(self, local: _LocalSocket, poster: Poster, text: str) -> None:
        match load_json(text, "the message", _MAX_MESSAGE_BYTES):
            case {"method": "post", **rest}:
                self._posts.take(poster, rest.get("id"), rest.get("request"))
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
        subscription = self._signers.about_account(asked)
        is_same = subscription is asked
        return local if is_same else Renamed(local, asked["user"].lower()), subscription

    def _subscribe(self, local: _LocalSocket, asked: Json) -> None:
        pairs = product(self._feeds.values(), local.listeners)
        if sum(len(feed.keys_of(each)) for feed, each in pairs) >= MAX_SUBSCRIPTIONS_PER_SOCKET:
            message = f"a socket has {MAX_SUBSCRIPTIONS_PER_SOCKET} subscriptions at most"
            raise MandateError("rate-limited", message)
        listener, subscription = self._resolve(local, asked)
        name = self._feed_name(subscription, is_familiar=self._is_familiar(subscription))
        if name not in self._feeds:
            self._open_feed(name)
        local.listeners[listener] = None
        self._feeds[name].join(listener, subscription, asked)

    def _unsubscribe(self, local: _LocalSocket, asked: Json) -> None:
        listener, subscription = self._resolve(local, asked)
        for is_familiar in (True, False):  # Its market may have become known since.
            feed = self._feeds.get(self._feed_name(subscription, is_familiar=is_familiar))
            if feed and key_of(subscription) in feed.keys_of(listener):
                feed.leave(listener, key_of(subscription))
        local.send(confirmation("unsubscribe", asked))

    def _is_familiar(self, subscription: Json) -> bool:
        """Anything else is kept off the main feed, where it could harm other clients.

        The venue may hang up on a wrong name. It may also take an odd spelling for another
        client's subscription, which unsubscribing would then end.
        """
        kind, coin, _, dex = key_of(subscription)
        known = self._account.catalog.by_name if self._account.catalog else {}
        shape = {name for name in _NAMING if subscription.get(name)}
        is_known = (not coin or coin in known) and (not dex or dex in map(dex_of, known))
        return is_known and shape in _SHAPES.get(kind, [{"user"}])

    def _feed_name(self, subscription: Json, *, is_familiar: bool) -> str:
        """A message may not name its user or its options, so each set of them has its own feed."""
        options = {
            key: value for key, value in subscription.items() if value and key not in _NAMING
        }
        options.pop("type", None)
        user = str(subscription.get("user") or self._account.address).lower()
        is_main = is_familiar and user == self._account.address and not options
        return _MAIN if is_main else repr((is_familiar, user, sorted(options.items())))

    def _open_feed(self, name: str) -> None:
        is_main = name == _MAIN
        if not is_main and len(self._feeds.keys() - {_MAIN}) >= OTHER_FEEDS:
            message = f"clients follow {OTHER_FEEDS} other users or sets of options at most"
            raise MandateError("rate-limited", message)
        if self._opened[is_main].total() >= NEW_FEEDS_PER_MINUTE:
            raise MandateError("rate-limited", "too many new sockets to the venue; wait a minute")
        self._opened[is_main].add(1)
        size = MAIN_FEED_SUBSCRIPTIONS if is_main else OTHER_FEED_SUBSCRIPTIONS
        feed = SharedFeed(self._venue, self._pace, size, ends_when_idle=not is_main)
        self._feeds[name] = feed
        self._supervisor.start("relaying a feed to clients", partial(self._relay, name, feed))

    async def _relay(self, name: str, feed: SharedFeed) -> None:
        if self._feeds.get(name) is feed:  # After a failure its listeners are gone.
            try:
                await feed.run()
            finally:
                del self._feeds[name]
