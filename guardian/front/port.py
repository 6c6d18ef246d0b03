"""Bounds the connections at the port, and always lets a new one in: it may carry an exit."""

import asyncio
import resource

from aiohttp import web

from guardian.shares import middle

MAX_CONNECTIONS = 384
# Enough for those connections, 300 that are opening or closing, four pools of 64 connections to the
# venue, and the files.
DESCRIPTORS = 1024
GROUP = web.RequestKey("group", str)  # A handler sets it to keep its callers apart from others.
_PATHS = ("/exchange", "/info", "/ws")


def claim_descriptors() -> None:
    """Raises the limit on open files, which is only 256 on some systems."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < DESCRIPTORS:
        most = DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, DESCRIPTORS)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))


class Port:
    def __init__(self) -> None:
        self.requests: dict[object, web.Request] = {}  # Those in flight, by connection.

    def accept(self, server: web.Server) -> asyncio.Protocol:
        if len(server.connections) >= MAX_CONNECTIONS:
            self._make_room(server)
        return server()

    def _make_room(self, server: web.Server) -> None:
        """Closes connections of the most numerous kind. An action in flight goes on regardless."""
        groups: dict[str, list[asyncio.Transport]] = {}
        for connection in server.connections:
            if (transport := connection.transport) and not transport.is_closing():
                groups.setdefault(_group(self.requests.get(connection)), []).append(transport)
        for _ in range(sum(map(len, groups.values())) + 1 - MAX_CONNECTIONS):
            largest = max(groups.values(), key=len)
            largest.remove(transport := middle(largest))
            transport.abort()


def _group(request: web.Request | None) -> str:
    if request is None or not request.content.is_eof():
        return "idle or half-sent"
    return request.get(GROUP) or (request.path if request.path in _PATHS else "/v1")
