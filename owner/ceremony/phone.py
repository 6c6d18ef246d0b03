"""Which WalletConnect relay to use, and the project id that it asks for."""

import os
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

import msgspec

from agentkey.home import Home
from mandate.errors import MandateError

if TYPE_CHECKING:
    from signer.walletconnect.session import Session

PROJECT = "walletconnect.json"
_RELAY_URL = r"wss://[\w.-]+(:\d{1,5})?(/[\w./-]*)?|ws://(127\.0\.0\.1|localhost)(:\d{1,5})?/?"


class Project(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    format: Literal["agent-mandate-walletconnect/1"]
    project_id: str
    used_last: bool = False  # The last signature came from a phone wallet.


def new_session(home: Home, project_id: str | None) -> "Session":
    from signer.walletconnect.relay import DEFAULT_URL  # Slow to import.
    from signer.walletconnect.session import Session
    from venue.https_proxy import proxy_for

    url = os.environ.get("MANDATE_RELAY_URL", "").strip() or DEFAULT_URL
    if not re.fullmatch(_RELAY_URL, url, re.ASCII):
        hint = "give wss://HOST, or ws://127.0.0.1:PORT for a relay on this computer"
        raise MandateError("bad-relay-url", "MANDATE_RELAY_URL is not a relay's address", hint)
    return Session(url, _project_id(home, (project_id or "").strip()), proxy_for(url))


def was_used_last(home: Home) -> bool:
    with suppress(MandateError):
        return bool((saved := home.load(PROJECT, Project)) and saved.used_last)
    return False


def note_use(home: Home, *, by_phone: bool) -> None:
    with suppress(MandateError, OSError):  # It only orders the page's buttons.
        if (saved := home.load(PROJECT, Project)) and saved.used_last != by_phone:
            home.save(PROJECT, msgspec.structs.replace(saved, used_last=by_phone))


def _project_id(home: Home, given: str) -> str:
    """The home remembers it, so that nobody has to look for it before an urgent revocation."""
    if given:
        # The length also keeps a private key that was pasted by mistake from being sent.
        if not re.fullmatch(r"[\w-]{1,40}", given, re.ASCII):
            hint = "copy it from dashboard.reown.com; it has 32 letters and digits"
            raise MandateError("bad-project-id", "that is not a WalletConnect project id", hint)
        with suppress(OSError):  # A full disk must not stop a revocation here.
            home.save(PROJECT, Project("agent-mandate-walletconnect/1", given, was_used_last(home)))
        return given
    if saved := home.load(PROJECT, Project):
        return saved.project_id
    raise MandateError(
        "no-project-id",
        "WalletConnect needs a project id, which you get by creating a project at"
        " https://dashboard.reown.com",
        "run the command again with --project-id ID, or set MANDATE_PROJECT_ID",
    )
