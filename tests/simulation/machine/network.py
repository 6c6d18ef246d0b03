"""Connections in memory that behave like TCP: ordered, late, and with back-pressure."""

import asyncio
import errno
from collections import deque
from contextlib import contextmanager
from contextvars import copy_context

import aiohttp

from tests.simulation.machine.loop import PROCESS

KERNEL_BUFFER_BYTES = 16 * 1024  # Small, so that a reader that stops is felt within a run.
RETRANSMIT_SECONDS = 0.3
_SAME_PACKET_SECONDS = 0.001
_END_OF_STREAM = None


class Route:
    """The way to one listener. Faults change its attributes."""

    def __init__(self, random, latency=0.0):
        self.latency = latency  # One way, in seconds.
        self.loss_chance = 0.0
        self.is_refusing = False
        self.is_silent = False  # Whatever is sent meanwhile is lost, so `reset` must follow.
        self.on_request = None  # Sees the bytes that a connecting end writes.
        self.edit_reply = None  # May change the bytes that a listening end writes.
        self.ends = {}
        self._random = random
        self._listener = None

    def delay(self):
        is_lost = self.loss_chance and self._random.random() < self.loss_chance
        return self.latency + (RETRANSMIT_SECONDS if is_lost else 0)

    @contextmanager
    def listening(self, protocol_factory):
        self._listener = protocol_factory, copy_context()
        try:
            yield
        finally:
            self._listener = None

    @property
    def is_listening(self):
        process = self._listener and self._listener[1].get(PROCESS)
        return self._listener is not None and not (process and process.is_dead)

    async def connect(self, protocol_factory):
        await asyncio.sleep(self.delay() + self.latency)
        while self.is_silent:
            await asyncio.sleep(1)
        if self.is_refusing or not self.is_listening:
            raise ConnectionRefusedError(errno.ECONNREFUSED, "Connection refused")
        accept, context = self._listener
        near, far = End(self, copy_context()), End(self, context.copy())
        near.peer, far.peer, near.is_near = far, near, True
        far.context.run(far.attach, accept)
        near.attach(protocol_factory)
        return near.get_protocol()

    def reset(self):
        for end in list(self.ends):
            end.lose(ConnectionResetError(errno.ECONNRESET, "Connection reset by peer"))

    def close_ends_of(self, process):
        """As the kernel does for a killed process: what it had sent still arrives."""
        for end in list(self.ends):
            if end.context.get(PROCESS) is process:
                end.abort()


class End(asyncio.Transport):
    is_near = False

    def __init__(self, route, context):
        super().__init__({"peername": ("127.0.0.1", 1), "sockname": ("127.0.0.1", 2)})
        self.context, self.peer = context, None
        self._route, self._loop = route, asyncio.get_running_loop()
        self._travelling, self._arrived = deque(), deque()  # Both towards this end.
        self._last_arrival = 0.0
        self._unread_bytes = 0  # Written here, and not yet read by the peer.
        self._high_water = 64 * 1024
        self._is_closing = self._is_lost = self._is_paused = self._is_writer_paused = False
        route.ends[self] = None

    def attach(self, protocol_factory):
        self._protocol = protocol_factory()
        self._protocol.connection_made(self)

    def get_protocol(self):
        return self._protocol

    def set_protocol(self, protocol):
        self._protocol = protocol

    def write(self, data):
        if self._is_closing or not data:
            return
        if self.is_near and self._route.on_request:
            self._route.on_request(bytes(data))
        elif not self.is_near and self._route.edit_reply:
            data = self._route.edit_reply(bytes(data))
        self._unread_bytes += len(data)
        self.peer._expect(bytes(data))
        if not self._is_writer_paused and self.get_write_buffer_size() > self._high_water:
            self._is_writer_paused = True
            self._protocol.pause_writing()

    def get_write_buffer_size(self):
        return max(0, self._unread_bytes - KERNEL_BUFFER_BYTES)

    def set_write_buffer_limits(self, high=None, low=None):
        self._high_water = 64 * 1024 if high is None else high

    def is_reading(self):
        return not self._is_paused

    def pause_reading(self):
        self._is_paused = True

    def resume_reading(self):
        if self._is_paused:
            self._is_paused = False
            self._loop.call_soon(self._read, context=self.context)

    def is_closing(self):
        return self._is_closing

    def close(self):
        """Like a real transport, it lingers until the peer has taken what was written."""
        if not self._is_closing:
            self._is_closing = True
            self.peer._expect(_END_OF_STREAM)
            self._on_drained()

    def abort(self):
        self.close()
        self.lose(None)

    def lose(self, error):
        if not self._is_lost:
            self._is_lost = self._is_closing = True
            del self._route.ends[self]
            self._loop.call_soon(self._protocol.connection_lost, error, context=self.context)
            if self.peer._is_closing:
                self.peer.lose(None)

    def _expect(self, data):
        if self._route.is_silent:
            return
        due = max(self._last_arrival, self._loop.time() + self._route.delay())
        last = self._travelling[-1] if self._travelling else None
        if data and last and due - self._last_arrival < _SAME_PACKET_SECONDS:
            self._travelling[-1] += data
        else:
            self._last_arrival = due
            self._travelling.append(data)
            self._loop.call_at(due, self._arrive, context=self.context)

    def _arrive(self):
        self._arrived.append(self._travelling.popleft())
        self._read()

    def _read(self):
        while self._arrived and not self._is_paused and not self._is_closing:
            data, peer = self._arrived.popleft(), self.peer
            if data is _END_OF_STREAM:
                if not self._protocol.eof_received():
                    self.abort()
                return
            peer._unread_bytes -= len(data)
            if peer._is_writer_paused or peer._is_closing:
                self._loop.call_soon(peer._on_drained, context=peer.context)
            self._protocol.data_received(data)

    def _on_drained(self):
        if self._is_lost or (self.get_write_buffer_size() and not self.peer._is_lost):
            return
        if self._is_closing:
            self.lose(None)
        elif self._is_writer_paused:
            self._is_writer_paused = False
            self._protocol.resume_writing()


class Connector(aiohttp.BaseConnector):
    """Leads every request of a session along one route, whatever its URL."""

    def __init__(self, route, limit=64):
        super().__init__(limit=limit)
        self._route = route

    async def _create_connection(self, request, traces, timeout):
        try:
            return await self._route.connect(self._factory)
        except OSError as error:
            raise aiohttp.ClientConnectorError(request.connection_key, error) from error
