"""The digest that an agent signs for an action (the venue's "L1" scheme)."""

from mandate.ethereum import keccak
from mandate.terms import Network
from mandate.typed_data import domain_hash

# The EIP-712 domain and type never change, so they are hashed once.
_DOMAIN = domain_hash("Exchange", "1", 1337)
_AGENT_TYPE = keccak(b"Agent(string source,bytes32 connectionId)")
_STRUCT_HEAD = {
    Network.MAINNET: _AGENT_TYPE + keccak(b"a"),
    Network.TESTNET: _AGENT_TYPE + keccak(b"b"),
}


def connection_id(
    packed_action: bytes, nonce: int, vault_address: str | None, expires_after_ms: int | None
) -> bytes:
    vault = b"\0" if vault_address is None else b"\1" + bytes.fromhex(vault_address[-40:])
    expiry = b"" if expires_after_ms is None else b"\0" + expires_after_ms.to_bytes(8)
    return keccak(packed_action + nonce.to_bytes(8) + vault + expiry)


def agent_digest(connection: bytes, network: Network) -> bytes:
    return keccak(b"\x19\x01" + _DOMAIN + keccak(_STRUCT_HEAD[network] + connection))
