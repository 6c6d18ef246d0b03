"""HTTP to the venue: timeouts, capped backoff, and resends of identical bytes only."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Self, TypeVar

import aiohttp
import msgspec

from mandate.errors import printable
from venue.errors import VenueUnreachable
from venue.posts import Posts
from venue.shapes import Answer

MAX_ANSWER_BYTES = 32 * 1024 * 1024
BACKOFF_SECONDS = (0.1, 0.4, 1.0)
_SOCKET_SHARE = 0.6  # Of the timeout. The rest is for HTTP, since a socket can die unnoticed.
T = TypeVar("T")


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
        # Under 100 at once, posts too: the venue drops a nonce that a hundred have overtaken.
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
        before = partial(self._before_read, kind)
        data, _ = await self._persist("/info", body, self.timeout_seconds, before)
        try:
            return msgspec.json.decode(data, type=shape)
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise VenueUnreachable(f"{self.url} answered {kind} with nonsense") from None

    async def exchange(self, body: dict[str, Any], first_by: Posts | None = None) -> Answer:
        """A returned answer is the whole truth: with `err`, nothing was done."""
        sent, seconds, in_doubt = msgspec.json.encode(body), self.timeout_seconds, False
        # Posts must not overtake an action that waits for a connection, which may be an exit.
        if first_by and first_by.is_ready() and not self._actions_by_http:
            started = time.monotonic()
            try:
                return await first_by.send(sent, seconds * _SOCKET_SHARE)
            except VenueUnreachable as error:
                seconds, in_doubt = seconds - (time.monotonic() - started), error.maybe_done
        self._actions_by_http += 1
        try:
            data, in_doubt = await self._persist("/exchange", sent, seconds, in_doubt=in_doubt)
        finally:
            self._actions_by_http -= 1
        try:
            answer = msgspec.json.decode(data, type=Answer)
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise VenueUnreachable(f"{self.url} answered with nonsense", maybe_done=True) from None
        if in_doubt and answer.status == "err":  # Perhaps only because the first copy went through.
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
        self,
        path: str,
        body: bytes,
        seconds: float,
        before: Callable[[], None] = lambda: None,
        *,
        in_doubt: bool = False,
    ) -> tuple[bytes, bool]:
        """The body of a 200, and whether an earlier copy may have been acted on."""
        sending = False
        try:
            async with asyncio.timeout(seconds):
                for pause in (*BACKOFF_SECONDS, None):
                    before()
                    sending = True
                    try:
                        status, data = await self.post(path, body)
                    except aiohttp.ClientConnectorError as error:
                        fault = f"no connection ({printable(str(error.os_error), 120)})"
                    except aiohttp.ClientError:
                        fault, in_doubt = "the connection broke", True
                    else:
                        if status == 200:
                            return data, in_doubt
                        fault = f"HTTP {status} {printable(data.decode(errors='replace'), 120)}"
                        in_doubt = in_doubt or not 400 <= status < 500
                        if status < 500 and status != 429:
                            break
                    sending = False
                    await asyncio.sleep(pause or 0)
        except TimeoutError:
            fault, in_doubt = f"no answer in {self.timeout_seconds:g} s", in_doubt or sending
        raise VenueUnreachable(f"{self.url}: {fault.strip()}", maybe_done=in_doubt)
