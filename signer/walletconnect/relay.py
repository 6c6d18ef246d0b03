"""The socket to a WalletConnect relay, which holds sealed messages until their reader connects."""

import asyncio
import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import aiohttp

from mandate.errors import MandateError
from signer.walletconnect import messages
from signer.walletconnect.crypto import relay_token
from signer.walletconnect.messages import RUN_AGAIN, Delivery, Letter

DEFAULT_URL = "wss://relay.walletconnect.org"
MAX_MESSAGE_BYTES = 256 * 1024
_CONNECT_S = 15
_PING_S = 20
_RETRY_PAUSES_S = (0.1, 0.5, 1, 2, 4, 8, 15)
_UNAUTHORIZED = 3000  # The close code for a project id or token that the relay does not accept.


class Relay:
    """`subscribe` and `publish` only queue a call. `run` sends it until the relay confirms it."""

    def __init__(
        self, url: str, project_id: str, deliver: Callable[[Letter], None], proxy: str | None = None
    ) -> None:
        self._url, self._deliver, self._proxy = url, deliver, proxy
        self._query = {"auth": relay_token(url, int(time.time())), "projectId": project_id}
        self._ids = itertools.count(time.time_ns())  # The relay expects ids of 19 digits.
        self._topics: list[str] = []
        self._unconfirmed: dict[int | str, dict[str, Any]] = {}
        self._outbox: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
        self._pauses: Iterator[float] = iter(())  # Until the relay has answered, there is no retry.
        self.all_confirmed = asyncio.Event()

    def subscribe(self, topic: str) -> None:
        self._topics.append(topic)
        self._call("irn_subscribe", {"topic": topic})

    def publish(self, topic: str, message: str, tag: int, ttl_s: int, *, prompt: bool) -> None:
        params = {"topic": topic, "message": message, "tag": tag, "ttl": ttl_s, "prompt": prompt}
        self._call("irn_publish", params)

    async def run(self) -> None:
        """Reconnects whenever the socket drops. It ends only by raising a `MandateError`."""
        patience = aiohttp.ClientTimeout(_CONNECT_S)
        async with aiohttp.ClientSession(timeout=patience, proxy=self._proxy) as http:
            while True:
                why = " through the proxy in HTTPS_PROXY" if self._proxy else ""
                try:
                    await self._serve(http)
                except aiohttp.WSServerHandshakeError as error:
                    if error.status in (400, 401, 403):
                        raise _refused(f"HTTP {error.status}") from None
                except aiohttp.ClientConnectorCertificateError:
                    why = ", because its TLS certificate was not accepted"
                except (aiohttp.ClientError, OSError):
                    pass
                if (pause_s := next(self._pauses, None)) is None:
                    message = f"the WalletConnect relay at {self._url} cannot be reached{why}"
                    raise MandateError("relay-unreachable", message, RUN_AGAIN)
                await asyncio.sleep(pause_s)
                self._queue_again()

    def _call(self, method: str, params: dict[str, Any]) -> None:
        number = next(self._ids)
        call = {"id": number, "jsonrpc": "2.0", "method": method, "params": params}
        self._unconfirmed[number] = call
        self.all_confirmed.clear()
        self._outbox.put_nowait(call)

    def _queue_again(self) -> None:
        """A new socket has no subscriptions, and the old one may have lost what it was sending."""
        unsent = [call for call in self._unconfirmed.values() if call["method"] == "irn_publish"]
        self._unconfirmed, self._outbox = {}, asyncio.Queue()
        for topic in self._topics:
            self._call("irn_subscribe", {"topic": topic})
        for call in unsent:
            self._call(call["method"], call["params"])

    async def _serve(self, http: aiohttp.ClientSession) -> None:
        async with http.ws_connect(
            self._url, params=self._query, heartbeat=_PING_S, max_msg_size=MAX_MESSAGE_BYTES
        ) as socket:
            writer = asyncio.create_task(self._write(socket))
            try:
                async for frame in socket:
                    self._read(frame)
            finally:
                writer.cancel()
            if socket.close_code == _UNAUTHORIZED:
                raise _refused("unauthorized")

    async def _write(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        with suppress(aiohttp.ClientError, OSError):  # The reader notices the drop too.
            while True:
                await socket.send_json(await self._outbox.get())

    def _read(self, frame: aiohttp.WSMessage) -> None:
        if frame.type is aiohttp.WSMsgType.ERROR:
            if not isinstance(frame.data, aiohttp.WebSocketError):
                return  # The connection was lost.
            if frame.data.code == aiohttp.WSCloseCode.MESSAGE_TOO_BIG:
                raise messages.malformed(f"larger than {MAX_MESSAGE_BYTES // 1024} KiB")
            raise messages.malformed("that breaks the websocket protocol")
        rpc = messages.decode(frame.data)
        if rpc.method == "irn_subscription":
            self._outbox.put_nowait({"id": rpc.id, "jsonrpc": "2.0", "result": True})
            self._deliver(messages.convert(rpc.params, Delivery).data)
        elif rpc.error:
            raise _refused(rpc.error.reason)
        elif rpc.method is None and rpc.id in self._unconfirmed:
            del self._unconfirmed[rpc.id]
            self._pauses = iter(_RETRY_PAUSES_S)
            if not self._unconfirmed:
                self.all_confirmed.set()


def _refused(reason: str) -> MandateError:
    message = f"the WalletConnect relay refused us ({reason})"
    hint = "check --project-id, that its project has no allowlist, and this computer's clock"
    return MandateError("relay-refused", message, hint)
