"""The accounts that a QR wallet's sync code offers."""

import hmac
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mandate.errors import MandateError
from mandate.ethereum import Address, address_of_point
from signer import cbor, keypath, kinds
from signer.keypath import Step
from signer.ur import UR

MAX_KEYS = 128
LISTED_PER_KEY = 10
SEARCHED_PER_KEY = 100
_HINT = "in the wallet's connect menu choose MetaMask, and scan the code it shows"
_ETHEREUM = [Step(44, True), Step(60, True)]
_PURPOSES_WITH_COIN = (44, 48, 49, 84, 86)
_USUAL_CHILDREN = [Step(0, False), Step(None, False)]


@dataclass(frozen=True, slots=True)
class Account:
    address: Address
    path: str
    fingerprint: int  # Identifies the wallet's master key in requests; 0 if it gave none.


@dataclass(frozen=True, slots=True, kw_only=True)
class Choice:
    """The question of which account is the owner, while any account may still be."""

    known: Account | Address | None = None  # The one that was paired earlier.
    problem: MandateError | None = None  # Why the last one could not be used.
    confirms: bool = True  # False to take the known account, or the first that a wallet offers.


class AnotherAccount(Exception):
    """The person was asked to sign, and wants to choose another account instead."""


def address_of(found: Account | Address) -> Address:
    return found.address if isinstance(found, Account) else found


def accounts_in(found: Sequence[kinds.Item], per_key: int = 5) -> list[Account]:
    """At least one account, with the first `per_key` of each extended key and no repeats."""
    accounts: dict[Address, Account] = {}
    for item in found:
        for key, fingerprint in _ethereum_keys(item):
            for account in _accounts_of(key, fingerprint, per_key):
                accounts.setdefault(account.address, account)
    if not accounts:
        raise MandateError("no-account", "the sync code holds no Ethereum account", _HINT)
    return list(accounts.values())


def _ethereum_keys(item: kinds.Item) -> Iterator[tuple[dict[int, Any], int]]:
    fields = kinds.fields_of(item, kinds.ONE_KEY + kinds.MANY_KEYS, _HINT)
    alone = isinstance(item, UR) and item.type in kinds.ONE_KEY
    keys = [fields] if alone else cbor.convert(fields.get(2), list[dict[int, Any]])
    if any(map(_is_private, keys)):
        raise kinds.private_key()
    if len(keys) > MAX_KEYS:
        raise MandateError("too-large", f"the sync code holds over {MAX_KEYS} keys", _HINT)
    fallback = 0 if alone else keypath.read_fingerprint(fields, 1)
    for key in keys:
        steps = keypath.read_steps(_part(key, 6))
        # A key offered alone may sit on a path of its maker's own, which names no coin.
        custom = alone and steps and steps[0].number not in _PURPOSES_WITH_COIN
        if custom or steps[:2] == _ETHEREUM:
            yield key, keypath.read_fingerprint(_part(key, 6), 2) or fallback


def _is_private(key: dict[int, Any]) -> bool:
    data = key.get(3)
    padded_secret = isinstance(data, bytes) and len(data) == 33 and data[0] == 0
    return key.get(1) is True or key.get(2) is True or padded_secret


def _part(key: dict[int, Any], number: int) -> dict[int, Any]:
    return cbor.optional(key, number, dict[int, Any]) or {}


def _accounts_of(key: dict[int, Any], fingerprint: int, count: int) -> Iterator[Account]:
    public, chain_code = cbor.convert(key.get(3), bytes), cbor.optional(key, 4, bytes) or b""
    origin, children = keypath.read_steps(_part(key, 6)), keypath.read_steps(_part(key, 7))
    if not children and chain_code and len(origin) != 5:
        children = _USUAL_CHILDREN
    underivable = len(chain_code) != 32 or any(step.hardened for step in children)
    if (children and underivable) or any(step.number is None for step in origin):
        raise cbor.damaged()
    for index in range(count if children else 1):
        wildcards = iter([index])
        numbers = [next(wildcards, 0) if number is None else number for number, _ in children]
        path = keypath.spell(origin + [Step(number, False) for number in numbers])
        yield Account(_derive(public, chain_code, numbers), path, fingerprint)


def _derive(public: bytes, chain_code: bytes, numbers: Sequence[int]) -> Address:
    """BIP-32 public derivation. No secret takes part, so timing does not matter."""
    from eth_keys.backends.native.jacobian import fast_add  # Slow to import.
    from eth_keys.datatypes import PrivateKey, PublicKey
    from eth_utils.exceptions import ValidationError

    try:
        key = PublicKey.from_compressed_bytes(public)
    except (ValueError, ValidationError):
        raise cbor.damaged() from None
    for number in numbers:
        mac = hmac.digest(chain_code, key.to_compressed_bytes() + number.to_bytes(4), "sha512")
        offset, chain_code = PrivateKey(mac[:32]).public_key, mac[32:]
        x, y = fast_add(_coordinates(key.to_bytes()), _coordinates(offset.to_bytes()))
        key = PublicKey(x.to_bytes(32) + y.to_bytes(32))
    return address_of_point(key.to_bytes())


def _coordinates(point: bytes) -> tuple[int, int]:
    return int.from_bytes(point[:32]), int.from_bytes(point[32:])
