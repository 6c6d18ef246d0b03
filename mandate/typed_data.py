"""Flat EIP-712 structs, laid out as QR wallets read them best."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

import msgspec

from mandate.errors import MandateError, printable
from mandate.ethereum import ZERO_ADDRESS, Address, Signature, keccak, parse_address, recover

DEFAULT_CHAIN_ID = 42161  # Arbitrum One, which QR wallets show by name.
_DOMAIN_FIELDS = {
    "name": "string",
    "version": "string",
    "chainId": "uint256",
    "verifyingContract": "address",
}
_WORD_OF_TYPE: dict[str, Callable[[Any], bytes]] = {
    "string": lambda text: keccak(text.encode()),
    "address": lambda address: int(address, 16).to_bytes(20).rjust(32, b"\0"),
    "uint64": lambda number: number.to_bytes(8).rjust(32, b"\0"),
    "uint256": lambda number: number.to_bytes(32),
}
_SafeInteger = Annotated[int, msgspec.Meta(ge=0, lt=2**53)]  # Wallets round larger JSON numbers.


@dataclass(frozen=True, slots=True)
class Schema:
    domain_name: str
    primary_type: str
    fields: Mapping[str, str]  # Name to "string", "address" or "uint64", in signing order.
    version: str = "1"  # The domain's.


class _Domain(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    name: str
    version: str
    chain_id: _SafeInteger
    verifying_contract: str


class _Document(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    primary_type: str
    message: dict[str, str | _SafeInteger]
    domain: _Domain
    types: dict[str, Any]


@dataclass(frozen=True, slots=True)
class TypedData:
    schema: Schema
    chain_id: int
    message: Mapping[str, Any]

    @classmethod
    def parse(cls, schema: Schema, document: object) -> Self:
        """Takes only the chain id and the values from `document`; the rest must be ours."""
        try:
            found = msgspec.convert(document, _Document)
            parsed = cls(schema, found.domain.chain_id, _read_message(schema, found.message))
        except (msgspec.ValidationError, MandateError) as error:
            reason = printable(str(error), 160)
            raise MandateError("malformed", f"{schema.primary_type}: {reason}") from None
        ours, theirs = parsed.to_json(), msgspec.to_builtins(found)
        for part in ("primaryType", "domain", "types"):
            if theirs[part] != ours[part]:
                raise MandateError("malformed", f"{schema.primary_type}: unexpected {part}")
        return parsed

    def to_json(self) -> dict[str, Any]:
        # The message comes before the types because AirGap Vault shows the JSON as it is.
        return {
            "primaryType": self.schema.primary_type,
            "message": {name: self.message[name] for name in self.schema.fields},
            "domain": {
                "name": self.schema.domain_name,
                "version": self.schema.version,
                "chainId": self.chain_id,
                "verifyingContract": ZERO_ADDRESS,
            },
            "types": {
                "EIP712Domain": _declare(_DOMAIN_FIELDS),
                self.schema.primary_type: _declare(self.schema.fields),
            },
        }

    def to_bytes(self) -> bytes:
        """The compact JSON that goes into a QR code."""
        return json.dumps(self.to_json(), separators=(",", ":")).encode()

    def digest(self) -> bytes:
        schema = self.schema
        domain = domain_hash(schema.domain_name, schema.version, self.chain_id)
        message = struct_hash(schema.primary_type, schema.fields, self.message)
        return keccak(b"\x19\x01" + domain + message)

    def signer(self, signature: Signature) -> Address | None:
        return recover(self.digest(), signature)


def domain_hash(name: str, version: str, chain_id: int) -> bytes:
    values = (name, version, chain_id, ZERO_ADDRESS)
    return struct_hash(
        "EIP712Domain", _DOMAIN_FIELDS, dict(zip(_DOMAIN_FIELDS, values, strict=True))
    )


def struct_hash(name: str, fields: Mapping[str, str], values: Mapping[str, Any]) -> bytes:
    """EIP-712's `hashStruct`. A property test holds it equal to that of eth_account."""
    declared = ",".join(f"{kind} {field}" for field, kind in fields.items())
    words = (_WORD_OF_TYPE[kind](values[field]) for field, kind in fields.items())
    return keccak(keccak(f"{name}({declared})".encode()) + b"".join(words))


def _declare(fields: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"name": name, "type": kind} for name, kind in fields.items()]


def _read_message(schema: Schema, message: Mapping[str, str | int]) -> dict[str, str | int]:
    # A key that the types lack is shown by some wallets and signed by none.
    for name in sorted(message.keys() ^ schema.fields.keys()):
        raise MandateError("malformed", f"{name} is {'unknown' if name in message else 'missing'}")
    values: dict[str, str | int] = {}
    for name, kind in schema.fields.items():
        value = message[name]
        if isinstance(value, int) != (kind == "uint64"):
            raise MandateError("malformed", f"{name} is not a {kind}")
        values[name] = parse_address(str(value)) if kind == "address" else value
    return values
