"""The list of clients. A client's secret has no rights at the venue, and is never stored."""

import hashlib
import re
from contextlib import suppress
from typing import Literal

import msgspec

from agentkey.home import Home
from agentkey.key import AgentKey, random_secret
from mandate.errors import MandateError, printable
from mandate.ethereum import Address
from mandate.senders import GUARDIAN

CLIENTS = "clients.json"
_COPY = "clients-copy.json"  # Lets the clients exit while clients.json is damaged.
MAX_CLIENTS = 8  # The request budget keeps room for the exits of this many.
_REMOVED_NAMES = 200
CLIENT_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,31}")


class Client(msgspec.Struct, frozen=True, rename="camel"):
    name: str
    address: Address  # Recognises its signatures on /exchange.
    secret_sha256: str  # Recognises it as a bearer token.


class _ClientsFile(msgspec.Struct, omit_defaults=True):
    format: Literal["agent-mandate-clients/1"]
    clients: list[Client]
    # A removed client's section of the policy is no misspelling. It stays, so that a client that is
    # added again for a new secret does not lose its limits.
    removed: list[str] = []


def token_hash(secret: str) -> str:
    return hashlib.sha256(secret.lower().removeprefix("0x").encode(errors="replace")).hexdigest()


def parse_client_name(text: str) -> str:
    name = text.strip().lower()
    if not CLIENT_NAME.fullmatch(name) or name == GUARDIAN:
        hint = f"use up to 32 letters, digits, - and _, other than '{GUARDIAN}'"
        raise MandateError("bad-name", f"'{printable(text, 40)}' cannot name a client", hint)
    return name


def read_clients(home: Home, name: str = CLIENTS) -> list[Client]:
    stored = home.load(name, _ClientsFile)
    return stored.clients if stored else []


def read_removed(home: Home) -> list[str]:
    stored = home.load(CLIENTS, _ClientsFile)
    return stored.removed if stored else []


def read_copy(home: Home) -> list[Client]:
    """The last list of clients that could be read, or none."""
    with suppress(MandateError):
        return read_clients(home, _COPY)
    return []


def keep_copy(home: Home, clients: list[Client]) -> None:
    if read_copy(home) != clients:
        home.save(_COPY, _ClientsFile("agent-mandate-clients/1", clients))


def add_client(home: Home, name: str) -> str:
    """Returns the client's secret, which cannot be read again later."""
    secret = random_secret()
    with home.editing():
        clients = read_clients(home)
        if any(client.name == name for client in clients):
            hint = f"for a new secret, first run `mandate client remove {name}`"
            raise MandateError("client-exists", f"there is already a client called {name}", hint)
        if len(clients) >= MAX_CLIENTS:
            message = (
                f"this home has {len(clients)} clients, and exits are promised for {MAX_CLIENTS}"
            )
            hint = "remove one with `mandate client remove NAME`, or use another home and account"
            raise MandateError("too-large", message, hint)
        _save(home, [*clients, Client(name, AgentKey(secret).address, token_hash(secret.hex()))])
    return "0x" + secret.hex()


def remove_client(home: Home, name: str) -> None:
    with home.editing():
        require_client(home, name)
        _save(home, [client for client in read_clients(home) if client.name != name])


def require_client(home: Home, name: str) -> None:
    if all(client.name != name for client in read_clients(home)):
        hint = "`mandate client list` shows them"
        raise MandateError("unknown-client", f"there is no client called {name}", hint)


def _save(home: Home, clients: list[Client]) -> None:
    before = [*read_removed(home), *(client.name for client in read_clients(home))]
    removed = [name for name in before if all(client.name != name for client in clients)]
    home.save(CLIENTS, _ClientsFile("agent-mandate-clients/1", clients, removed[-_REMOVED_NAMES:]))
    keep_copy(home, clients)
