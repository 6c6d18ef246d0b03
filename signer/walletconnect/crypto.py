"""WalletConnect's topics, envelopes, session keys and relay tokens."""

import base64
import hashlib
import json
import secrets

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

_BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
_ED25519_MULTICODEC = b"\xed\x01"
_ENVELOPE_TYPE = b"\0"  # Type 0: both sides already have the key.
_NONCE_BYTES = 12
_TOKEN_LIFE_S = 86_400


def topic_of(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()


def encrypt(key: bytes, content: bytes) -> str:
    nonce = secrets.token_bytes(_NONCE_BYTES)
    sealed = ChaCha20Poly1305(key).encrypt(nonce, content, None)
    return base64.b64encode(_ENVELOPE_TYPE + nonce + sealed).decode()


def decrypt(key: bytes, envelope: str) -> bytes:
    """Raises ValueError unless the envelope was sealed with this key."""
    raw = base64.b64decode(envelope, validate=True)
    if not raw.startswith(_ENVELOPE_TYPE):
        raise ValueError("the envelope is of another type")
    nonce, sealed = raw[1 : 1 + _NONCE_BYTES], raw[1 + _NONCE_BYTES :]
    try:
        return ChaCha20Poly1305(key).decrypt(nonce, sealed, None)
    except InvalidTag:
        raise ValueError("the envelope does not open") from None


def session_key(ours: X25519PrivateKey, theirs_hex: str) -> bytes:
    """Raises ValueError if `theirs_hex` is not a usable public key."""
    shared = ours.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(theirs_hex)))
    return HKDF(SHA256(), length=32, salt=None, info=None).derive(shared)


def relay_token(relay_url: str, now_s: int) -> str:
    """A JWT under a throwaway key. The relay keeps a client's mail under that key's name."""
    key = Ed25519PrivateKey.generate()
    claims = {
        "iss": "did:key:z" + _base58(_ED25519_MULTICODEC + key.public_key().public_bytes_raw()),
        "sub": secrets.token_hex(32),
        "aud": relay_url,
        "iat": now_s,
        "exp": now_s + _TOKEN_LIFE_S,
    }
    parts = ({"alg": "EdDSA", "typ": "JWT"}, claims)
    signed = ".".join(_base64url(json.dumps(part).encode()) for part in parts)
    return f"{signed}.{_base64url(key.sign(signed.encode()))}"


def _base58(data: bytes) -> str:
    """For data whose first byte is not zero."""
    number, text = int.from_bytes(data), ""
    while number:
        number, digit = divmod(number, len(_BASE58))
        text = _BASE58[digit] + text
    return text


def _base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
