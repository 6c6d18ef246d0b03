"""A client's websocket to the guardian, over which it posts actions and queries."""

import asyncio
from contextlib import suppress
from itertools import count

import aiohttp
import msgspec

from tests.simulation.machine.computer import GUARDIAN_URL


class Socket:
    """Connects when it is needed, and again after the guardian has closed it."""

    def __init__(self, world, session):
        self._world, self._session = world, session
        self._numbers, self._waiting = count(1), {}
        self._socket, self._connecting = None, asyncio.Lock()

    async def post(self, kind, payload, patience):
        """What HTTP would have answered with status 200, or None."""
        number, request = next(self._numbers), {"type": kind, "payload": payload}
        with suppress(aiohttp.ClientError, OSError):
            async with asyncio.timeout(patience):
                socket = await self._connected()
                self._waiting[number] = answer = asyncio.Future()
                message = {"method": "post", "id": number, "request": request}
                await socket.send_str(msgspec.json.encode(message, order="sorted").decode())
                match await answer:
                    case {"type": "action", "payload": found}:
                        return found
                    case {"type": "info", "payload": {"data": found}}:
                        return found
        return None

    async def _connected(self):
        async with self._connecting:
            if self._socket is None:
                self._socket = await self._session.ws_connect(GUARDIAN_URL + "/ws")
                self._world.spawn(self._listen())
                # As real bots do, so that this socket depends on one to the venue.
                updates = {"type": "orderUpdates", "user": self._world.record.account.address}
                await self._socket.send_json({"method": "subscribe", "subscription": updates})
            return self._socket

    async def _listen(self):
        async for frame in self._socket:
            if frame.type is aiohttp.WSMsgType.TEXT:
                match msgspec.json.decode(frame.data):
                    case {"channel": "post", "data": {"id": number, "response": response}}:
                        self._settle(number, response)
        self._socket = None
        for number in list(self._waiting):
            self._settle(number, None)

    def _settle(self, number, response):
        if not (answer := self._waiting.pop(number)).done():
            answer.set_result(response)
