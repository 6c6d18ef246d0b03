"""Shares out the connections that carry actions to the venue, which a stalled action holds."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable

from guardian.request import Record, Request
from mandate.actions import Cancel, CancelByCloid, orders_of
from mandate.errors import MandateError

COMMON_CONNECTIONS = 48  # Of 64. The rest are for first requests and for the guardian's own.
MAX_WAITING = 128  # In one lane.
WAIT_SECONDS = 3  # A send and its settling take 7 s at most, and clients give up after 10 s.
Lane = tuple[str, bool]  # A client, and whether this is its second lane, which takes only exits.


class Turns:
    """Limits each lane's requests in flight.

    A lane may always have one, and may add more while it holds fewer connections than are free.
    """

    def __init__(self, submit: Callable[[Request], Awaitable[Record]]) -> None:
        self._submit = submit
        self._in_flight: Counter[Lane] = Counter()
        self._waiting: Counter[Lane] = Counter()
        self._one_ended = asyncio.Event()

    async def submit(self, request: Request) -> Record:
        lane = request.client, False
        if not self._has_room(lane):
            lane = request.client, _only_exits(request)
            await self._wait_for_room(lane)
        self._in_flight[lane] += 1
        try:
            return await self._submit(request)
        finally:
            self._in_flight[lane] -= 1
            self._one_ended.set()
            self._one_ended.clear()

    def _has_room(self, lane: Lane) -> bool:
        return self._in_flight[lane] < max(COMMON_CONNECTIONS - self._in_flight.total(), 1)

    async def _wait_for_room(self, lane: Lane) -> None:
        self._waiting[lane] += 1
        try:
            async with asyncio.timeout(WAIT_SECONDS if self._waiting[lane] <= MAX_WAITING else 0):
                while not self._has_room(lane):
                    await self._one_ended.wait()
        except TimeoutError:
            message = "this client has too many requests in flight"
            raise MandateError("rate-limited", message, "wait for their answers") from None
        finally:
            self._waiting[lane] -= 1


def _only_exits(request: Request) -> bool:
    try:
        action = request.build()
    except MandateError:
        return False
    if orders := orders_of(action):
        return all(order.reduce_only for order in orders)
    return isinstance(action, Cancel | CancelByCloid)
