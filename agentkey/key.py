"""The agent key. It signs actions of the closed list, never a hash or a message."""

import secrets
from typing import Self

import msgspec

from mandate.action_hash import agent_digest, connection_id
from mandate.actions import Action
from mandate.ethereum import CURVE_ORDER, HAS_COINCURVE, Signature, address_of_point
from mandate.terms import Network

if HAS_COINCURVE:
    import coincurve
else:
    from eth_keys import datatypes as eth_keys

_pack = msgspec.msgpack.Encoder().encode


def random_secret() -> bytes:
    return (1 + secrets.randbelow(CURVE_ORDER - 1)).to_bytes(32)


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

    def sign(
        self,
        action: Action,
        network: Network,
        nonce: int,
        vault_address: str | None = None,
        expires_after_ms: int | None = None,
    ) -> Signature:
        if not isinstance(action, Action):
            raise TypeError("an agent key signs only the actions of the closed list")
        connection = connection_id(_pack(action), nonce, vault_address, expires_after_ms)
        digest = agent_digest(connection, network)
        if HAS_COINCURVE:
            return Signature.from_bytes(self._fast.sign_recoverable(digest, hasher=None))
        return Signature.from_bytes(self._slow.sign_msg_hash(digest).to_bytes())
