"""The venue's websocket feeds, kept connected."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from typing import Any

import aiohttp
import msgspec

from venue.client import MAX_ANSWER_BYTES, Venue, why_not_connected
from venue.pauses import pauses
from venue.weights import VENUE_MINUTE_SECONDS

PING_SECONDS = 10  # The venue closes a connection that is silent for a minute.
MAX_RECONNECT_SECONDS = 10
# The venue allows an IP address 30 new sockets a minute. The guardian has two such feeds, and
# the clients' feeds may open 16.
NEW_SOCKETS_PER_MINUTE = 6
log = logging.getLogger(__name__)
Subscription = tuple[tuple[str, str], ...]


class _Message(msgspec.Struct):
    channel: str
    data: msgspec.Raw = msgspec.Raw(b"null")


async def open_socket(venue: Venue) -> "aiohttp.ClientWebSocketResponse[Any]":
    patience = aiohttp.ClientWSTimeout(ws_receive=2 * PING_SECONDS, ws_close=1)
    async with asyncio.timeout(venue.timeout_seconds):
        return await venue.session.ws_connect(
            venue.url + "/ws", timeout=patience, max_msg_size=MAX_ANSWER_BYTES
        )


class Feed:
    def __init__(
        self,
        venue: Venue,
        on_message: Callable[[str, msgspec.Raw], None],
        on_connect: Callable[[], None],
    ) -> None:
        self._venue, self._on_message, self._on_connect = venue, on_message, on_connect
        self._wanted: list[Subscription] = []
        self._more_wanted = asyncio.Event()
        self._opened_at: deque[float] = deque(maxlen=NEW_SOCKETS_PER_MINUTE)
        self.connected = False

    def subscribe(self, kind: str, **arguments: str) -> None:
        if (subscription := (("type", kind), *arguments.items())) not in self._wanted:
            self._wanted.append(subscription)
            self._more_wanted.set()

    async def run(self) -> None:
        waits, logged = pauses(0.25, MAX_RECONNECT_SECONDS), ""
        while True:
            try:
                await self._listen()
            except* (aiohttp.ClientConnectorError, aiohttp.ClientHttpProxyError) as errors:
                if (why := why_not_connected(errors.exceptions[0])) != logged:
                    log.warning("cannot open the venue's feed: %s", logged := why)
            except* (aiohttp.ClientError, OSError):
                pass
            if self.connected:
                log.warning("the venue's feed dropped; asking over HTTP until it is back")
                self.connected, waits, logged = False, pauses(0.25, MAX_RECONNECT_SECONDS), ""
            await asyncio.sleep(next(waits))

    async def _listen(self) -> None:
        now = asyncio.get_running_loop().time
        if len(self._opened_at) == NEW_SOCKETS_PER_MINUTE:
            await asyncio.sleep(self._opened_at[0] + VENUE_MINUTE_SECONDS - now())
        socket = await open_socket(self._venue)
        self._opened_at.append(now())
        async with socket, asyncio.TaskGroup() as tasks:
            talking = tasks.create_task(self._talk(socket))
            async for frame in socket:
                if frame.type is aiohttp.WSMsgType.TEXT:
                    self._take(frame.data)
            talking.cancel()

    async def _talk(self, socket: "aiohttp.ClientWebSocketResponse[Any]") -> None:
        sent = 0
        while True:
            self._more_wanted.clear()
            for subscription in self._wanted[sent:]:
                await socket.send_json({"method": "subscribe", "subscription": dict(subscription)})
                sent += 1
            try:
                async with asyncio.timeout(PING_SECONDS):
                    await self._more_wanted.wait()
            except TimeoutError:
                await socket.send_json({"method": "ping"})

    def _take(self, text: str) -> None:
        try:
            message = msgspec.json.decode(text, type=_Message)
            if not self.connected:
                self.connected = True
                self._on_connect()
            self._on_message(message.channel, message.data)
        except (msgspec.DecodeError, RecursionError):
            pass  # A greeting, or a shape we do not know. What it should have refreshed goes stale.
