"""A venue client that keeps within a request budget, and remembers what the venue answered."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable
from typing import Any, TypeVar

import msgspec

from account.shapes import Answer
from mandate.errors import printable
from venue.client import Venue
from venue.weights import info_weight

T = TypeVar("T")
_MINUTE_SECONDS = 62
_ONE_CHECK = 200  # The weight that a check usually stays within.
_SHARE = 0.7  # The rest of the budget is for cleaning up, which never waits.


async def to_the_end(work: Awaitable[T]) -> T:
    """Ctrl-C waits for this, so that nothing reaches the venue after the clean-up."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise


class RecordingVenue(Venue):
    def __init__(self, url: str, weight_per_minute: int | None) -> None:
        super().__init__(url)
        self.weight_per_minute = weight_per_minute
        self.answers: list[str] = []
        self._spent: deque[tuple[float, int]] = deque()

    async def spend(self, weight: int) -> None:
        while self.weight_per_minute and self._spent:
            if sum(w for _, w in self._spent) + weight <= self.weight_per_minute * _SHARE:
                break
            await asyncio.sleep(self._spent[0][0] + _MINUTE_SECONDS - time.monotonic())
            self._spent.popleft()
        self.book(weight)

    async def make_room(self, weight: int = _ONE_CHECK) -> None:
        """Waits before a check, so that the check need not wait with orders at the venue."""
        await self.spend(weight)
        self._spent.pop()

    def book(self, weight: int) -> None:
        self._spent.append((time.monotonic(), weight))

    def record(self, kind: str, text: str) -> None:
        if (line := f"{kind}: {printable(text, 600)}") not in self.answers[-2:]:
            self.answers.append(line)

    async def info(self, kind: str, shape: type[T], **arguments: Any) -> T:
        await self.spend(info_weight(kind))
        return await super().info(kind, shape, **arguments)

    async def exchange(self, body: dict[str, Any], *sending: Any) -> Answer:
        self.book(1)  # An action never waits, because its price and expiry are already set.
        return await to_the_end(super().exchange(body, *sending))

    async def post(self, path: str, body: bytes, *sending: Any) -> tuple[int, bytes]:
        """Requests are not recorded, since an action's signature would be."""
        status, data = await super().post(path, body, *sending)
        request = msgspec.json.decode(body)
        prefix = "" if status == 200 else f"HTTP {status} "
        kind = request.get("action", request)["type"]
        self.record(kind, prefix + data[:1000].decode(errors="replace"))
        return status, data
