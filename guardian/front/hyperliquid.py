"""`/exchange` in the venue's own format, with requests signed by a client's secret."""

from collections.abc import Callable
from functools import cache, partial
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from account.shapes import Answer
from guardian.front.access import Access
from guardian.request import Request, refusal
from mandate.action_hash import agent_digest, connection_id
from mandate.actions import Action, parse_action
from mandate.errors import MandateError, printable
from mandate.ethereum import Signature, recover
from mandate.strict_json import load_json
from mandate.terms import Network

MAX_REQUEST_BYTES = 128 * 1024
_Word = Annotated[str, Meta(pattern=r"^0x[0-9a-fA-F]{1,64}\Z")]
_UnixMs = Annotated[int, Meta(ge=1, le=2**63 - 1)]


class _Signature(msgspec.Struct, forbid_unknown_fields=True):
    r: _Word
    s: _Word
    v: int


class _Envelope(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    action: dict[str, Any]
    nonce: _UnixMs
    signature: _Signature | None
    vault_address: Annotated[str, Meta(pattern=r"^(0x)?[0-9a-fA-F]{40}\Z")] | None = None
    expires_after: _UnixMs | None = None


async def exchange(access: Access, body: bytes) -> Answer:
    try:
        request = signed_request(access, load_json(body, "the request", MAX_REQUEST_BYTES))
        return (await access.submit(request)).reply()
    except MandateError as error:
        return refusal(error)


def signed_request(access: Access, sent: object) -> Request:
    """Finds the client who signed what was `sent`, by HTTP or over a websocket."""
    try:
        envelope = msgspec.convert(sent, _Envelope)
        build = cache(partial(parse_action, envelope.action))
        encodings = _encodings(envelope.action, build)
    except (msgspec.ValidationError, OverflowError) as error:
        raise MandateError("malformed", printable(str(error), 200)) from None
    vault = envelope.vault_address and "0x" + envelope.vault_address[-40:].lower()
    hashes = [
        connection_id(each, envelope.nonce, vault, envelope.expires_after) for each in encodings
    ]
    client = next(filter(None, (_caller(access, h, envelope.signature) for h in hashes)), None)
    if client is None:
        build()  # ccxt's unasked builder approval is signed another way.
        hint = "sign with the secret from `mandate client add`"
        raise MandateError("unknown-client", "the signer is no client of this guardian", hint)

    asked = msgspec.json.encode(msgspec.structs.replace(envelope, signature=None))
    access.require_no_secret(asked)
    # The canonical hash names the request, so a copy with its keys moved is not a second order.
    key = f"{client} signed {hashes[0][:16].hex()}"
    return Request(
        client=client,
        asked=asked,
        build=build,
        vault_address=vault,
        idempotency_key=key,
        nonce=envelope.nonce,
        expires_ms=envelope.expires_after,
    )


def _encodings(action: dict[str, Any], build: Callable[[], Action]) -> list[bytes]:
    """What a client may have hashed: the venue's canonical form, or the action as it was sent.

    The Rust SDK hashes the first, and then sends its keys sorted.
    """
    as_sent = msgspec.msgpack.encode(action)
    try:
        canonical = msgspec.msgpack.encode(build())
    except MandateError:  # It is refused whoever signed it.
        return [as_sent]
    return [canonical] if canonical == as_sent else [canonical, as_sent]


def _caller(access: Access, connection: bytes, signed: _Signature | None) -> str | None:
    if signed is None:
        return None
    signature = Signature(int(signed.r, 16), int(signed.s, 16), signed.v)
    # The official SDK signs as testnet for every URL but one, so the mandate names the network.
    for network in (Network.TESTNET, Network.MAINNET):
        signer = recover(agent_digest(connection, network), signature)
        if client := access.client_with_address(signer or ""):
            return client
    return None
