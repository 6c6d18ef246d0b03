"""The agent key. It signs only a request that was approved and recorded, never a bare hash."""

import secrets
from typing import Any, Self

import msgspec

from mandate.action_hash import agent_digest, connection_id
from mandate.actions import Action
from mandate.ethereum import CURVE_ORDER, HAS_COINCURVE, Signature, address_of_point
from mandate.terms import Network
from mandate.verdict import Approved

if HAS_COINCURVE:
    import coincurve
else:
    from eth_keys import datatypes as eth_keys

_pack = msgspec.msgpack.Encoder().encode


def random_secret() -> bytes:
    return (1 + secrets.randbelow(CURVE_ORDER - 1)).to_bytes(32)


class Recorded(msgspec.Struct, frozen=True):
    """An approval that the journal holds. Only the guardian's signing pipeline makes one."""

    approved: Approved
    nonce: int
    network: Network


class AgentKey:
    __slots__ = ("_fast", "_slow", "address")

    def __init__(self, secret: bytes) -> None:
        if HAS_COINCURVE:
            self._fast = coincurve.PrivateKey(secret)
            point = self._fast.public_key.format(compressed=False)[1:]
        else:
            self._slow = eth_keys.PrivateKey(secret)
            point = self._slow.public_key.to_bytes()
        self.address = address_of_point(point)

    def __repr__(self) -> str:
        return f"AgentKey({self.address})"

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        raise TypeError("an agent key is stored only under its seal")

    def sign(self, request: Recorded) -> dict[str, Any]:
        """The body to post to the venue's `/exchange`."""
        approved = request.approved if isinstance(request, Recorded) else None
        if not (approved and approved.needs_sending and isinstance(approved.action, Action)):
            raise TypeError("an agent key signs only approved actions of the closed list")
        action, vault, expiry = approved.action, approved.vault_address, approved.expires_ms
        connection = connection_id(_pack(action), request.nonce, vault, expiry)
        digest = agent_digest(connection, request.network)
        if HAS_COINCURVE:
            signature = self._fast.sign_recoverable(digest, hasher=None)
        else:
            signature = self._slow.sign_msg_hash(digest).to_bytes()
        return {
            "action": action,
            "nonce": request.nonce,
            "signature": Signature.from_bytes(signature).wire(),
            "vaultAddress": vault,
            "expiresAfter": expiry,
        }
