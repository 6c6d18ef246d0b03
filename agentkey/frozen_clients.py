"""The clients that are frozen one by one. Each is an empty file, which cannot be half written."""

import os

from agentkey.clients import CLIENT_NAME
from agentkey.folder import sync_folder
from agentkey.home import Home

FROZEN_CLIENTS = "frozen-clients"
BY_OWNER, BY_ITSELF = "owner", "itself"


def read_frozen_clients(home: Home) -> dict[str, str]:
    """Who froze each. Raises if the folder cannot be listed, which must not read as nobody."""
    try:
        names = os.listdir(home.path / FROZEN_CLIENTS) if home.has(FROZEN_CLIENTS) else []
    except OSError as error:
        raise home.damaged(FROZEN_CLIENTS, f"it cannot be listed ({error.strerror})") from None
    parts = (name.lower().partition(".") for name in sorted(names))
    named = ((name, by) for name, _, by in parts if CLIENT_NAME.fullmatch(name))
    return {name: BY_ITSELF if by == BY_ITSELF else BY_OWNER for name, by in named}


def mark_of(name: str, by: str) -> str:
    return f"{FROZEN_CLIENTS}/{name}.{by}"


def freeze_client(home: Home, name: str, by: str) -> None:
    if name not in read_frozen_clients(home):
        home.mark(mark_of(name, by))
        home.sync_mark(mark_of(name, by))


def unfreeze_client(home: Home, name: str) -> None:
    if name in read_frozen_clients(home):
        for path in list((home.path / FROZEN_CLIENTS).iterdir()):
            if path.name.lower().partition(".")[0] == name:
                path.unlink()
        sync_folder(home.path / FROZEN_CLIENTS)
