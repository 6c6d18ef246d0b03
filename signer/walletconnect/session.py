"""One session with a phone wallet, from the proposal to its end. Its keys never reach the disk."""

import asyncio
import itertools
import json
import re
import secrets
import time
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, TypeVar

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from mandate.approvals import Signed
from mandate.errors import MandateError
from mandate.ethereum import Address
from signer.request import Ask, require_owner, take_wallet_signature
from signer.walletconnect import crypto, messages
from signer.walletconnect.messages import RUN_AGAIN, Approval, Fault, Grant, Letter, Notice, Rpc
from signer.walletconnect.relay import Relay

T = TypeVar("T")
CAUTION = (
    'Your wallet will call this app "unverified". Keep the code to yourself, because the first'
    " wallet to scan it is the one that connects. WalletConnect support has been tested only with"
    " Reown's wallet library, never with a real phone or the real relay."
)
SCAN_S = 300
SIGN_S = 900
_RELAY_S = 20
_FAREWELL_S = 2
_SIGN = "eth_signTypedData_v4"
_CHAINS = (42161, 1, 999, 8453)  # Arbitrum, Ethereum, HyperEVM and Base. Any of them will do.
_REJECTED = (4001, 5000, 5001, 5002, 5003)
_METADATA = {
    "name": "Agent Mandate",
    "description": "Signs the limits of a trading key for Hyperliquid",
    "url": "http://localhost",  # MetaMask refuses a proposal that has no valid URL.
    "icons": [],
}
# Each method's tag, and how many seconds the relay keeps it. A reply has the next tag.
_METHODS = {
    "wc_sessionPropose": (1100, SCAN_S),
    "wc_sessionSettle": (1102, 300),
    "wc_sessionUpdate": (1104, 86_400),
    "wc_sessionExtend": (1106, 86_400),
    "wc_sessionRequest": (1108, SIGN_S),
    "wc_sessionEvent": (1110, 300),
    "wc_sessionDelete": (1112, 86_400),
    "wc_sessionPing": (1114, 30),
}


