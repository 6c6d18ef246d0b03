"""The computer that the guardian runs on: its clocks, network, disk and randomness.

The guardian reaches them only through this class, so a simulation can stand in for all of them.
"""

import asyncio
import os
import socket
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, chdir
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import aiohttp

from journal.disk import Disk

# Both clocks run while the computer sleeps. Otherwise old readings would look fresh afterwards.
_STEADY = time.CLOCK_BOOTTIME if sys.platform == "linux" else time.CLOCK_MONOTONIC


class Host(Disk):
    def elapsed(self) -> float:
        """Seconds on a clock that nobody can set."""
        return time.clock_gettime(_STEADY)

    def wall_ms(self) -> int:
        return time.time_ns() // 1_000_000

    def connector(self) -> "aiohttp.BaseConnector":
        import aiohttp  # Slow to import, and `freeze` must be quick.

        # The venue keeps a signer's 100 highest nonces, so fewer requests than that may overlap.
        return aiohttp.TCPConnector(limit=64)

    @asynccontextmanager
    async def listen(
        self, protocol_factory: Callable[[], asyncio.Protocol], address: tuple[str, int] | Path
    ) -> AsyncIterator[int]:
        """Accepts connections on a TCP port, which it yields, or on a socket of mode 0600."""
        loop, port = asyncio.get_running_loop(), 0
        if isinstance(address, tuple):
            server = await loop.create_server(protocol_factory, *address)
            port = server.sockets[0].getsockname()[1]
        else:
            listener = socket.socket(socket.AF_UNIX)
            address.unlink(missing_ok=True)
            attach_socket(listener.bind, address)
            address.chmod(0o600)
            server = await loop.create_unix_server(protocol_factory, sock=listener)
        try:
            yield port
        finally:
            server.close()
            if isinstance(address, Path):
                address.unlink(missing_ok=True)


THIS_COMPUTER = Host()


def attach_socket(bind_or_connect: Callable[[str], None], path: Path) -> None:
    """A socket's path may have about 100 bytes, and a home's may be longer."""
    if len(os.fsencode(path)) < 100:
        bind_or_connect(str(path))
    else:
        with chdir(path.parent):
            bind_or_connect(path.name)
