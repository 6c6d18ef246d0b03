"""Requests to the venue: timeouts, capped backoff, and resends of identical bytes only."""

import asyncio
import ssl
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import aiohttp
import msgspec

from account.shapes import Answer
from mandate.errors import printable
from venue.errors import VenueUnreachable, hint_for
from venue.https_proxy import proxy_for

MAX_ANSWER_BYTES = 32 * 1024 * 1024
BACKOFF_SECONDS = (0.1, 0.4, 1.0)
T = TypeVar("T")
_TLS_HINT = (
    "check the venue URL and this computer's clock; if your network inspects TLS, name its"
    " authority's certificate in SSL_CERT_FILE"
)


def why_not_connected(error: BaseException) -> str:
    """For people. aiohttp's own texts quote the proxy's URL, so they are never shown."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        wants = ", so check its user and password" if error.status == 407 else ""
        return f"the proxy in HTTPS_PROXY answered HTTP {error.status}{wants}"
    if not isinstance(error, aiohttp.ClientConnectorError):
        return "the venue did not answer"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        cause = error.certificate_error
        said = cause.verify_message if isinstance(cause, ssl.SSLCertVerificationError) else ""
        return f"the TLS certificate was not accepted ({printable(said.rstrip('.'), 120)})"
    cause_text = printable(str(error.os_error), 120)
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return f"no connection to the proxy in HTTPS_PROXY ({cause_text})"
    return (
        f"no {'TLS ' if isinstance(error, aiohttp.ClientSSLError) else ''}connection ({cause_text})"
    )


async def _no_redirected_socket(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """`ws_connect` has no setting for this, and would follow a redirect even to plain HTTP."""
    response = await send(request)
    if "Upgrade" in request.headers and 300 <= response.status < 400:
        response.close()
        raise aiohttp.ClientConnectionError("the venue redirected its websocket")
    return response


class Sending(NamedTuple):
    may_resend: Callable[[], bool] = lambda: True  # Asked before each further copy of an action.
    on_written: Callable[[], None] = lambda: None  # Called when a copy has left this computer.


_PLAINLY = Sending()


class _Body(aiohttp.BytesPayload):
    on_written: Callable[[], None]

    async def write_with_length(self, writer: Any, content_length: int | None) -> None:
        await super().write_with_length(writer, content_length)
        self.on_written()


class Venue:
    def __init__(
        self,
        url: str,
        *,
        timeout_seconds: float = 10,
        before_read: Callable[[str], None] = lambda kind: None,
        before_resend: Callable[[dict[str, Any]], None] = lambda request: None,
        connector: Callable[[], aiohttp.BaseConnector] = aiohttp.TCPConnector,
    ) -> None:
        """`timeout_seconds` covers a call with all its resends. `before_read` may raise."""
        self.url = url
        self.timeout_seconds = timeout_seconds
        self._before_read, self._connector = before_read, connector
        self._before_resend = before_resend

    async def __aenter__(self) -> Self:
        self.session = aiohttp.ClientSession(
            proxy=proxy_for(self.url),
            connector=self._connector(),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None),
            middlewares=(_no_redirected_socket,),
        )
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.session.close()

    async def info(self, kind: str, shape: type[T], **arguments: Any) -> T:
        data, _ = await self._send("/info", {"type": kind, **arguments})
        try:
            return msgspec.json.decode(data, type=shape)
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise VenueUnreachable(f"{self.url} answered {kind} with nonsense") from None

    async def exchange(self, body: dict[str, Any], sending: Sending = _PLAINLY) -> Answer:
        """Raises if the outcome is in doubt, so a returned `err` means that nothing was done."""
        data, was_resent = await self._send("/exchange", body, sending)
        try:
            answer = msgspec.json.decode(data, type=Answer)
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise VenueUnreachable(f"{self.url} answered with nonsense", maybe_done=True) from None
        if was_resent and answer.status == "err":  # The first copy may have used up the nonce.
            said = printable(str(answer.response))
            error = VenueUnreachable(f"a reply was lost, and a resend got: {said}", maybe_done=True)
            error.hint = hint_for(said) or error.hint
            raise error
        return answer

    async def post(self, path: str, body: bytes, sending: Sending = _PLAINLY) -> tuple[int, bytes]:
        """One attempt, with no time limit of its own."""
        sent = _Body(body, content_type="application/json")
        sent.on_written = sending.on_written
        async with self.session.post(self.url + path, data=sent, allow_redirects=False) as response:
            data = bytearray()
            while chunk := await response.content.readany():
                data += chunk
                if len(data) > MAX_ANSWER_BYTES:
                    raise aiohttp.ClientPayloadError("the answer is too large")
            return response.status, bytes(data)

    async def _send(
        self, path: str, request: dict[str, Any], sending: Sending = _PLAINLY
    ) -> tuple[bytes, bool]:
        """The body of a 200, and whether an earlier copy may have reached the venue."""
        body, arrived = msgspec.json.encode(request), False
        deadline = asyncio.get_running_loop().time() + self.timeout_seconds
        for pause in (0, *BACKOFF_SECONDS):
            if asyncio.get_running_loop().time() + pause >= deadline:
                break
            await asyncio.sleep(pause)
            if path == "/info":
                self._before_read(request["type"])
            elif pause and not sending.may_resend():
                break
            elif pause:
                self._before_resend(request)
            try:
                async with asyncio.timeout_at(deadline):
                    status, data = await self.post(path, body, sending)
            except TimeoutError:
                fault, arrived = f"no answer in {self.timeout_seconds:g} s", True
                break
            except aiohttp.ClientSSLError as error:  # Trying again would only hide the cause.
                failure = VenueUnreachable(
                    f"{self.url}: {why_not_connected(error)}", maybe_done=arrived
                )
                failure.hint = _TLS_HINT
                raise failure from None
            except (aiohttp.ClientConnectorError, aiohttp.ClientHttpProxyError) as error:
                fault = why_not_connected(error)
            except aiohttp.ClientError:
                fault, arrived = "the connection broke", True
            else:
                if status == 200:
                    return data, arrived
                said = "" if data == b"null" else printable(data.decode(errors="replace"), 120)
                fault = f"HTTP {status} {said}"
                if 400 <= status < 500 and status != 429:
                    break
                arrived = True  # Even a 429 can come after the venue has acted.
        raise VenueUnreachable(f"{self.url}: {fault.strip()}", maybe_done=arrived)
