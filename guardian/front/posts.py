"""Actions and queries that are posted over a websocket. They take the same path as by HTTP."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from account.shapes import Answer
from guardian.front.access import Access
from guardian.front.hyperliquid import signed_request
from guardian.front.proxy import Proxy
from guardian.front.shared_feed import frame
from guardian.request import Request, refusal
from guardian.supervisor import Supervisor
from mandate.actions import MAX_BATCH
from mandate.errors import MandateError, printable

# Beyond each socket's first. With the port's connections they cannot overfill a lane of reads.
COMMON_QUERIES = 128
MAX_IN_DOUBT = 100  # For each socket. Further actions of unknown outcome are never answered.
_SETTLED_CHECK_SECONDS = 0.25
# The actions that the venue answers item by item: where their items are, and the answer's type.
_BATCHES = {
    "order": ("orders", "order"),
    "batchModify": ("modifies", "order"),
    "cancel": ("cancels", "cancel"),
    "cancelByCloid": ("cancels", "cancel"),
}


class Poster:
    """One socket's posts."""

    def __init__(self, send: Callable[[str], None], closed: asyncio.Event) -> None:
        self._send, self.closed = send, closed
        self.tasks: set[asyncio.Task[None]] = set()
        self.in_doubt = 0

    def answer(self, number: object, kind: str, payload: object) -> None:
        self._send(frame("post", {"id": number, "response": {"type": kind, "payload": payload}}))

    async def finish(self) -> None:
        """A send goes on after its client has hung up, and a stopping guardian waits for it."""
        if self.tasks:
            await asyncio.wait(self.tasks)


class Posts:
    """Each post has a task of its own, so that a slow one holds up no exit behind it.

    `Turns` bounds the actions in flight, for each client and by whichever route they came.
    """

    def __init__(self, access: Access, proxy: Proxy, supervisor: Supervisor) -> None:
        self._access, self._proxy, self._supervisor = access, proxy, supervisor
        self._queries: Counter[Poster] = Counter()

    def take(self, poster: Poster, number: object, request: object) -> None:
        match request:
            case {"type": "action", "payload": payload}:
                self._start(poster, partial(self._act, poster, number, payload))
            case {"type": "info", "payload": payload}:
                if self._queries[poster] >= max(COMMON_QUERIES - self._queries.total(), 1):
                    poster.answer(number, "error", "429 rate-limited: too many queries at once")
                else:
                    self._queries[poster] += 1
                    self._start(poster, partial(self._ask, poster, number, payload))
            case _:
                why = "400 malformed: a request has a payload, and the type action or info"
                poster.answer(number, "error", why)

    def _start(self, poster: Poster, work: Callable[[], Awaitable[None]]) -> None:
        task = self._supervisor.start("a post over a websocket", work, once=True)
        poster.tasks.add(task)
        task.add_done_callback(poster.tasks.discard)

    async def _ask(self, poster: Poster, number: object, query: Any) -> None:
        try:
            status, body = await self._proxy.answer(msgspec.json.encode(query))
        finally:
            self._queries -= Counter([poster])
        text = body.decode(errors="replace")
        if status == 200:
            with suppress(msgspec.DecodeError, RecursionError):
                data = msgspec.json.decode(text, type=msgspec.Raw)
                return poster.answer(number, "info", {"type": query["type"], "data": data})
            status = 502
        return poster.answer(number, "error", f"{status} {printable(text, 300)}")

    async def _act(self, poster: Poster, number: object, sent: object) -> None:
        answer: Answer | None
        try:
            answer = await self._outcome(poster, signed_request(self._access, sent))
        except MandateError as error:
            answer = None if error.code == "outcome-unknown" else refusal(error)
        if answer:
            poster.answer(number, "action", _itemised(answer, sent))

    async def _outcome(self, poster: Poster, request: Request) -> Answer | None:
        """Says nothing while the outcome is unknown.

        Bots take any error in answer to a post for a rejection, and may place the order again.
        Only their own timeout makes them look it up.
        """
        look_up = partial(self._access.record_of, request.idempotency_key or "")
        try:
            record = await self._access.submit(request)
        except MandateError:
            if not (first := look_up()):  # Otherwise only this copy of it was turned away.
                raise
            record = first
        poster.in_doubt += 1
        try:
            while record.is_unsettled():
                if poster.closed.is_set() or poster.in_doubt > MAX_IN_DOUBT:
                    return None
                await asyncio.sleep(_SETTLED_CHECK_SECONDS)
                record = look_up() or record
        finally:
            poster.in_doubt -= 1
        return record.reply()


def _itemised(answer: Answer, sent: object) -> Answer:
    """Gives a refusal once for each item. NautilusTrader sees a rejected order only in that."""
    match sent:
        case {"action": {"type": str(kind)} as action} if kind in _BATCHES:
            name, answer_type = _BATCHES[kind]
            items = action.get(name)
            if answer.status == "err" and isinstance(items, list) and 0 < len(items) <= MAX_BATCH:
                statuses = [{"error": answer.response}] * len(items)
                return Answer("ok", {"type": answer_type, "data": {"statuses": statuses}})
    return answer
