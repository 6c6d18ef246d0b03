"""The suite's throwaway keys. They sign for Testnet only, so Mainnet can use nothing they sign."""

import json
import os
import secrets
from pathlib import Path
from typing import Any, Self

import msgspec

from mandate.action_hash import agent_digest, connection_id
from mandate.approvals import Signed
from mandate.errors import MandateError
from mandate.ethereum import SecretKey
from mandate.terms import Network
from mandate.typed_data import TypedData


class ThrowawayKey:
    def __init__(self, secret: bytes) -> None:
        self._secret, self._key = secret, SecretKey(secret)
        self.address = self._key.address

    @classmethod
    def random(cls) -> Self:
        return cls(secrets.token_bytes(32))

    def save(self, path: Path, password: str) -> None:
        """Writes a standard keystore file, and never over another file."""
        from eth_account import Account  # Slow to import.

        text = json.dumps(Account.encrypt(self._secret, password))
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())

    def sign_action(
        self, action: dict[str, Any], nonce: int, expires_ms: int | None
    ) -> dict[str, Any]:
        connection = connection_id(msgspec.msgpack.encode(action), nonce, None, expires_ms)
        wire = self._key.sign(agent_digest(connection, Network.TESTNET)).wire()
        return {"action": action, "nonce": nonce, "signature": wire, "expiresAfter": expires_ms}

    def sign_typed(self, data: TypedData) -> Signed:
        named = data.message.get("hyperliquidChain") or data.message.get("network")
        if named not in (Network.TESTNET.chain, Network.TESTNET.label):
            raise MandateError("mainnet-refused", "the conformance suite signs for Testnet only")
        return Signed(data, self._key.sign(data.digest()))
