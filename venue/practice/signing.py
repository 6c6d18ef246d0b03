"""Who signed a request, worked out from the venue's own encoding of it."""

import msgspec

from mandate.ethereum import Signature, keccak, recover
from venue.practice.actions import Approval, ApproveAgent, ApproveBuilderFee, Envelope
from venue.practice.wire import NOBODY

DOMAIN = keccak(
    b"EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)"
)
AGENT = keccak(b"Agent(string source,bytes32 connectionId)")
APPROVE_AGENT = keccak(
    b"HyperliquidTransaction:ApproveAgent"
    b"(string hyperliquidChain,address agentAddress,string agentName,uint64 nonce)"
)
APPROVE_BUILDER_FEE = keccak(
    b"HyperliquidTransaction:ApproveBuilderFee"
    b"(string hyperliquidChain,string maxFeeRate,address builder,uint64 nonce)"
)


def _text(value: str) -> bytes:
    return keccak(value.encode())


def _word(digits: str) -> bytes:
    return int(digits, 16).to_bytes(32)


def _domain(name: str, chain_id: int) -> bytes:
    return keccak(DOMAIN + _text(name) + _text("1") + chain_id.to_bytes(32) + _word(NOBODY))


L1_DOMAIN = _domain("Exchange", 1337)
TESTNET_SOURCE = _text("b")


def connection_id(envelope: Envelope) -> bytes:
    vault, expiry = envelope.vault_address, envelope.expires_after
    return keccak(
        msgspec.msgpack.encode(envelope.action)
        + envelope.nonce.to_bytes(8)
        + (b"\x00" if vault is None else b"\x01" + bytes.fromhex(vault[2:]))
        + (b"" if expiry is None else b"\x00" + expiry.to_bytes(8))
    )


def _approval_digest(action: Approval, type_hash: bytes, fields: bytes) -> bytes:
    domain = _domain("HyperliquidSignTransaction", int(action.signature_chain_id, 16))
    struct = type_hash + _text(action.hyperliquid_chain) + fields + action.nonce.to_bytes(32)
    return keccak(b"\x19\x01" + domain + keccak(struct))


def _digest(envelope: Envelope) -> bytes:
    action = envelope.action
    if isinstance(action, ApproveAgent):
        fields = _word(action.agent_address) + _text(action.agent_name or "")
        return _approval_digest(action, APPROVE_AGENT, fields)
    if isinstance(action, ApproveBuilderFee):
        fields = _text(action.max_fee_rate) + _word(action.builder)
        return _approval_digest(action, APPROVE_BUILDER_FEE, fields)
    struct = keccak(AGENT + TESTNET_SOURCE + connection_id(envelope))
    return keccak(b"\x19\x01" + L1_DOMAIN + struct)


def signer_of(envelope: Envelope) -> str | None:
    wire = envelope.signature
    signer = recover(_digest(envelope), Signature(int(wire.r, 16), int(wire.s, 16), wire.v))
    return signer and signer.lower()
