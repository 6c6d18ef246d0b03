"""Signed actions over the feed's open websocket, which spares each an HTTP exchange."""

import asyncio
import itertools
import logging
from typing import Any

import aiohttp
import msgspec

from mandate.errors import printable
from venue.errors import VenueUnreachable
from venue.shapes import Answer

MAX_IN_FLIGHT = 32  # The venue allows an IP address 100.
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

    def is_ready(self) -> bool:
        """Never again after a failure, since HTTP does the same job."""
        is_open = self._socket is not None and not self._socket.closed
        return is_open and not self._has_failed and len(self._waiting) < MAX_IN_FLIGHT

    def connect(self, socket: "aiohttp.ClientWebSocketResponse[Any]") -> None:
        self._socket = socket

    def disconnect(self) -> None:
        self._socket = None
        for number in self._waiting:
            self._finish(number, "the connection broke")

    def take(self, data: msgspec.Raw) -> None:
        reply = _decode_reply(data)
        self._finish(reply.id, reply.response.payload)

    async def send(self, body: bytes, timeout_seconds: float) -> Answer:
        """One attempt, made only if `is_ready`."""
        assert self._socket is not None
        number = next(self._ids)
        reply = self._waiting[number] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(timeout_seconds):
                await self._socket.send_frame(_FRAME % (number, body), aiohttp.WSMsgType.TEXT)
                result = await reply
        except TimeoutError:
            result = f"no answer in {timeout_seconds:g} s"
        except (aiohttp.ClientError, OSError):
            result = "the connection broke"
        finally:
            del self._waiting[number]
        if isinstance(result, Answer):
            return result
        fault = printable(result, 120)
        if not self._has_failed:
            log.warning("the websocket failed an action (%s); using HTTP from now on", fault)
        self._has_failed = True
        raise VenueUnreachable(fault, maybe_done=not result.startswith("429 "))

    def _finish(self, number: int, result: Answer | str) -> None:
        if (reply := self._waiting.get(number)) and not reply.done():
            reply.set_result(result)
