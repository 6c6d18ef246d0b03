"""`policy.toml`: local limits, for the account and for each client, that can only narrow."""

import tomllib
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from agentkey.clients import read_clients, read_removed
from agentkey.home import Home
from mandate.errors import MandateError, printable
from mandate.limits import LIMITS, NAME_OF_FLAG, Narrowing
from mandate.markets import Markets, dex_of
from mandate.policy import Policy
from mandate.walls import DEFAULT_WALLS, WALL_KEYS, Walls

POLICY = "policy.toml"
# The policy as it was last set or in force. Without it, a vanished file would read as no limits.
POLICY_COPY = "policy-copy.toml"
VERSION = 1
_NO_NARROWING = Narrowing()
_NEW_FILE = f"""\
# Local limits. They narrow the signed mandate and cannot widen it. Edits apply at once.
version = {VERSION}
"""


class PolicyFault(MandateError):
    """Damage whose message holds no path, so that a client may be told of it, without the hint."""

    def __init__(self, fault: str, hint: str) -> None:
        super().__init__("bad-policy", f"{POLICY} {fault}", hint)


def read_policy(home: Home, name: str = POLICY) -> Policy:
    if (data := home.read(name)) is None:
        if home.has(POLICY_COPY):
            hint = f"copy {POLICY_COPY} to {POLICY} in the home, or run `mandate policy clear`"
            raise PolicyFault("has vanished", hint)
        return Policy()
    try:
        return parse_policy(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        fault = "it is not UTF-8" if isinstance(error, UnicodeError) else printable(str(error), 300)
        hint = "nothing opens until you mend it, or run `mandate policy clear`"
        raise MandateError("bad-policy", f"{home.path / name}: {fault}", hint) from None


def read_policy_copy(home: Home) -> Policy:
    with suppress(MandateError, OSError):
        return read_policy(home, POLICY_COPY)
    return Policy()


def keep_policy_copy(home: Home, policy: Policy) -> None:
    """It does not sync, since an exit may be waiting. The guardian's ledger holds the text too."""
    if policy.text is not None and read_policy_copy(home).text != policy.text:
        with suppress(OSError):  # A full disk must not keep a policy out of force.
            (draft := home.path / f".{POLICY_COPY}.new").touch(mode=0o600)
            draft.write_bytes(policy.text.encode())
            draft.replace(home.path / POLICY_COPY)


def require_known_clients(home: Home, policy: Policy) -> None:
    """If a misspelt section were ignored, its owner would believe that it is enforced."""
    try:
        known = {*read_removed(home), *(client.name for client in read_clients(home))}
    except MandateError:  # That damage stops openings by itself.
        return
    for name in (printable(name, 40) for name in sorted(policy.clients.keys() - known)):
        hint = f"correct the name, add that client, or run `mandate policy clear --client {name}`"
        raise PolicyFault(f"has a section [clients.{name}], which names no client", hint)


def require_known_markets(policy: Policy, dexes: Collection[str], perps: Collection[str]) -> None:
    """`dexes` are all that the venue has, and `perps` those of the dexes that have been read."""
    read = {dex_of(perp) for perp in perps}
    for name in sorted(policy.market_names()):
        (dex,) = (markets := Markets.of([name])).dexes()
        if dex not in dexes or (markets.names and dex in read and name not in perps):
            hint = "correct it in the file, or with `mandate policy set --markets`"
            raise PolicyFault(f"names '{printable(name, 40)}', which the venue does not list", hint)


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
        _write(home, tomlkit.dumps(document))


def clear_policy(home: Home, client: str | None) -> None:
    """Removes one section, or every local limit, even from a file that is damaged or gone."""
    import tomlkit

    with home.editing():
        if client is None:
            _write(home, _NEW_FILE)
            return
        document = tomlkit.parse(read_policy(home).text or _NEW_FILE)
        sections = document.get("clients", {})
        if (written := next((name for name in sections if name.lower() == client), None)) is None:
            message = f"the policy has no section [clients.{printable(client, 40)}]"
            raise MandateError("unknown-client", message, "`mandate policy show` lists them")
        del sections[written]
        document.setdefault("version", VERSION)  # An empty file would be damage.
        _write(home, tomlkit.dumps(document))


def _write(home: Home, text: str) -> None:
    home.write(POLICY, text.encode())
    home.write(POLICY_COPY, text.encode())
