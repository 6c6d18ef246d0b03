"""Names the kind of a scanned item without quoting it, since it may be a secret."""

from typing import Any

from mandate.errors import MandateError
from mandate.ethereum import Signature
from signer import cbor
from signer.ur import UR

Item = UR | Signature | bytes  # The bytes are a JSON file.

REQUEST = "eth-sign-request"
ANSWER = "eth-signature"
ONE_KEY = ("crypto-hdkey", "hdkey")
MANY_KEYS = ("crypto-account", "account", "account-descriptor", "crypto-multi-accounts")
_SECRETS = ("seed", "bip39", "sskr", "eckey", "prvkeys")
_NAMES = {
    REQUEST: "a request to sign",
    ANSWER: "a signature",
    "crypto-psbt": "a Bitcoin transaction",
    "crypto-output": "a Bitcoin wallet's export",
    "bytes": "a code for a wallet maker's own app",
    **dict.fromkeys(ONE_KEY + MANY_KEYS, "a wallet's sync code"),
}


def private_key() -> MandateError:
    return MandateError(
        "private-key",
        "that looks like a private key or recovery phrase; it was not stored",
        "only a wallet's public sync code and its signatures belong here; if that secret guards"
        " funds, move them, since it has now been on this computer",
    )


def fields_of(item: Item, types: tuple[str, ...], hint: str) -> dict[int, Any]:
    """The CBOR map of a UR that has one of `types`."""
    if not isinstance(item, UR):
        found = "a JSON file" if isinstance(item, bytes) else "a signature"
    elif item.type in types:
        return cbor.load(item.cbor, dict[int, Any])
    elif item.type.removeprefix("crypto-") in _SECRETS:
        raise private_key()
    else:
        found = _NAMES.get(item.type, "a code of an unknown type")
    raise MandateError("wrong-type", f"that is {found}, not {_NAMES[types[0]]}", hint)
