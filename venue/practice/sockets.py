"""One websocket, the faults that its messages meet, and the limits on all sockets together."""

import asyncio
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from heapq import heappop, heappush
from itertools import count
from random import Random

import msgspec
from aiohttp import WSMsgType, web

from venue.practice.info import Query
from venue.practice.wire import MINUTE_MS, Chance, Delay, Setting, Uint

MAX_UNSENT = 10_000


class FeedFault(Setting):
    channel: str | None = None
    lag_ms: Delay = 0
    jitter_ms: Delay = 0
    lose_chance: Chance = 0
    double_chance: Chance = 0
    stall: bool = False


class SocketLimits(Setting):
    connections: Uint = 10
    new_per_minute: Uint = 30
    subscriptions: Uint = 1000
    users: Uint = 10


class Network:
    """What all sockets share. The venue serves only loopback, so all count as one IP address."""

    def __init__(self) -> None:
        self.latency_ms = 0
        self.faults: list[FeedFault] = []
        self.random = Random(0)
        self.limits: SocketLimits | None = None
        self._opened_ms: deque[int] = deque()

    def admit_socket(self, open_now: int, now_ms: int) -> bool:
        if self.limits is None:
            return True
        while self._opened_ms and self._opened_ms[0] <= now_ms - MINUTE_MS:
            self._opened_ms.popleft()
        limits = self.limits
        if open_now >= limits.connections or len(self._opened_ms) >= limits.new_per_minute:
            return False
        self._opened_ms.append(now_ms)
        return True

    def subscription_refusal(self, query: Query, listeners: Collection["Listener"]) -> str | None:
        if self.limits is None:
            return None
        held = [each for listener in listeners for each in listener.subscriptions]
        if len(held) >= self.limits.subscriptions:
            return f"Cannot subscribe to more than {self.limits.subscriptions} channels."
        users = {each.user for each in held if each.user}
        if query.user and query.user not in users and len(users) >= self.limits.users:
            return f"Cannot track more than {self.limits.users} total users."
        return None


class DelayQueue:
    """Runs calls late. Unlike asyncio's timers, it keeps the order of calls due at one time."""

    def __init__(self) -> None:
        self._calls: list[tuple[float, int, Callable[[], object]]] = []
        self._serials = count()

    def add(self, delay_ms: float, call: Callable[[], object]) -> None:
        if not delay_ms:
            call()
            return
        loop = asyncio.get_running_loop()
        due = loop.time() + delay_ms / 1000
        heappush(self._calls, (due, next(self._serials), call))
        loop.call_at(due, self._run_next)

    def clear(self) -> None:
        self._calls.clear()

    def _run_next(self) -> None:
        if self._calls:
            heappop(self._calls)[2]()


class Listener:
    def __init__(self, request: web.BaseRequest, network: Network) -> None:
        self.request = request
        self.subscriptions: dict[Query, None] = {}  # Not a set, whose order differs between runs.
        self._network = network
        self._stalled: list[tuple[str, bytes]] = []
        self._travelling = DelayQueue()
        self._unsent: asyncio.Queue[bytes] = asyncio.Queue()

    def send(self, channel: str, data: object = None) -> None:
        message = {"channel": channel} if data is None else {"channel": channel, "data": data}
        self._transmit(channel, msgspec.json.encode(message))

    def retry_stalled(self) -> None:
        stalled, self._stalled = self._stalled, []
        for channel, message in stalled:
            self._transmit(channel, message)

    def disconnect(self) -> None:
        self._travelling.clear()
        if self.request.transport:
            self.request.transport.abort()

    async def write_to(self, socket: web.WebSocketResponse) -> None:
        with suppress(ConnectionError):
            while True:
                await socket.send_frame(await self._unsent.get(), WSMsgType.TEXT)

    def _transmit(self, channel: str, message: bytes) -> None:
        fault = next((f for f in self._network.faults if f.channel in (None, channel)), None)
        # Skipping messages for a reader that has stalled would hide fills from it.
        if self._unsent.qsize() + len(self._stalled) >= MAX_UNSENT:
            self.disconnect()
        elif fault and fault.stall:
            self._stalled.append((channel, message))
        else:
            for delay_ms in _delays_ms(fault, self._network.random) if fault else [0]:
                travel_ms = delay_ms + self._network.latency_ms / 2
                self._travelling.add(travel_ms, lambda: self._unsent.put_nowait(message))


def _delays_ms(fault: FeedFault, random: Random) -> list[int]:
    """One delay for each copy of a message that will arrive."""
    if random.random() < fault.lose_chance:
        return []
    copies = 2 if random.random() < fault.double_chance else 1
    return [fault.lag_ms + random.randint(0, fault.jitter_ms) for _ in range(copies)]
