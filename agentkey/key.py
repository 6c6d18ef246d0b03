"""The agent key. It signs only a request that was approved and recorded, never a bare hash."""

import secrets
from typing import Any, Self

import msgspec

from mandate.action_hash import agent_digest, connection_id
from mandate.actions import Action
from mandate.ethereum import CURVE_ORDER, SecretKey
from mandate.terms import Network
from mandate.verdict import Approved

_pack = msgspec.msgpack.Encoder().encode


def random_secret() -> bytes:
    return (1 + secrets.randbelow(CURVE_ORDER - 1)).to_bytes(32)


class Recorded(msgspec.Struct, frozen=True):
    """An approval that the journal holds. Only the guardian's signing pipeline makes one."""

    approved: Approved
    nonce: int
    network: Network


class AgentKey:
    __slots__ = ("_key", "address")

    def __init__(self, secret: bytes) -> None:
        self._key = SecretKey(secret)
        self.address = self._key.address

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
        signature = self._key.sign(agent_digest(connection, request.network))
        return {
            "action": action,
            "nonce": request.nonce,
            "signature": signature.wire(),
            "vaultAddress": vault,
            "expiresAfter": expiry,
        }
