"""All that an HTTP handler can do. It leads to neither the key, the writer nor the account."""

import asyncio
import re
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from account.events import Kind
from account.standing import Standing
from guardian.request import Request, Submit
from guardian.view import View
from journal.entries import RequestEntry
from journal.records import Record
from mandate.actions import Cancel, CancelByCloid, orders_of
from mandate.errors import MandateError

FETCH_SECONDS = 2  # The longest that a call waits for a missing reading.
COMMON_CONNECTIONS = 48  # Of 64. The rest are for first requests and for the guardian's own.
MAX_WAITING = 128  # In one lane.
WAIT_SECONDS = 3  # A send and its settling take 7 s at most, and clients give up after 10 s.
Lane = tuple[str, bool]  # A client, and whether this is its second lane, which takes only exits.
_SECRET_DIGITS = 64
_HEX_RUN = re.compile(rb"[0-9a-fA-F]{%d,}" % _SECRET_DIGITS)
_MOST_LOOK_UPS = 32  # No valid request needs so many, and thousands would delay exits.


@dataclass(frozen=True, slots=True, kw_only=True)
class Access:
    # Who is calling.
    client_with_address: Callable[[str], str | None]
    client_with_token: Callable[[str], str | None]
    # Asking for an action, or only for its verdict.
    submit: Submit
    preview: Callable[[Request], Awaitable[RequestEntry]]
    # Freezes this client until the owner lifts it. Raises `MandateError` unless that is on disk.
    freeze_self: Callable[[str, str], None]  # The second argument is its reason, for the journal.
    # Frozen values, from the account and from the journal.
    view: View
    standing: Callable[[str], Standing]  # By this client's limits.
    placed_by: Callable[[int | None, str | None], str | None]  # The client, by oid and cloid.
    record_of: Callable[[str], Record | None]  # By its idempotency key.
    record_sending: Callable[[str], Record | None]  # The last request that sent this cloid.
    newest_entries: Callable[[int], list[tuple[int, bytes]]]
    last_nonce: Callable[[], int]  # The newest approved action's, and no earlier than its approval.
    exit_dexes: Callable[[], frozenset[str]]
    # Fresh reads from the venue. The last argument of each `fetch` is a timeout in seconds.
    fetch: Callable[[list[tuple[Kind, str]], float], Awaitable[None]]
    fetch_positions: Callable[[str, float, float], Awaitable[bool]]
    fetch_positions_for_exit: Callable[[str, float], Awaitable[bool]]
    refresh_missing: Callable[[list[str]], Awaitable[None]]

    def require_no_secret(self, journaled: bytes) -> None:
        """The journal keeps a request for good, and is exported, so no secret may get into it."""
        runs = _HEX_RUN.findall(journaled)
        ends = {end for run in runs for end in (run[:_SECRET_DIGITS], run[-_SECRET_DIGITS:])}
        if len(ends) > _MOST_LOOK_UPS or any(self.client_with_token(end.decode()) for end in ends):
            raise MandateError("malformed", "the request holds a client's secret", "leave that out")


class Turns:
    """Shares out the connections that carry actions to the venue, which a stalled action holds.

    A lane may always have one, and may add more while it holds fewer connections than are free.
    """

    def __init__(self, submit: Submit) -> None:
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
