"""Signed actions over the feed's open websocket, which spares each an HTTP exchange."""

import asyncio
import itertools
import logging
import re
import time
from typing import Any

import aiohttp
import msgspec

from mandate.errors import printable
from venue.errors import VenueUnreachable
from venue.shapes import Answer

MAX_IN_FLIGHT = 32  # The venue allows an IP address 100.
QUIET_SECONDS = 2  # A socket that has been quiet for longer may have died unnoticed.
log = logging.getLogger(__name__)
_FRAME = b'{"method":"post","id":%d,"request":{"type":"action","payload":%b}}'


class _Response(msgspec.Struct):
    payload: Answer | str  # A string is the status line that HTTP would have failed with.


class _Reply(msgspec.Struct):
    id: int
    response: _Response


_decode_reply = msgspec.json.Decoder(_Reply).decode


class Posts:
    def __init__(self) -> None:
        self._socket: aiohttp.ClientWebSocketResponse[Any] | None = None
        self._waiting: dict[int, asyncio.Future[Answer | str]] = {}
        self._ids = itertools.count(1)
        self._has_failed = False
        self.heard_at = 0.0  # By the wall clock, which goes on while the computer sleeps.

    def is_ready(self) -> bool:
        """Never again after a failure, since HTTP does the same job."""
        if self._socket is None or self._socket.closed or self._has_failed:
            return False
        is_alive = abs(time.time() - self.heard_at) < QUIET_SECONDS
        return is_alive and len(self._waiting) < MAX_IN_FLIGHT

    def connect(self, socket: "aiohttp.ClientWebSocketResponse[Any]") -> None:
        self._socket = socket

    def disconnect(self) -> None:
        self._socket = None
        for number in self._waiting:
            self._finish(number, "the connection broke")

    def take(self, data: msgspec.Raw) -> None:
        reply = _decode_reply(data)
        self._finish(reply.id, reply.response.payload)

    def take_error(self, data: msgspec.Raw) -> None:
        """The venue refuses some posts in a text that gives their id or quotes their frame."""
        text = msgspec.json.decode(data, type=str)
        if named := re.search(r'\bid(?:=|":)([0-9]{1,18})', text):
            self._finish(int(named[1]), text)

    async def send(self, body: bytes) -> Answer:
        """One attempt, with no time limit of its own. Only if `is_ready`."""
        assert self._socket is not None
        number = next(self._ids)
        reply = self._waiting[number] = asyncio.get_running_loop().create_future()
        try:
            await self._socket.send_frame(_FRAME % (number, body), aiohttp.WSMsgType.TEXT)
            result = await reply
        except asyncio.CancelledError:
            self._give_up("no answer in time")
            raise
        except (aiohttp.ClientError, OSError):
            result = "the connection broke"
        finally:
            del self._waiting[number]
        if isinstance(result, Answer):
            return result
        fault = printable(result.partition("{")[0], 120)  # A quoted frame holds a signature.
        self._give_up(fault)
        raise VenueUnreachable(fault, maybe_done=not result.startswith("429 "))

    def _give_up(self, fault: str) -> None:
        if not self._has_failed:
            log.warning("the websocket failed an order (%s); using HTTP from now on", fault)
        self._has_failed = True

    def _finish(self, number: int, result: Answer | str) -> None:
        if (reply := self._waiting.get(number)) and not reply.done():
            reply.set_result(result)
