"""The owner's control socket, of mode 0600 in the home. A request and a reply are a line each."""

import asyncio
import json
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from typing import Any

from agentkey.home import Home
from guardian.host import Host, attach_socket
from mandate.errors import MandateError

SOCKET = "control.sock"
Handler = Callable[[dict[str, Any]], Awaitable[dict[str, Any]]]


def sole_guardian(home: Home) -> AbstractContextManager[None]:
    """A lock held by a running guardian, or by a command that must not run beside one."""
    message = "a guardian is running in this home"
    return home.lock("guardian", MandateError("guardian-running", message, "stop it first"), 1)


@asynccontextmanager
async def serving(host: Host, home: Home, handle: Handler) -> AsyncIterator[None]:
    talks: set[asyncio.Task[Any] | None] = set()

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        talks.add(talk := asyncio.current_task())
        with suppress(OSError, ValueError, asyncio.CancelledError):
            request = json.loads(await reader.readline())
            try:
                reply = await handle(request)
            except MandateError as error:
                reply = {"error": [error.code, error.message, error.hint]}
            writer.write(json.dumps(reply).encode() + b"\n")
            await writer.drain()
        talks.remove(talk)
        writer.close()

    def protocol() -> asyncio.Protocol:
        return asyncio.StreamReaderProtocol(asyncio.StreamReader(), converse)

    try:
        async with host.listen(protocol, home.path / SOCKET):
            yield
    finally:  # A command such as `flatten` must not outlive the connections to the venue.
        for talk in filter(None, talks):
            talk.cancel()


def ask_guardian(home: Home, request: dict[str, Any], timeout: float = 5) -> dict[str, Any] | None:
    """The running guardian's reply, or None if none is listening."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout)
        try:
            attach_socket(connection.connect, home.path / SOCKET)
        except (FileNotFoundError, ConnectionRefusedError):
            return None
        try:
            connection.sendall(json.dumps(request).encode() + b"\n")
            reply: dict[str, Any] = json.loads(connection.makefile("rb").readline())
        except (OSError, ValueError):
            hint = "see its log, then run the command again"
            raise MandateError("guardian-silent", "the guardian did not answer", hint) from None
    if "error" in reply:
        raise MandateError(*reply["error"])
    return reply
