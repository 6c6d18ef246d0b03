"""What `status` and `doctor` find. Where the venue and the home disagree, the venue is right."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec

from account.shapes import Agent, Position
from agentkey.clients import CLIENTS, read_clients
from agentkey.frozen_clients import BY_ITSELF, read_frozen_clients
from agentkey.home import Grant, Home
from agentkey.policy import POLICY, read_policy
from agentkey.sharing import read_shared_markets
from journal.entries import EventEntry
from journal.reading import entry_of, heading_of, ledger_path, stored_rows
from mandate.errors import MandateError, printable
from mandate.ethereum import HAS_COINCURVE
from mandate.refusal import Rule
from mandate.terms import DAY_MS
from mandate.verification import term_warning
from owner.ceremony import state
from owner.ceremony.checks import clock_fault
from owner.ceremony.state import kind_of
from owner.outside_trades import read_unknown
from venue.approving import can_be_sent

KeyState = Literal["listed", "replaced", "revoked", "not-listed", "unknown"]
Level = Literal["problem", "warning", "note"]


class Finding(msgspec.Struct, frozen=True):
    level: Level
    code: str
    message: str
    fix: str | None = None  # The one command that mends it.


class Findings(list[Finding]):
    def any(self, *levels: Level) -> bool:
        return any(finding.level in levels for finding in self)

    def worst_first(self) -> list[Finding]:
        """Without repeats: one damaged file can fail several checks."""
        return sorted(dict.fromkeys(self), key=lambda finding: get_args(Level).index(finding.level))

    @contextmanager
    def noting(self, fix: str | None = None, code: str | None = None) -> Iterator[None]:
        """A failure inside becomes a problem, so that one damaged file does not hide the rest."""
        try:
            yield
        except MandateError as error:
            message = printable(error.message, 2000)
            self.append(Finding("problem", code or error.code, message, fix or error.hint))


@dataclass(frozen=True, slots=True, kw_only=True)
class VenueView:
    """What the venue said."""

    now_ms: int
    agents: list[Agent]
    approved_fee: int | None
    use: dict[str, Decimal | int]
    positions: list[Position]

    def lists(self, agent: str) -> bool:
        return any(found.address.lower() == agent.lower() for found in self.agents)


def key_state(home: Home, grant: Grant, seen: VenueView | None) -> KeyState:
    if seen is None:
        return "unknown"
    if seen.lists(grant.mandate.terms.agent):
        return "listed"
    if grant.mandate.terms.agent in home.identity().revoked:
        return "revoked"
    taken = any(agent.name == grant.mandate.agent_name for agent in seen.agents)
    return "replaced" if taken else "not-listed"


def about_key(home: Home, grant: Grant, seen: VenueView | None, now_ms: int) -> Iterator[Finding]:
    terms, found = grant.mandate.terms, key_state(home, grant, seen)
    with suppress(MandateError):
        pending = home.pending()
        if found == "replaced" and seen and pending and seen.lists(pending.mandate.terms.agent):
            return  # `about_ceremonies` reports the unfinished rotation.
    if seen and (surprise := _unexpected_key(home, seen)):
        yield surprise
        return
    if found == "replaced":
        message = "another key has taken this home's name at the venue"
        yield Finding("problem", "key-replaced", message, "mandate rotate")
    elif found == "revoked" or grant.key is None:
        yield Finding("problem", "key-revoked", "the key is revoked", "mandate rotate")
        return
    elif found == "not-listed":
        if _may_be_unsent(home, grant, now_ms):
            message = "the key's approval was never sent"
            yield Finding("problem", "key-unsent", message, "mandate submit")
        else:
            message = "the venue does not list the key; it may be pruned, or revoked from elsewhere"
            yield Finding("problem", "key-pruned", message, "mandate rotate")
    warning = term_warning(terms, now_ms)
    if warning and now_ms < terms.expires_ms:
        yield Finding("warning", "term-ending", warning, "mandate rotate")
    elif warning and found in ("listed", "unknown"):
        message = f"{warning}, and the venue may go on taking the key"
        yield Finding("problem", "term-ended", message, "mandate revoke")
    if seen and (fault := clock_fault(seen.now_ms)):
        yield Finding("problem", "wrong-clock", fault, "sudo timedatectl set-ntp true")
    if seen and terms.fee and (seen.approved_fee or 0) < terms.fee.max_tenths_bp:
        message = "the venue has not approved the mandate's fee, so orders that pay it fail"
        yield Finding("warning", "fee-not-approved", message, "mandate rotate")


def _unexpected_key(home: Home, seen: VenueView) -> Finding | None:
    for agent in filter(seen.lists, home.identity().revoked):
        message = f"the venue lists {agent}, whose approval was sent after the revocation"
        return Finding("problem", "key-revived", message, "mandate revoke")
    for name, discarded in home.discarded().items():
        if seen.lists(discarded.mandate.terms.agent):
            fix = f"mandate import {shlex.quote(str(home.path / name))} && mandate submit"
            return Finding("problem", "key-discarded", "the venue lists a discarded key", fix)
    return None


def about_client_keys(home: Home, seen: VenueView) -> Iterator[Finding]:
    """A bot that cannot find its key at the venue may tell its user to approve it there."""
    for client in read_clients(home):
        if seen.lists(client.address):
            message = (
                f"the venue lists the secret of client '{client.name}' as an agent, so that client"
                " can trade without the guardian and its limits"
            )
            fix = f"mandate revoke --agent {client.address}"
            yield Finding("problem", "client-approved", message, fix)


def about_ceremonies(home: Home, seen: VenueView | None) -> Iterator[Finding]:
    for file in (state.REVOCATION, state.CEREMONY):
        if ceremony := state.load(home, file):
            count = len(ceremony.steps)
            signed = f"{count - len(ceremony.unsigned())} of {count} signatures"
            message = f"`mandate {ceremony.kind}` is under way, with {signed}"
            yield Finding("warning", "ceremony-under-way", message, f"mandate {ceremony.kind}")
            return
    if (pending := home.pending()) is None:
        return
    is_listed = seen is not None and seen.lists(pending.mandate.terms.agent)
    kind, handed_over = kind_of(home, pending), home.identity().handed_over
    if handed_over and is_listed:
        return
    nonce = pending.mandate.terms.nonce
    message, fix = "a signed mandate is not in force yet", "mandate submit"
    if seen and not can_be_sent(nonce, seen.now_ms) and (kind == "amend" or not is_listed):
        message, fix = "a signed mandate was not sent within two days", f"mandate {kind} --restart"
    elif seen and kind == "rotate" and _has_vanished(home, seen):
        message = "a signed rotation waits, but the key it replaces is gone, perhaps revoked"
        fix = "mandate rotate --restart"
    elif handed_over:
        message = "a signed mandate waits to be imported and submitted on the other machine"
        fix = "mandate export --with-key --out mandate.json"
    yield Finding("warning", "pending", message, fix)


def _has_vanished(home: Home, seen: VenueView) -> bool:
    current = home.readable_current()
    if not current or not current.key or key_state(home, current, seen) != "not-listed":
        return False
    return not _may_be_unsent(home, current, seen.now_ms)


def _may_be_unsent(home: Home, grant: Grant, now_ms: int) -> bool:
    terms = grant.mandate.terms
    return home.identity().last_listed != terms.agent and can_be_sent(terms.nonce, now_ms)


def about_guardian(
    home: Home, running: dict[str, Any] | None, *, is_silent: bool
) -> Iterator[Finding]:
    identity = home.identity()
    yield from _about_freeze(home)
    yield from _about_sharing(home)
    if running and running["problem"]:
        message = f"the guardian takes exits only: {running['problem']}"
        yield Finding("problem", "exits-only", message)  # The damaged file's finding has the fix.
    elif is_silent:
        message = "the guardian is running but does not answer; end its process, then start it"
        yield Finding("problem", "guardian-silent", message, "mandate guard")
    elif not running and not identity.handed_over:
        level: Level = "warning" if identity.ledger_id else "note"
        yield Finding(level, "no-guardian", "the guardian is not running", "mandate guard")
    if running and Rule.STALE_DATA in running["stoppages"]:
        message = (
            "the guardian has no fresh readings from the venue, so nothing opens, and a"
            " close-out may come late. Its log says why"
        )
        yield Finding("warning", Rule.STALE_DATA.value, message)
    if not identity.handed_over and not read_clients(home):
        yield Finding("note", "no-client", "no bot can ask yet", "mandate client add NAME")
    with suppress(MandateError):  # A damaged policy has its own finding.
        for name, walls in read_policy(home).walls.items():
            if shown := ", ".join(f"{key} = {value}" for key, value in walls.shown().items()):
                yield Finding("note", "client-walls", printable(f"client {name} has {shown}"))
    for name, by in read_frozen_clients(home).items():
        message = f"client {name} " + ("has frozen itself" if by == BY_ITSELF else "is frozen")
        yield Finding("warning", "client-frozen", message, f"mandate unfreeze --client {name}")


def _about_freeze(home: Home) -> Iterator[Finding]:
    unknown = None
    with suppress(MandateError):  # A damaged ledger has its own finding.
        unknown = read_unknown(home)
    message = "the home is frozen, which does not revoke the key"
    if unknown:
        message = (
            f"the home is frozen, because {unknown}. If that was you or the venue, unfreeze, and"
            " add --share-markets to go on trading there yourself. If not, run `mandate revoke`"
        )
    if unknown or home.is_frozen():
        fix = "mandate revoke" if home.has(state.REVOCATION) else "mandate unfreeze"
        yield Finding("warning", "frozen", printable(message, 800), fix)


def _about_sharing(home: Home) -> Iterator[Finding]:
    try:
        shared = read_shared_markets(home)
    except MandateError as error:
        message = f"{printable(error.message, 2000)}; so no market is shared"
        yield Finding("problem", error.code, message, "mandate policy stop-sharing")
        return
    if shared.items():
        message = (
            f"you share {shared} with the agent: your trades there freeze nothing, and count"
            " towards its limits. `mandate policy stop-sharing` ends that"
        )
        yield Finding("note", "shared-markets", message)


def about_fills(home: Home, now_ms: int) -> Iterator[Finding]:
    """The newest gap in the venue's fills that the guardian booked in the last 24 hours."""
    for row in stored_rows(ledger_path(home), newest_first=True):
        if (heading := heading_of(row)).at_ms < now_ms - DAY_MS:
            return
        entry = entry_of(row) if heading.kind == "event" else None
        if isinstance(entry, EventEntry) and entry.event == "fills-missing":
            message = printable(entry.detail or "", 400)
            yield Finding("warning", "fills-missing", message, "mandate journal --kind event")
            return


def about_files(home: Home) -> Iterator[Finding]:
    if loose := [path for path in (home.path, *home.path.rglob("*")) if _is_loose(path)]:
        message = f"other users have access to {loose[0]}" + (" and more" if loose[1:] else "")
        fix = f"chmod -R go-rwx {shlex.quote(str(home.path))}"
        yield Finding("problem", "file-modes", message, fix)
    if not HAS_COINCURVE:
        message = "coincurve has no build for this Python, so signing is about 40 times slower"
        yield Finding("note", "slow-signing", message, "make demo PYTHON=python3.13")


def _is_loose(path: Path) -> bool:
    try:
        return bool(path.stat().st_mode & 0o077)
    except FileNotFoundError:  # Another command has just renamed it.
        return False


def edit_policy(home: Home) -> str:
    return f"$EDITOR {shlex.quote(str(home.path / POLICY))}"


def reset_clients(home: Home) -> str:
    return f"rm {shlex.quote(str(home.path / CLIENTS))} && mandate client add NAME"
