"""`policy.toml`: local limits, for the account and for each client, that can only narrow."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from agentkey.clients import GUARDIAN
from agentkey.home import Home
from mandate.errors import MandateError, printable
from mandate.limits import LIMITS, NAME_OF_FLAG, Narrowing
from mandate.walls import DEFAULT_WALLS, NO_WALLS, WALL_KEYS, Walls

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
    walls: Mapping[str, Walls] = field(default_factory=dict)
    default_walls: Walls = DEFAULT_WALLS

    def of_client(self, name: str | None) -> Narrowing:
        return self.clients.get(name or "", _NO_NARROWING)

    def walls_of(self, name: str | None) -> Walls:
        """No section can wall in the guardian, which must be able to cancel and close anything."""
        return NO_WALLS if name == GUARDIAN else self.walls.get(name or "", self.default_walls)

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
        fault = "it is not UTF-8" if isinstance(error, UnicodeError) else printable(str(error), 300)
        hint = "nothing opens until you mend or delete it"
        raise MandateError("bad-policy", f"{home.path / POLICY}: {fault}", hint) from None


def parse_policy(text: str, default_walls: Walls = DEFAULT_WALLS) -> Policy:
    if not text.strip():  # What a crash, or an editor halfway through saving, leaves behind.
        raise ValueError("it is empty")
    table = tomllib.loads(text, parse_float=str)
    if str(table.pop("version", VERSION)) != str(VERSION):
        raise ValueError(f"its version is not {VERSION}")
    sections = table.pop("clients", {})
    if not isinstance(sections, dict) or not all(isinstance(s, dict) for s in sections.values()):
        raise ValueError("each client needs a section such as [clients.NAME]")
    walls = {name.lower(): _take_walls(each, default_walls) for name, each in sections.items()}
    clients = {name.lower(): _narrowing(section) for name, section in sections.items()}
    if len(clients) != len(sections):
        raise ValueError("two sections name the same client")
    return Policy(text, _narrowing(table), clients, walls, default_walls)


def _key(written: str) -> str:
    return written.lower().replace("_", "-")


def _take_walls(section: dict[str, Any], walls: Walls) -> Walls:
    """Removes the walls' keys from a client's section."""
    for key in WALL_KEYS:
        if len(spellings := [written for written in section if _key(written) == key]) > 1:
            raise ValueError(f"{key} is set twice")
        for written in spellings:
            try:
                walls = walls.setting(key, str(section.pop(written)))
            except MandateError as error:
                raise ValueError(f"{written}: {error.message}; {error.hint}") from None
    return walls


def _narrowing(table: dict[str, Any]) -> Narrowing:
    values = {}
    for written, value in table.items():
        if _key(written) in WALL_KEYS:
            raise ValueError(f"{written} belongs in a client's section, such as [clients.NAME]")
        # If a misspelt limit were ignored, its owner would believe that it is enforced.
        if (name := NAME_OF_FLAG.get(_key(written))) is None:
            keys = ", ".join((*NAME_OF_FLAG, *WALL_KEYS))
            raise ValueError(f"{written} is not one of {keys} or [clients.NAME]")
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
    """Sets limits by name and walls by key, or removes those that are None. Comments are kept."""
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
            flag = name if name in WALL_KEYS else LIMITS[name].flag
            key = next((k for k in table if _key(k) == flag), flag)
            if value is None:
                table.pop(key, None)
            else:
                table[key] = value if name in WALL_KEYS else LIMITS[name].show(value)
        home.write(POLICY, tomlkit.dumps(document).encode())
