"""Whether this user could get round the guardian."""

import os
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from stat import S_ISVTX

from account.conditions import Code, Condition, condition
from agentkey.home import CURRENT, PENDING, Home
from owner.systemd import CODE, UNIT_FILE


def is_foreign(home: Home) -> bool:
    """Whether the home is another user's."""
    try:
        return home.path.stat().st_uid != os.geteuid()
    except FileNotFoundError:
        return False
    except PermissionError:
        return True


def access(home: Home) -> dict[str, str | None]:
    """For each danger, a path that shows it, or None."""
    keys = (home.path / name for name in (CURRENT, PENDING))
    return {
        "readKey": next((str(path) for path in keys if os.access(path, os.R_OK)), None),
        "writeState": _writable(home.path),
        "writeCode": next(filter(None, map(_writable, _code())), None),
    }


def about_access(found: dict[str, str | None]) -> Iterator[Condition]:
    dangers = {
        "readKey": "read the sealed key",
        "writeState": "write the guardian's state",
        "writeCode": "write the guardian's code",
    }
    for name, what in dangers.items():
        if found[name]:
            message = f"this user can {what} ({found[name]})"
            yield condition(Code.COMPUTER_UNSAFE, message, "mandate service")


def _code() -> Iterator[Path]:
    """The service's installation if there is one, and all that this process imports from."""
    package_root, scripts = str(Path(__file__).parents[2]), sysconfig.get_path("scripts")
    places = (CODE, UNIT_FILE, package_root, scripts, sys.executable, *sys.path)
    return (Path(place) for place in places if os.path.exists(place))


def _writable(root: Path) -> str | None:
    root = root.resolve()
    # A user who can write to a parent folder can replace this one.
    for parent in root.parents:
        if os.access(parent, os.W_OK) and not parent.stat().st_mode & S_ISVTX:
            return str(parent)
    inside = (os.path.join(top, n) for top, dirs, files in os.walk(root) for n in dirs + files)
    candidates = (path for group in ([str(root)], inside) for path in group)
    return next((path for path in candidates if os.access(path, os.W_OK)), None)
