"""Adds a client whose secret goes into a new file instead of onto the screen."""

import os
from pathlib import Path

from agentkey.clients import add_client, remove_client
from agentkey.folder import write_atomically
from agentkey.home import Home
from mandate.errors import MandateError


def default_secret_file(name: str) -> Path:
    """Outside the home, which a client should not be able to read."""
    return Path.home() / ".config" / "agent-mandate" / f"{name}.secret"


def add_client_with_file(home: Home, name: str, path: Path) -> None:
    """Makes both the client and the file, or neither."""
    if path.resolve().is_relative_to(home.path.resolve()):
        raise MandateError("usage", "--secret-file must be outside the guardian's home")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if os.path.lexists(path):  # It may be the only copy of another client's secret.
        hint = "delete it if no client uses it, or name another with --secret-file"
        raise MandateError("file-exists", f"{path} already exists", hint)
    secret = add_client(home, name)
    try:
        write_atomically(path, f"{secret}\n".encode())
    except BaseException:
        remove_client(home, name)
        raise
