"""Ethereum keystore files, checked before eth-account does the work they ask for."""

import unicodedata
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from mandate.errors import MandateError, printable
from mandate.ethereum import CURVE_ORDER
from mandate.strict_json import load_json

MAX_KEYSTORE_BYTES = 64 * 1024
MAX_SCRYPT_WORK = 2**23  # n * r * p: four times geth's standard, and 1 GiB at most.
MAX_PBKDF2_ROUNDS = 10_000_000

_Hex = Annotated[str, msgspec.Meta(pattern=r"^(?:[0-9a-fA-F]{2}){1,128}\Z")]
_Hex32 = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-fA-F]{64}\Z")]
# Old geth dropped the leading zero bytes of a key, so its ciphertext can be short.
_Key = Annotated[_Hex, msgspec.Meta(min_length=60, max_length=64)]
_Positive = Annotated[int, msgspec.Meta(gt=0)]


class _Derivation(msgspec.Struct):
    salt: _Hex
    dklen: Literal[32, 64]


class _Scrypt(_Derivation):
    n: _Positive
    r: _Positive
    p: _Positive

    def __post_init__(self) -> None:
        if self.n < 2 or self.n.bit_count() != 1:
            raise ValueError("n is not a power of two")

    def too_costly(self) -> bool:
        return self.n * self.r * self.p > MAX_SCRYPT_WORK or self.r * self.p > 1024


class _Pbkdf2(_Derivation):
    c: _Positive
    prf: Literal["hmac-sha256"]

    def too_costly(self) -> bool:
        return self.c > MAX_PBKDF2_ROUNDS


class _CipherParams(msgspec.Struct):
    iv: Annotated[_Hex, msgspec.Meta(max_length=32)]


class _Crypto(msgspec.Struct, tag_field="kdf"):
    cipher: Literal["aes-128-ctr"]
    cipherparams: _CipherParams
    ciphertext: _Key
    mac: _Hex32


class _ByScrypt(_Crypto, tag="scrypt"):
    kdfparams: _Scrypt


class _ByPbkdf2(_Crypto, tag="pbkdf2"):
    kdfparams: _Pbkdf2


class _File(msgspec.Struct):
    version: Literal[3]
    crypto: _ByScrypt | _ByPbkdf2


def read_keystore(path: Path) -> dict[str, Any]:
    """Only the fields that were checked: eth-account would prefer an unchecked `N` to `n`."""
    try:
        with open(path, "rb") as file:
            document = load_json(file.read(MAX_KEYSTORE_BYTES + 1), "it", MAX_KEYSTORE_BYTES)
        members = msgspec.convert(document, dict[str, Any])
        found = msgspec.convert({name.lower(): members[name] for name in members}, _File)
    except OSError as error:
        raise _unusable(f"cannot be read: {str(error.strerror).lower()}") from None
    except MandateError as error:
        raise _unusable(f"cannot be used: {error.message}") from None
    except msgspec.ValidationError as error:
        raise _unusable(
            f"is damaged or not a version 3 keystore: {printable(str(error), 120)}"
        ) from None
    if found.crypto.kdfparams.too_costly():
        raise _unusable("asks for more memory or time to unlock than we allow")
    return dict(msgspec.to_builtins(found))


def decrypt(document: dict[str, Any], password: str) -> bytes:
    from eth_account import Account  # Slow to import.

    # geth and cast take a password's bytes as typed; ethers normalises them first.
    for spelling in dict.fromkeys((password, unicodedata.normalize("NFKC", password))):
        try:
            secret = bytes(Account.decrypt(document, spelling)).rjust(32, b"\0")
        except ValueError:
            continue
        if not 0 < int.from_bytes(secret) < CURVE_ORDER:
            raise _unusable("holds no Ethereum key")
        return secret
    message = "wrong password, or the keystore file was changed"
    raise MandateError("wrong-password", message, "try again")


def _unusable(reason: str) -> MandateError:
    hint = "give an encrypted JSON keystore, such as `cast wallet import` or geth writes"
    return MandateError("bad-keystore", f"the keystore file {reason}", hint)
