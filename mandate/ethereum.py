"""Addresses and secp256k1 signatures."""

import re
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from typing import NewType, Self

import Crypto.Hash.keccak

from mandate.errors import MandateError

Address = NewType("Address", str)  # Always in its EIP-55 spelling, so `==` compares addresses.
ZERO_ADDRESS = Address("0x" + "0" * 40)
CURVE_ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141

# coincurve has no wheels past Python 3.13. eth-keys gives the same bytes, far more slowly.
HAS_COINCURVE = find_spec("coincurve") is not None
if HAS_COINCURVE:
    import coincurve
else:
    from eth_keys import datatypes as eth_keys
    from eth_keys import exceptions as eth_keys_errors


def keccak(data: bytes) -> bytes:
    return Crypto.Hash.keccak.new(digest_bits=256, data=data).digest()


@lru_cache(maxsize=256)
def address_from_bytes(raw: bytes) -> Address:
    digits = raw.hex()
    marks = keccak(digits.encode()).hex()
    cased = (d.upper() if mark >= "8" else d for d, mark in zip(digits, marks, strict=False))
    return Address("0x" + "".join(cased))


def address_of_point(point: bytes) -> Address:
    """The address of a 64-byte uncompressed public key."""
    return address_from_bytes(keccak(point)[12:])


def parse_address(text: str) -> Address:
    """Accepts all lower case, all upper case or a correct checksum.

    An error never repeats text that may be a private key.
    """
    if not re.fullmatch(r"0x[0-9a-fA-F]{40}", text):
        raise MandateError("bad-address", "an address is 0x and 40 hex digits", "copy it again")
    address = address_from_bytes(bytes.fromhex(text[2:]))
    if text[2:] not in (address[2:], text[2:].lower(), text[2:].upper()):
        raise MandateError(
            "bad-address", f"{text} fails its checksum, so it has a typo", "copy it again"
        )
    return address


@dataclass(frozen=True, slots=True)
class Signature:
    r: int
    s: int
    v: int  # 27 or 28

    @classmethod
    def from_bytes(cls, raw: bytes) -> Self:
        """Reads r, s and v, where wallets write v as 0 or 1, 27 or 28, or by EIP-155."""
        v = int.from_bytes(raw[64:])
        if not 65 <= len(raw) <= 72 or not (v in (0, 1, 27, 28) or v >= 35):
            raise MandateError("bad-signature", "that is not an Ethereum signature")
        parity = v if v < 2 else (v + 1) % 2
        return cls(int.from_bytes(raw[:32]), int.from_bytes(raw[32:64]), 27 + parity)

    def to_bytes(self) -> bytes:
        return self.r.to_bytes(32) + self.s.to_bytes(32) + bytes([self.v])

    def hex(self) -> str:
        return "0x" + self.to_bytes().hex()

    def wire(self) -> dict[str, str | int]:
        """The form that `/exchange` takes."""
        return {"r": f"0x{self.r:064x}", "s": f"0x{self.s:064x}", "v": self.v}


class SecretKey:
    """Signs any hash, so the agent's is kept inside `AgentKey`, which signs only approvals."""

    __slots__ = ("_fast", "_slow", "address", "point")

    def __init__(self, secret: bytes) -> None:
        if HAS_COINCURVE:
            self._fast = coincurve.PrivateKey(secret)
            self.point: bytes = self._fast.public_key.format(compressed=False)[1:]
        else:
            self._slow = eth_keys.PrivateKey(secret)
            self.point = self._slow.public_key.to_bytes()
        self.address = address_of_point(self.point)

    def sign(self, digest: bytes) -> Signature:
        if HAS_COINCURVE:
            return Signature.from_bytes(self._fast.sign_recoverable(digest, hasher=None))
        return Signature.from_bytes(self._slow.sign_msg_hash(digest).to_bytes())


def recover(digest: bytes, signature: Signature) -> Address | None:
    """Who signed `digest`, or None if nobody can have."""
    r, s, v = signature.r, signature.s, signature.v
    if not (0 < r < CURVE_ORDER and 0 < s < CURVE_ORDER and v in (27, 28)):
        return None
    raw = r.to_bytes(32) + s.to_bytes(32) + bytes([v - 27])
    if HAS_COINCURVE:
        try:
            key = coincurve.PublicKey.from_signature_and_message(raw, digest, hasher=None)
        except ValueError:
            return None
        return address_of_point(key.format(compressed=False)[1:])
    try:
        point = eth_keys.Signature(raw).recover_public_key_from_msg_hash(digest)
    except eth_keys_errors.BadSignature:
        return None
    return address_of_point(point.to_bytes())
