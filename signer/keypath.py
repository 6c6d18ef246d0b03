"""BIP-32 paths as text and as ERC-4527's crypto-keypath."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from cbor2 import CBORTag

from signer import cbor

STANDARD_PATH = "m/44'/60'/0'/0/0"
MAX_STEPS = 12


class Step(NamedTuple):
    number: int | None  # None is the wildcard.
    hardened: bool


def spell(steps: Sequence[Step]) -> str:
    return "/".join(["m", *(str(number) + "'" * hardened for number, hardened in steps)])


def encode(path: str, fingerprint: int) -> CBORTag:
    """A fingerprint of 0 means that there is none, and is left out."""
    components: list[int] = []
    for step in path.split("/")[1:]:
        components += [int(step.rstrip("'")), step.endswith("'")]
    return CBORTag(304, {1: components, 2: fingerprint} if fingerprint else {1: components})


def read_steps(keypath: dict[int, Any]) -> list[Step]:
    components = cbor.optional(keypath, 1, list[Any]) or []
    if len(components) == 1:  # Keycard Shell leaves a lone wildcard's index out.
        components = [[], *components]
    if len(components) % 2 or len(components) > 2 * MAX_STEPS:
        raise cbor.damaged()
    return [
        Step(None if index == [] else _whole(index, 2**31), cbor.convert(hardened, bool))
        for index, hardened in zip(components[::2], components[1::2], strict=True)
    ]


def read_fingerprint(fields: dict[int, Any], key: int) -> int:
    return _whole(fields.get(key) or 0, 2**32)


def _whole(value: object, bound: int) -> int:
    if type(value) is not int or not 0 <= value < bound:
        raise cbor.damaged()
    return value
