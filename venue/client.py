"""Requests to the venue: timeouts, capped backoff, and resends of identical bytes only."""

import asyncio
from collections.abc import Callable
from typing import Any, Self, TypeVar

import aiohttp
import msgspec

from mandate.errors import printable
from venue.errors import VenueUnreachable
from venue.posts import Posts
from venue.shapes import Answer

MAX_ANSWER_BYTES = 32 * 1024 * 1024
BACKOFF_SECONDS = (0.1, 0.4, 1.0)
T = TypeVar("T")


class _Sending(msgspec.Struct):
    """What may have become of the copies of one request so far."""

    under_way: bool = False
    arrived: bool = False  # One that failed reached the venue, or may have.
    in_doubt: bool = False  # It may also have been acted on.

    def failed(self, maybe_done: bool) -> None:
        self.under_way, self.arrived, self.in_doubt = False, True, self.in_doubt or maybe_done


class Venue:
    def __init__(
        self,
        url: str,
        *,
        timeout_seconds: float = 10,
        before_read: Callable[[str], None] = lambda kind: None,
    ) -> None:
        """`timeout_seconds` covers a call with all its resends. `before_read` may raise."""
        self.url = url
        self.timeout_seconds = timeout_seconds
        self._before_read = before_read
        self._actions_by_http = 0

    async def __aenter__(self) -> Self:
        # Under 100 at once with the posts, so that a burst cannot outrun the venue's 100 nonces.
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=64),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None),
        )
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.session.close()

    async def info(self, kind: str, shape: type[T], **arguments: Any) -> T:
        body = msgspec.json.encode({"type": kind, **arguments})
        sending = _Sending()
        try:
            async with asyncio.timeout(self.timeout_seconds):
                data = await self._persist("/info", body, sending, lambda: self._before_read(kind))
        except TimeoutError:
            raise self._too_slow(sending) from None
        try:
            return msgspec.json.decode(data, type=shape)
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise VenueUnreachable(f"{self.url} answered {kind} with nonsense") from None

    async def exchange(self, body: dict[str, Any], posts: Posts | None = None) -> Answer:
        """A returned answer is the whole truth: with `err`, nothing was done.

        The first copy goes by `posts` if they are ready, and any other by HTTP.
        """
        sent, sending = msgspec.json.encode(body), _Sending()
        try:
            async with asyncio.timeout(self.timeout_seconds):
                # A post must not overtake an action that waits for a connection: it may be an exit.
                if posts and posts.is_ready() and not self._actions_by_http:
                    sending.under_way = True
                    try:
                        return await posts.send(sent)
                    except VenueUnreachable as error:
                        sending.failed(error.maybe_done)
                self._actions_by_http += 1
                try:
                    data = await self._persist("/exchange", sent, sending, lambda: None)
                finally:
                    self._actions_by_http -= 1
        except TimeoutError:
            raise self._too_slow(sending) from None
        try:
            answer = msgspec.json.decode(data, type=Answer)
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise VenueUnreachable(f"{self.url} answered with nonsense", maybe_done=True) from None
        if sending.arrived and answer.status == "err":  # Perhaps only as the first copy acted.
            said = printable(str(answer.response))
            raise VenueUnreachable(f"a reply was lost, and a resend got: {said}", maybe_done=True)
        return answer

    async def post(self, path: str, body: bytes) -> tuple[int, bytes]:
        """One attempt, with no time limit of its own."""
        sent = aiohttp.BytesPayload(body, content_type="application/json")
        async with self.session.post(self.url + path, data=sent, allow_redirects=False) as response:
            data = bytearray()
            while chunk := await response.content.readany():
                data += chunk
                if len(data) > MAX_ANSWER_BYTES:
                    raise aiohttp.ClientPayloadError("the answer is too large")
            return response.status, bytes(data)

    async def _persist(
        self, path: str, body: bytes, sending: _Sending, before: Callable[[], None]
    ) -> bytes:
        """The body of a 200."""
        for pause in (*BACKOFF_SECONDS, None):
            before()
            sending.under_way = True
            try:
                status, data = await self.post(path, body)
            except aiohttp.ClientConnectorError as error:
                fault = f"no connection ({printable(str(error.os_error), 120)})"
                sending.under_way = False
            except aiohttp.ClientError:
                fault = "the connection broke"
                sending.failed(maybe_done=True)
            else:
                if status == 200:
                    return data
                fault = f"HTTP {status} {printable(data.decode(errors='replace'), 120)}"
                sending.failed(maybe_done=not 400 <= status < 500)
                if status < 500 and status != 429:
                    break
            await asyncio.sleep(pause or 0)
        raise VenueUnreachable(f"{self.url}: {fault.strip()}", maybe_done=sending.in_doubt)

    def _too_slow(self, sending: _Sending) -> VenueUnreachable:
        message = f"{self.url}: no answer in {self.timeout_seconds:g} s"
        return VenueUnreachable(message, maybe_done=sending.in_doubt or sending.under_way)
