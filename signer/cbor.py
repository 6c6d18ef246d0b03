"""CBOR from outside, as plain values of an expected shape."""

from collections.abc import Callable
from typing import Any, TypeVar

import cbor2
import msgspec

from mandate.errors import MandateError

MAX_DEPTH = 16
T = TypeVar("T")


class _Untagged(dict[int, Callable[[Any, bool], Any]]):
    """Drops every tag. Wallets disagree on tag numbers, and cbor2's own handlers would let
    untrusted input build cyclic values and compile regular expressions."""

    def __missing__(self, tag: int) -> Callable[[Any, bool], Any]:
        return lambda value, immutable: value


def damaged() -> MandateError:
    return MandateError("bad-code", "the code is damaged or cut short", "scan or copy it again")


def load(data: bytes, shape: type[T]) -> T:
    try:
        value = cbor2.loads(
            data, semantic_decoders=_Untagged(), max_depth=MAX_DEPTH, allow_duplicate_keys=False
        )
    except cbor2.CBORDecodeError:
        raise damaged() from None
    return convert(value, shape)


def convert(value: object, shape: type[T]) -> T:
    try:
        return msgspec.convert(value, shape, builtin_types=[bytes])
    except msgspec.ValidationError:
        raise damaged() from None


def optional(fields: dict[int, Any], key: int, shape: type[T]) -> T | None:
    return None if fields.get(key) is None else convert(fields[key], shape)