class Session:
    """Call `propose`, show its URI, wait for `accounts`, then `sign`. Always call `close`."""

    def __init__(self, relay_url: str, project_id: str, proxy: str | None = None) -> None:
        self._relay = Relay(relay_url, project_id, self._receive, proxy)
        self._keys: dict[str, bytes] = {}  # By topic.
        self._secret = X25519PrivateKey.generate()
        self._ids = itertools.count(time.time_ns() // 1000)  # Below 2**53, for JavaScript.
        self._replies: dict[int | str, asyncio.Future[Rpc]] = {}
        self._copies: dict[bytes, list[asyncio.Future[Rpc]]] = {}  # By the data to sign.
        self._seen: set[str] = set()
        self._topic: str | None = None  # The session's, once the wallet has approved it.
        self._settled = asyncio.Event()
        self._offered: list[tuple[int, Address]] = []  # Each account that can sign, by chain.
        self._active_chain: int | None = None
        self._running: asyncio.Task[None] | None = None

    @property
    def is_connected(self) -> bool:
        return self._settled.is_set() and self._running is not None and not self._running.done()

    async def propose(self) -> str:
        """The URI to show. It is a secret, since whoever has it can answer the proposal."""
        self._running = asyncio.create_task(self._relay.run())
        key, expiry = secrets.token_bytes(32), int(time.time()) + SCAN_S
        topic = self._listen(key)
        wanted = {
            "chains": [f"eip155:{chain}" for chain in _CHAINS],
            "methods": [_SIGN],
            "events": ["chainChanged", "accountsChanged"],
        }
        public_key = self._secret.public_key().public_bytes_raw().hex()
        proposal = {
            "relays": [{"protocol": "irn"}],
            "proposer": {"publicKey": public_key, "metadata": _METADATA},
            "requiredNamespaces": {},
            "optionalNamespaces": {"eip155": wanted},
            "pairingTopic": topic,
            "expiryTimestamp": expiry,
        }
        self._approval = self._request(topic, "wc_sessionPropose", proposal)
        await self._wait(self._relay.all_confirmed.wait(), _RELAY_S, "the relay did not answer")
        return f"wc:{topic}@2?relay-protocol=irn&symKey={key.hex()}&expiryTimestamp={expiry}"

    async def accounts(self) -> list[Address]:
        """Waits until a wallet has connected, and gives at least one account."""
        reply = await self._wait(self._approval, SCAN_S, "no wallet connected")
        if reply.error:
            message = f"the wallet refused to connect: {reply.error.reason}"
            raise MandateError("wallet-refused", message, RUN_AGAIN)
        if self._topic is None:
            theirs = messages.convert(reply.result, Approval).responder_public_key
            try:
                self._topic = self._listen(crypto.session_key(self._secret, theirs))
            except ValueError:
                raise messages.malformed("with an unusable key") from None
        await self._wait(self._settled.wait(), SCAN_S, "the wallet did not finish connecting")
        if not self._offered:
            message = "the wallet offers no Ethereum account that can sign typed data"
            raise MandateError("wallet-unsuitable", message, "use another wallet, or --via page")
        return list(dict.fromkeys(address for _, address in self._offered))

    async def sign(self, ask: Ask) -> Signed:
        """The owner's checked signature, for one of the session's chains."""
        require_owner(await self.accounts(), ask.owner)
        chains = [chain for chain, address in self._offered if address == ask.owner]
        chains.sort(key=lambda chain: (chain != self._active_chain, chain != ask.data.chain_id))
        # Some wallets sign only for their active chain and do not say which it is.
        for chain in chains[:2]:
            reply = await self._ask_on_chain(ask.on_chain(chain))
            if reply.error is None:
                self._active_chain = chain
                return take_wallet_signature(reply.result, ask.on_chain(chain))
            if _is_rejection(fault := reply.error):
                message = "the signature was rejected in the wallet"
                raise MandateError("wallet-refused", message, RUN_AGAIN)
        hint = f"switch the wallet to Arbitrum or Ethereum, then {RUN_AGAIN}"
        raise MandateError("wallet-error", f"the wallet could not sign: {fault.reason}", hint)

    async def close(self) -> None:
        """Tells the wallet that the session is over, if the relay can still be reached."""
        if self._running is None:
            return
        try:
            if self._topic and not self._running.done():
                self._request(
                    self._topic, "wc_sessionDelete", {"code": 6000, "message": "Finished"}
                )
                with suppress(MandateError):
                    await self._wait(
                        self._relay.all_confirmed.wait(), _FAREWELL_S, "it did not end"
                    )
        finally:
            self._running.cancel()
        await asyncio.gather(self._running, return_exceptions=True)

    async def _ask_on_chain(self, ask: Ask) -> Rpc:
        request = {
            "method": _SIGN,
            "params": [ask.owner, ask.data.to_bytes().decode()],
            "expiryTimestamp": int(time.time()) + SIGN_S,
        }
        params = {"chainId": f"eip155:{ask.data.chain_id}", "request": request}
        # A wallet shows its requests in turn, so after a resend the first copy may be answered.
        copies = self._copies.setdefault(ask.data.to_bytes(), [])
        copies.append(self._request(str(self._topic), "wc_sessionRequest", params))
        first = asyncio.wait(copies, return_when=asyncio.FIRST_COMPLETED)
        answered, _ = await self._wait(first, SIGN_S, "the wallet did not answer")
        copies.remove(reply := answered.pop())
        return reply.result()

    async def _wait(self, awaited: Awaitable[T], seconds: float, otherwise: str) -> T:
        """Raises whatever ends the session first, such as a hang-up or a malformed message."""
        assert self._running
        waiting = asyncio.ensure_future(awaited)
        try:
            await asyncio.wait(
                (waiting, self._running), timeout=seconds, return_when=asyncio.FIRST_COMPLETED
            )
            if waiting.done():
                return waiting.result()
            if self._running.done():
                self._running.result()
            raise MandateError("no-answer", f"{otherwise} within {seconds:g} seconds", RUN_AGAIN)
        finally:
            waiting.cancel()

    def _listen(self, key: bytes) -> str:
        topic = crypto.topic_of(key)
        self._keys[topic] = key
        self._relay.subscribe(topic)
        return topic

    def _request(self, topic: str, method: str, params: dict[str, Any]) -> asyncio.Future[Rpc]:
        number = next(self._ids)
        self._replies[number] = asyncio.get_running_loop().create_future()
        self._send(topic, {"id": number, "method": method, "params": params}, *_METHODS[method])
        return self._replies[number]

    def _send(self, topic: str, rpc: dict[str, Any], tag: int, ttl_s: int) -> None:
        envelope = crypto.encrypt(self._keys[topic], json.dumps({"jsonrpc": "2.0", **rpc}).encode())
        self._seen.add(envelope)  # In case the relay hands it back to us.
        wakes_the_phone = rpc.get("method") in ("wc_sessionPropose", "wc_sessionRequest")
        self._relay.publish(topic, envelope, tag, ttl_s, prompt=wakes_the_phone)

    def _receive(self, letter: Letter) -> None:
        if letter.message in self._seen:  # After a reconnection, the relay repeats its mail.
            return
        try:
            rpc = messages.decode(crypto.decrypt(self._keys[letter.topic], letter.message))
        except (KeyError, ValueError):
            raise messages.malformed("that was not sealed for this session") from None
        self._seen.add(letter.message)
        if rpc.method is None:
            if (reply := self._replies.pop(rpc.id, None)) and not reply.done():
                reply.set_result(rpc)
        elif letter.topic == self._topic and rpc.method in _METHODS:
            self._follow(rpc)
            tag, ttl_s = _METHODS[rpc.method]
            self._send(letter.topic, {"id": rpc.id, "result": True}, tag + 1, ttl_s)

    def _follow(self, call: Rpc) -> None:
        if call.method == "wc_sessionDelete":
            raise MandateError("wallet-hung-up", "the wallet ended the connection", RUN_AGAIN)
        if call.method in ("wc_sessionSettle", "wc_sessionUpdate"):
            self._offered = messages.convert(call.params, Grant).accounts_for(_SIGN)
            self._settled.set()
        elif call.method == "wc_sessionEvent":
            event = messages.convert(call.params, Notice).event
            if event.name == "chainChanged":
                with suppress(ValueError):  # Wallets send 1, "0x1" or "eip155:1".
                    self._active_chain = int(str(event.data).removeprefix("eip155:"), 0)


def _is_rejection(fault: Fault) -> bool:
    """Whether the person said no, in which case they are not asked again on another chain."""
    return fault.code in _REJECTED or bool(re.search("reject|denied|cancel", fault.message, re.I))
