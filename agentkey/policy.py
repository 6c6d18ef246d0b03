"""`policy.toml`: local limits, for the account and for each client, that can only narrow."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from agentkey.home import Home
from mandate.errors import MandateError, printable
from mandate.limits import LIMITS, NAME_OF_FLAG, Narrowing

POLICY = "policy.toml"
VERSION = 1
_NO_NARROWING = Narrowing()
_NEW_FILE = f"""\
# Local limits. They narrow the signed mandate and cannot widen it. Edits apply at once.
version = {VERSION}
"""


@dataclass(frozen=True, slots=True)
class Policy:
    text: str | None = None  # None when there is no file.
    account: Narrowing = _NO_NARROWING
    clients: Mapping[str, Narrowing] = field(default_factory=dict)

    def of_client(self, name: str | None) -> Narrowing:
        return self.clients.get(name or "", _NO_NARROWING)

    def strays(self, clients: Iterable[str]) -> list[str]:
        """A warning for each section that names none of `clients`, as a misspelt one would."""
        names = sorted(self.clients.keys() - clients)
        return [f"[clients.{printable(n, 40)}] names no client, so it limits nobody" for n in names]


def read_policy(home: Home) -> Policy:
    if (data := home.read(POLICY)) is None:
        return Policy()
    try:
        return parse_policy(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        fault = "it is not UTF-8" if isinstance(error, UnicodeError) else printable(str(error), 200)
        hint = "nothing opens until you mend or delete it"
        raise MandateError("bad-policy", f"{home.path / POLICY}: {fault}", hint) from None


def parse_policy(text: str) -> Policy:
    if not text.strip():  # What a crash, or an editor halfway through saving, leaves behind.
        raise ValueError("it is empty")
    table = tomllib.loads(text, parse_float=str)
    if str(table.pop("version", VERSION)) != str(VERSION):
        raise ValueError(f"its version is not {VERSION}")
    sections = table.pop("clients", {})
    if not isinstance(sections, dict) or not all(isinstance(s, dict) for s in sections.values()):
        raise ValueError("each client needs a section such as [clients.NAME]")
    clients = {name.lower(): _narrowing(section) for name, section in sections.items()}
    if len(clients) != len(sections):
        raise ValueError("two sections name the same client")
    return Policy(text, _narrowing(table), clients)


def _key(written: str) -> str:
    return written.lower().replace("_", "-")


def _narrowing(table: dict[str, Any]) -> Narrowing:
    values = {}
    for written, value in table.items():
        # If a misspelt limit were ignored, its owner would believe that it is enforced.
        if (name := NAME_OF_FLAG.get(_key(written))) is None:
            raise ValueError(f"{written} is not one of {', '.join(NAME_OF_FLAG)} or [clients.NAME]")
        if name in values:
            raise ValueError(f"{written} is set twice")
        if name == "markets" and isinstance(value, list):
            value = ", ".join(map(str, value))
        try:
            values[name] = LIMITS[name].unit.parse(str(value))
        except MandateError as error:
            raise ValueError(f"{written}: {error.message}; {error.hint}") from None
    return Narrowing(**values)


def edit_policy(home: Home, client: str | None, changes: Mapping[str, Any]) -> None:
    """Sets limits, or removes those that are None, and keeps the owner's comments."""
    import tomlkit

    with home.editing():
        document = tomlkit.parse(read_policy(home).text or _NEW_FILE)
        document.setdefault("version", VERSION)
        table: Any = document
        if client is not None:
            sections = document.setdefault("clients", tomlkit.table(is_super_table=True))
            written = next((name for name in sections if name.lower() == client), client)
            table = sections.setdefault(written, tomlkit.table())
        for name, value in changes.items():
            key = next((k for k in table if _key(k) == LIMITS[name].flag), LIMITS[name].flag)
            if value is None:
                table.pop(key, None)
            else:
                table[key] = LIMITS[name].show(value)
        home.write(POLICY, tomlkit.dumps(document).encode())
