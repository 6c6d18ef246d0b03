"""JSON that can be read only one way."""

import json
from collections.abc import Iterable
from typing import Any

import msgspec

from mandate.errors import MandateError, printable

MAX_DEPTH = 16


def load_json(data: bytes | str, what: str, max_bytes: int) -> Any:
    """Parses `data`, or raises `malformed`. `what` names it in the message: "the request"."""
    if len(data) > max_bytes:
        raise MandateError("malformed", f"{what} is larger than {max_bytes // 1024} KiB")
    try:
        value = json.loads(data, object_pairs_hook=_unique_keys, parse_constant=_no_constant)
        _require_shallow([value], MAX_DEPTH)
        msgspec.json.encode(value)  # A lone surrogate parses, yet can be neither hashed nor stored.
    except RecursionError:
        raise MandateError("malformed", f"{what} is nested over {MAX_DEPTH} deep") from None
    except ValueError as error:
        reason = printable(str(error), 120)
        raise MandateError("malformed", f"{what} is not valid JSON: {reason}") from None
    return value


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Two readers may each keep a different copy of a repeated key.
    members = dict(pairs)
    if len(members) != len(pairs):
        raise ValueError("an object repeats a key")
    return members


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")


def _require_shallow(members: Iterable[Any], depth_left: int) -> None:
    for member in members:
        if isinstance(member, (dict, list)):
            if depth_left == 0:
                raise RecursionError
            _require_shallow(
                member.values() if isinstance(member, dict) else member, depth_left - 1
            )
