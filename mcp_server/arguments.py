"""A tool's input schema, made from the API's request types, and the check of argument names."""

import re
from contextlib import suppress
from typing import Any

import msgspec

from mandate.errors import MandateError, printable


def flat_schema(*kinds: type[msgspec.Struct], optional: tuple[str, ...] = ()) -> dict[str, Any]:
    """One object with no reference and no union, since some hosts and models reject both."""
    properties: dict[str, Any] = {}
    required = []
    for kind in kinds:
        found = msgspec.json.schema(kind)["$defs"][kind.__name__]
        properties |= {name: _flat(each) for name, each in found["properties"].items()}
        required += [name for name in found["required"] if name not in optional]
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


def _flat(schema: dict[str, Any]) -> dict[str, Any]:
    """Of a union, the first form is offered. Every choice in the API is a string."""
    merged = {"type": "string", **schema.get("anyOf", [{}])[0], **schema}
    return {key: value for key, value in merged.items() if key not in ("anyOf", "examples")}


def checked(arguments: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    """Refuses what the SDK would drop in silence, such as a misspelt `stoploss`."""
    known = schema["properties"]
    if unknown := [f"`{printable(name, 40)}`" for name in arguments if name not in known]:
        message = f"this tool has no argument {' or '.join(unknown[:5])}, so nothing was done"
        hint = f"call it again; its arguments are {', '.join(known)}"
        raise MandateError("malformed", message, hint if known else "call it with no argument")
    given = {
        name: value
        for name, value in arguments.items()
        if value not in (None, "") and (name in schema["required"] or not _is_filler(name, value))
    }
    if missing := [name for name in schema["required"] if name not in given]:
        hint = "call preview_order first" if "ticket" in missing else "call it again with them all"
        raise MandateError("malformed", f"the arguments lack `{'`, `'.join(missing)}`", hint)
    return {name: _as_declared(value, known[name]["type"]) for name, value in given.items()}


def _is_filler(name: str, value: Any) -> bool:
    """Some hosts make a model fill in every argument, also those that it does not mean.

    A `percent` of 0 is no filler: left out, it would close everything.
    """
    text = str(value).strip().lower()
    is_zero = re.fullmatch(r"0+(\.0*)?", text) is not None and name != "percent"
    return is_zero or text in ("", "null", "none", "undefined")


def _as_declared(value: Any, kind: str) -> Any:
    """Models and hosts add and drop quotes, and the API's own answers give an oid as a number."""
    if kind == "string":
        return str(value) if type(value) in (int, float) else value
    with suppress(msgspec.ValidationError):  # The route's own type then says what is wrong.
        return msgspec.convert(value, int if kind == "integer" else bool, strict=False)
    return value
