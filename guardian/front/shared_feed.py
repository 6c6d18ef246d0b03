"""One websocket to the venue, whose subscriptions any number of local sockets share."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

import aiohttp
import msgspec

from guardian.front.backstops import LISTING
from guardian.shares import Pace, middle
from venue.client import Venue
from venue.feed import PING_SECONDS, open_socket

SNAPSHOT_ROWS = 2000
RETRY_SECONDS = 10
# These are events, so an old message must not be replayed to a new listener.
_EVENTS = ("orderUpdates", "userEvents", "notification")
_TYPE_OF_CHANNEL = {"user": "userEvents", "activeSpotAssetCtx": "activeAssetCtx"}
Json = dict[str, Any]
_Socket = aiohttp.ClientWebSocketResponse[Any]
Key = tuple[str, ...]  # The type, coin, interval and dex: all that a message tells of its source.


class Listener(Protocol):
    def send(self, text: str) -> None: ...
    def drop(self) -> None: ...


def key_of(subscription: Json) -> Key:
    kind, *rest = (str(subscription.get(n) or "") for n in ("type", "coin", "interval", "dex"))
    return (_TYPE_OF_CHANNEL.get(kind, kind), *rest)  # Hummingbot subscribes to "user".


def frame(channel: str, data: object) -> str:
    return msgspec.json.encode({"channel": channel, "data": data}).decode()


def confirmation(method: str, subscription: Json) -> str:
    return frame("subscriptionResponse", {"method": method, "subscription": subscription})


@dataclass(slots=True)
class _Topic:
    subscription: Json
    listeners: dict[Listener, Json] = field(default_factory=dict)  # Each with its own spelling.
    is_sent: bool = False
    is_confirmed: bool = False
    state: str | None = None  # The newest message, for a late joiner.
    snapshot: Json | None = None  # Or else the venue's snapshot, with the rows that came since.


class SharedFeed:
    def __init__(
        self,
        venue: Venue,
        pace: Pace,
        size: int,
        shown: Callable[[Any], Any],
        *,
        ends_when_idle: bool,
    ) -> None:
        """`shown` gives what listeners may see of a message that lists orders."""
        self._venue, self._pace, self._size, self._shown = venue, pace, size, shown
        self._ends_when_idle = ends_when_idle
        self._topics: dict[Key, _Topic] = {}
        self._unanswered: list[Key] = []  # In the order sent, which is the order of the answers.
        self._changed = asyncio.Event()

    def keys_of(self, listener: Listener) -> list[Key]:
        return [key for key, topic in self._topics.items() if listener in topic.listeners]

    def join(self, listener: Listener, subscription: Json, spelling: Json) -> None:
        """The venue gets `subscription`, and the listener's confirmation repeats `spelling`."""
        key = key_of(subscription)
        topic = self._topics.setdefault(key, _Topic({**subscription, "type": key[0]}))
        topic.listeners[listener] = spelling
        if topic.is_confirmed:
            listener.send(confirmation("subscribe", spelling))
            if topic.snapshot:
                listener.send(frame(subscription["type"], topic.snapshot))
            elif topic.state:
                listener.send(topic.state)
        while len(wanted := [t for t in self._topics.values() if t.listeners]) > self._size:
            crowding = next(iter(middle(wanted).listeners))
            self.leave(crowding, *self.keys_of(crowding))
            crowding.drop()
        self._changed.set()

    def leave(self, listener: Listener, *keys: Key) -> None:
        for key in keys:
            topic = self._topics[key]
            del topic.listeners[listener]
            if not topic.listeners and not topic.is_sent:
                del self._topics[key]
            self._changed.set()

    async def run(self, may_retry: Callable[[], bool]) -> None:
        """Closes its listeners when it ends, so that their clients know of the gap.

        While the venue takes no socket they wait instead, since their sockets also carry exits.
        """
        try:
            if socket := await self._open(may_retry):
                await self._listen(socket)
        except* (aiohttp.ClientError, OSError):
            pass
        finally:
            for topic in self._topics.values():
                for listener in topic.listeners:
                    listener.drop()

    async def _open(self, may_retry: Callable[[], bool]) -> _Socket | None:
        """None if every listener has left before the venue took a socket."""
        may_try = True
        while self._topics:
            if may_try:
                with suppress(aiohttp.ClientError, OSError):
                    return await open_socket(self._venue)
            await asyncio.sleep(RETRY_SECONDS)
            may_try = bool(self._topics) and may_retry()
        return None

    async def _listen(self, socket: _Socket) -> None:
        async with socket, asyncio.TaskGroup() as tasks:
            hearing = tasks.create_task(self._hear(socket))
            talking = tasks.create_task(self._talk(socket))
            await asyncio.wait([hearing, talking], return_when=asyncio.FIRST_COMPLETED)
            hearing.cancel()
            talking.cancel()

    async def _talk(self, socket: _Socket) -> None:
        while True:
            await self._pace.wait()
            while not (message := self._next_change()):
                self._changed.clear()
                try:
                    async with asyncio.timeout(PING_SECONDS):
                        await self._changed.wait()
                except TimeoutError:
                    if self._ends_when_idle and not self._topics:
                        return
                    await socket.send_json({"method": "ping"})
            await socket.send_str(msgspec.json.encode(message).decode())

    def _next_change(self) -> Json | None:
        """Unsubscribes first, so the venue never holds more than this feed's size."""
        for key, topic in self._topics.items():
            if not topic.listeners:
                del self._topics[key]
                return {"method": "unsubscribe", "subscription": topic.subscription}
        for key, topic in self._topics.items():
            if not topic.is_sent:
                topic.is_sent = True
                self._unanswered.append(key)
                return {"method": "subscribe", "subscription": topic.subscription}
        return None

    async def _hear(self, socket: _Socket) -> None:
        async for message in socket:
            # A greeting, or a message that names no subscription, is not forwarded.
            with suppress(msgspec.DecodeError, RecursionError, LookupError, TypeError):
                if message.type is aiohttp.WSMsgType.TEXT:
                    self._take(message.data)

    def _take(self, text: str) -> None:
        message = msgspec.json.decode(text)
        channel, data = message["channel"], message["data"]
        if channel == "subscriptionResponse":
            if data["method"] == "subscribe":
                self._confirm(key_of({**data["subscription"]}))
        elif channel == "error":
            if not str(data).startswith("Already"):  # An error does not say what it answers.
                for listener in self._topics.pop(self._unanswered.pop(0)).listeners:
                    listener.send(text)
        else:
            key = _source(channel, data)
            topic = self._confirm(key)
            if channel in LISTING and (shown := self._shown(data)) is not data:
                if shown in ([], {"nonUserCancel": []}):
                    return
                text, data = frame(channel, shown), shown
            for listener in topic.listeners:
                listener.send(text)
            if key[0] not in _EVENTS:
                _remember(topic, text, data)

    def _confirm(self, key: Key) -> _Topic:
        if key in self._unanswered:
            self._unanswered.remove(key)
        topic = self._topics[key]
        if not topic.is_confirmed:
            topic.is_confirmed = True
            for listener, subscription in topic.listeners.items():
                listener.send(confirmation("subscribe", subscription))
        return topic


def _source(channel: str, data: Any) -> Key:
    named = data[0] if channel == "trades" else data
    named = named if isinstance(named, dict) else {}
    if channel == "candle":
        named = {"coin": named["s"], "interval": named["i"]}
    return key_of({**named, "type": channel})


def _remember(topic: _Topic, text: str, data: Any) -> None:
    if isinstance(data, dict) and data.get("isSnapshot"):
        topic.snapshot = data
    elif topic.snapshot:
        for name, rows in topic.snapshot.items():
            if isinstance(rows, list):
                rows += data[name]
                del rows[:-SNAPSHOT_ROWS]
    else:
        topic.state = text
