"""The venue for commands that only read. Each read is paid for before it is made.

The venue limits the request weight of an IP address, and a guardian needs its part for exits. So a
running guardian is asked for room, and without one the home remembers what was spent.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from agentkey.home import Home
from guardian.control import ask_guardian
from mandate.errors import MandateError
from venue.client import Venue
from venue.errors import VenueUnreachable
from venue.recent_reads import RecentReads
from venue.urls import is_loopback
from venue.weights import VENUE_MINUTE_SECONDS, info_weight, most_weight, rows_weight

RETRY_SECONDS = 1
MOST_TRIES = 2 * VENUE_MINUTE_SECONDS
T = TypeVar("T")
GiveBack = Callable[[int], object]  # Returns the part of a payment that the answer did not use.


class GuardianHasNoRoom(Exception):
    """For a command that would rather take the running guardian's word than wait."""


class PayingVenue(Venue):
    def __init__(
        self, url: str, home: Home, warn: Callable[[str], None], *, waits_for_guardian: bool = True
    ) -> None:
        super().__init__(url, before_read=self._pay_for_resend)
        self._home, self._warn, self._recent = home, warn, RecentReads(home)
        self._paid: list[str] = []  # The kinds of read that are paid for and not yet made.
        self._has_warned, self._asks_guardian = False, True
        self._waits_for_guardian = waits_for_guardian

    async def info(self, kind: str, shape: type[T], **arguments: Any) -> T:
        """Pays for the longest answer that could come, since its rows have weight too."""
        give_back = await self._wait_for_room(most_weight(kind))
        self._paid.append(kind)
        answer = await super().info(kind, shape, **arguments)
        rows = len(answer) if isinstance(answer, list) else 0
        if (unused := most_weight(kind) - info_weight(kind) - rows_weight(kind, rows)) > 0:
            give_back(unused)
        return answer

    async def _wait_for_room(self, weight: int) -> GiveBack:
        for _ in range(MOST_TRIES):
            if give_back := self._pay(weight):
                return give_back
            if not self._has_warned:
                self._has_warned = True
                self._warn("Waiting for room in the venue's request budget, which exits also need.")
            await asyncio.sleep(RETRY_SECONDS)
        message = "the guardian has had no room for this read in the venue's request budget"
        hint = "try again when the bots are quieter, or use a computer with another IP address"
        raise MandateError("rate-limited", message, hint)

    def _pay_for_resend(self, kind: str) -> None:
        if kind in self._paid:
            self._paid.remove(kind)
        elif not self._pay(most_weight(kind)):
            raise VenueUnreachable(f"{self.url} did not answer {kind}")

    def _pay(self, weight: int) -> GiveBack | None:
        """None if there is no room."""
        reply = self._ask(take=weight)
        if "isPaid" in reply:
            if reply["isPaid"]:
                return lambda unused: self._ask(giveBack=unused, paidAt=reply["paidAt"])
            if self._waits_for_guardian:
                return None
            raise GuardianHasNoRoom
        if is_loopback(self.url):  # A practice venue has no limit unless a guardian is told so.
            return lambda unused: None
        now_ms = time.time_ns() // 1_000_000
        is_paid = self._recent.take(weight, now_ms)
        return partial(self._recent.give_back, paid_ms=now_ms) if is_paid else None

    def _ask(self, **request: object) -> dict[str, Any]:
        """Empty unless a guardian that keeps a budget answers."""
        if self._asks_guardian:
            with suppress(MandateError, OSError):
                return ask_guardian(self._home, {"command": "weight", **request}) or {}
            self._asks_guardian = False  # It hangs, and `status` must still be able to say so.
        return {}
