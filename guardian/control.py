"""The owner's control socket, of mode 0600 in the home. A request and a reply are a line each."""

import asyncio
import fcntl
import json
import os
import signal
import socket
import struct
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, suppress
from typing import Any

from agentkey.home import Home
from guardian.host import Host, attach_socket
from mandate.errors import MandateError

SOCKET = "control.sock"
_LISTENER = "listener.lock"  # The system can name the process that holds a POSIX lock.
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

    marks = ExitStack()
    with suppress(OSError):  # A full disk must not keep the guardian from starting.
        descriptor = os.open(home.path / _LISTENER, os.O_RDWR | os.O_CREAT, 0o600)
        marks.callback(os.close, descriptor)
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    try:
        async with host.listen(protocol, home.path / SOCKET):
            yield
    finally:  # A command such as `flatten` must not outlive the connections to the venue.
        for talk in filter(None, talks):
            talk.cancel()
        marks.close()


def kill_guardian(home: Home) -> None:
    """A stored process id could be another process's by now, or one from another container."""
    is_linux = sys.platform == "linux"
    flock = struct.Struct("hhqqi4x" if is_linux else "qqihh")
    asked = (fcntl.F_WRLCK, 0, 0, 0, 0) if is_linux else (0, 0, 0, fcntl.F_WRLCK, 0)
    with suppress(OSError), (home.path / _LISTENER).open("r+b") as file:
        holder = flock.unpack(fcntl.fcntl(file, fcntl.F_GETLK, flock.pack(*asked)))
        if (pid := holder[4 if is_linux else 2]) > 0:
            os.kill(pid, signal.SIGKILL)


def ask_guardian(home: Home, request: dict[str, Any], timeout: float = 5) -> dict[str, Any] | None:
    """The running guardian's reply, or None if none is listening."""
    hint = "see its log, then run the command again"
    silent = MandateError("guardian-silent", "the guardian did not answer", hint)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout)
        try:
            attach_socket(connection.connect, home.path / SOCKET)
        except (FileNotFoundError, ConnectionRefusedError):
            return None
        except BlockingIOError:  # It has been stuck for so long that its queue is full.
            raise silent from None
        try:
            connection.sendall(json.dumps(request).encode() + b"\n")
            reply: dict[str, Any] = json.loads(connection.makefile("rb").readline())
        except (OSError, ValueError):
            raise silent from None
    if "error" in reply:
        raise MandateError(*reply["error"])
    return reply
