"""`/exchange`, as the venue's own clients speak it, signed with a client's stand-in key."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from guardian.signing.pipeline import Desk, Request, answer_of, refusal
from mandate.action_hash import agent_digest, connection_id
from mandate.actions import Action, parse_action
from mandate.errors import MandateError, printable
from mandate.ethereum import Signature, recover
from mandate.strict_json import load_json
from mandate.terms import DAY_MS, Network
from venue.shapes import Answer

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


async def exchange(desk: Desk, body: bytes) -> Answer:
    try:
        return await _exchange(desk, body)
    except MandateError as error:
        return refusal(error)


async def _exchange(desk: Desk, body: bytes) -> Answer:
    try:
        envelope = msgspec.convert(load_json(body, "the request", MAX_REQUEST_BYTES), _Envelope)
        packed = msgspec.msgpack.encode(envelope.action)  # In the order that the client hashed.
    except (msgspec.ValidationError, OverflowError) as error:
        raise MandateError("malformed", printable(str(error), 200)) from None
    vault = envelope.vault_address and "0x" + envelope.vault_address[-40:].lower()
    connection = connection_id(packed, envelope.nonce, vault, envelope.expires_after)
    client = _caller(desk, connection, envelope.signature)
    if client is None:
        parse_action(envelope.action)  # ccxt's unasked builder approval is signed another way.
        hint = "sign with the secret from `mandate client add`"
        raise MandateError("unknown-client", "the signer is no client of this guardian", hint)

    def build() -> Action:
        action = parse_action(envelope.action)
        _require_timely(envelope, desk.clock.now_ms())
        return action

    request = Request(
        client=client,
        asked=msgspec.json.encode(msgspec.structs.replace(envelope, signature=None)),
        build=build,
        vault_address=vault,
        key=f"{client} signed {connection[:16].hex()}",
        not_after_ms=envelope.expires_after,
    )
    return answer_of(await desk.submit(request))


def _caller(desk: Desk, connection: bytes, signed: _Signature | None) -> str | None:
    if signed is None:
        return None
    desk.standing.refresh()
    signature = Signature(int(signed.r, 16), int(signed.s, 16), signed.v)
    # The official SDK signs as testnet for every URL but one, so the mandate names the network.
    for network in (Network.TESTNET, Network.MAINNET):
        signer = recover(agent_digest(connection, network), signature)
        if client := desk.standing.client_by_address.get(signer or ""):
            return client
    return None


def _require_timely(envelope: _Envelope, now_ms: int) -> None:
    """Our fresh nonce would otherwise revive what the venue itself would call too old."""
    if not now_ms - 2 * DAY_MS < envelope.nonce < now_ms + DAY_MS:
        message = "the nonce is over two days behind, or a day ahead of, the venue's time"
        raise MandateError("bad-nonce", message, "check this computer's clock")
    if envelope.expires_after is not None and envelope.expires_after <= now_ms:
        raise MandateError("request-expired", "its expiresAfter has passed")
