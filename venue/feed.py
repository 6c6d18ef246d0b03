"""The venue's websocket feeds, kept connected."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Any

import aiohttp
import msgspec

from venue.client import MAX_ANSWER_BYTES, Venue
from venue.posts import Posts

PING_SECONDS = 10  # The venue closes a connection that is silent for a minute.
MAX_RECONNECT_SECONDS = 10
log = logging.getLogger(__name__)
Subscription = tuple[tuple[str, str], ...]


class _Message(msgspec.Struct):
    channel: str
    data: msgspec.Raw = msgspec.Raw(b"null")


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
        self.connected = False
        self.posts = Posts()

    def subscribe(self, kind: str, **arguments: str) -> None:
        if (subscription := (("type", kind), *arguments.items())) not in self._wanted:
            self._wanted.append(subscription)
            self._more_wanted.set()

    async def run(self) -> None:
        pause = 0.25
        while True:
            try:
                await self._listen()
            except* (aiohttp.ClientError, OSError):
                pass
            self.posts.disconnect()
            if self.connected:
                log.warning("the venue's feed dropped; asking over HTTP until it is back")
                self.connected, pause = False, 0.25
            await asyncio.sleep(pause)
            pause = min(pause * 2, MAX_RECONNECT_SECONDS)

    async def _listen(self) -> None:
        patience = aiohttp.ClientWSTimeout(ws_close=1)
        async with asyncio.timeout(self._venue.timeout_seconds):
            socket = await self._venue.session.ws_connect(
                self._venue.url + "/ws", timeout=patience, max_msg_size=MAX_ANSWER_BYTES
            )
        async with socket, asyncio.TaskGroup() as tasks:
            self.posts.connect(socket)
            talking = tasks.create_task(self._talk(socket))
            watching = tasks.create_task(self._fail_on_silence())
            async for frame in socket:
                if frame.type is aiohttp.WSMsgType.TEXT:
                    self._take(frame.data)
            talking.cancel()
            watching.cancel()

    async def _fail_on_silence(self) -> None:
        """aiohttp's own timeout would set a timer for every message."""
        while True:
            heard_at = self.posts.heard_at
            await asyncio.sleep(2 * PING_SECONDS)
            if self.posts.heard_at == heard_at:
                raise TimeoutError

    async def _talk(self, socket: "aiohttp.ClientWebSocketResponse[Any]") -> None:
        sent = 0
        while True:
            self._more_wanted.clear()
            for subscription in self._wanted[sent:]:
                await socket.send_json({"method": "subscribe", "subscription": dict(subscription)})
                sent += 1
            try:
                await asyncio.wait_for(self._more_wanted.wait(), PING_SECONDS)
            except TimeoutError:
                await socket.send_json({"method": "ping"})

    def _take(self, text: str) -> None:
        self.posts.heard_at = time.time()
        try:
            message = msgspec.json.decode(text, type=_Message)
            if not self.connected:
                self.connected = True
                self._on_connect()
            if message.channel == "post":
                self.posts.take(message.data)
            elif message.channel == "error":
                self.posts.take_error(message.data)
            else:
                self._on_message(message.channel, message.data)
        except (msgspec.DecodeError, RecursionError):
            pass  # A greeting, or a shape we do not know. What it should have refreshed goes stale.
