"""The agent key under a password: Argon2id, then AES-256-GCM."""

import secrets
import unicodedata
from contextlib import suppress
from typing import Annotated, Literal

import msgspec
from argon2.low_level import Type, hash_secret_raw
from Crypto.Cipher import AES
from msgspec import Meta

from agentkey.hardening import lock_memory
from agentkey.key import AgentKey, random_secret
from mandate.errors import MandateError
from mandate.ethereum import Address
from mandate.terms import Network

MIN_PASSWORD_LENGTH = 12
MAX_PASSWORD_LENGTH = 1024
_TAG_BYTES = 16


class SealCost(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    # Capped when read: the file is authenticated only after Argon2 has run with these numbers.
    memory_kib: Annotated[int, Meta(ge=128, le=1024 * 1024)]
    passes: Annotated[int, Meta(ge=1, le=10)]
    lanes: Annotated[int, Meta(ge=1, le=16)]


STANDARD_COST = SealCost(memory_kib=256 * 1024, passes=3, lanes=4)
UNSAFE_COST_FOR_TESTS = SealCost(memory_kib=128, passes=1, lanes=1)


class SealedKey(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    format: Literal["agent-mandate-key/1"]
    agent: Address
    argon2id: SealCost
    salt: Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]
    nonce: Annotated[str, Meta(pattern=r"^[0-9a-f]{24}\Z")]
    ciphertext: Annotated[str, Meta(pattern=r"^[0-9a-f]{96}\Z")]


def seal_new_key(
    password: str, owner: Address, network: Network, cost: SealCost = STANDARD_COST
) -> SealedKey:
    """Makes a random key, which leaves this function only under its seal."""
    require_good_password(password)
    secret, salt, nonce = random_secret(), secrets.token_bytes(16), secrets.token_bytes(12)
    agent = AgentKey(secret).address
    cipher = AES.new(_derive(password, salt, cost), AES.MODE_GCM, nonce=nonce)
    cipher.update(_bound(owner, network, agent))
    return SealedKey(
        format="agent-mandate-key/1",
        agent=agent,
        argon2id=cost,
        salt=salt.hex(),
        nonce=nonce.hex(),
        ciphertext=b"".join(cipher.encrypt_and_digest(secret)).hex(),
    )


def unseal(sealed: SealedKey, password: str, owner: Address, network: Network) -> AgentKey:
    salt, nonce, body = map(bytes.fromhex, (sealed.salt, sealed.nonce, sealed.ciphertext))
    cipher = AES.new(_derive(password, salt, sealed.argon2id), AES.MODE_GCM, nonce=nonce)
    cipher.update(_bound(owner, network, sealed.agent))
    with suppress(ValueError):
        key = AgentKey(cipher.decrypt_and_verify(body[:-_TAG_BYTES], body[-_TAG_BYTES:]))
        if key.address == sealed.agent:
            lock_memory()
            return key
    raise MandateError(
        "wrong-password",
        "wrong password, or the key file was changed",
        "try again; if the password is lost, `mandate rotate` makes a new key without it",
    )


def require_good_password(password: str) -> None:
    if not MIN_PASSWORD_LENGTH <= len(_normal(password)) <= MAX_PASSWORD_LENGTH:
        message = f"a password has {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH} characters"
        raise MandateError("weak-password", message, "four random words will do")


def _normal(password: str) -> str:
    return unicodedata.normalize("NFKC", password)


def _derive(password: str, salt: bytes, cost: SealCost) -> bytes:
    secret = _normal(password).encode(errors="surrogatepass")
    return hash_secret_raw(secret, salt, cost.passes, cost.memory_kib, cost.lanes, 32, Type.ID)


def _bound(owner: Address, network: Network, agent: Address) -> bytes:
    # The owner is authenticated too, so the key cannot be unsealed if someone replaces the owner.
    return f"agent-mandate-key/1 {owner} {network} {agent}".lower().encode()
