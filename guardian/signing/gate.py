"""Lets requests through together, or holds them all while the key is swapped."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Gate:
    def __init__(self) -> None:
        self.inside = 0
        self._open, self._empty = asyncio.Event(), asyncio.Event()
        self._open.set()

    async def __aenter__(self) -> None:
        while not self._open.is_set():
            await self._open.wait()
        self.inside += 1

    async def __aexit__(self, *exception: object) -> None:
        self.inside -= 1
        if not self.inside:
            self._empty.set()

    @asynccontextmanager
    async def closed(self) -> AsyncIterator[None]:
        """Entered once the requests in flight have finished. One holder at a time."""
        self._open.clear()
        try:
            while self.inside:
                self._empty.clear()
                await self._empty.wait()
            yield
        finally:
            self._open.set()
