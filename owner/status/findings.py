"""The conditions that only the home's files or the venue's list of agents show."""

import shlex
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from msgspec.structs import replace

from account.attention import key_is_gone
from account.conditions import Code, Condition, Level, condition
from account.shapes import Agent
from account.standing import Standing
from agentkey.clients import CLIENTS, read_clients
from agentkey.frozen_clients import BY_ITSELF, read_frozen_clients
from agentkey.home import Grant, Home
from agentkey.policy import POLICY
from journal.entries import EventEntry, entry_of, heading_of
from journal.reading import ledger_path, stored_rows
from mandate.errors import MandateError, printable
from mandate.ethereum import HAS_COINCURVE
from mandate.terms import DAY_MS, Terms, iso_time
from owner.alerts.destinations import read_destinations
from owner.alerts.process import sole_process
from owner.alerts.sending import require_apprise
from owner.alerts.state import read_state
from owner.ceremony import state
from owner.ceremony.checks import clock_fault
from owner.ceremony.state import kind_of
from owner.outside_trades import read_unknown
from venue.approving import can_be_sent

KeyState = Literal["listed", "replaced", "revoked", "not-listed", "unknown"]
_START_SECONDS = 5  # The alerts process may only just be starting.


class Findings(list[Condition]):
    def needs_attention(self) -> bool:
        return any(found.level != "note" for found in self)

    def worst_first(self) -> list[Condition]:
        """Without repeats: one damaged file can fail several checks."""
        return sorted(dict.fromkeys(self), key=lambda found: get_args(Level).index(found.level))

    @contextmanager
    def noting(self, fix: str | None = None) -> Iterator[None]:
        """A failure inside becomes a problem, so that one damaged file does not hide the rest."""
        try:
            yield
        except MandateError as error:
            message = printable(error.message, 2000)
            self.append(condition(Code.STATE_UNREADABLE, message, fix or error.hint))


@dataclass(frozen=True, slots=True, kw_only=True)
class VenueView:
    """What the venue said."""

    now_ms: int
    agents: list[Agent]
    approved_fee: int | None

    def lists(self, agent: str) -> bool:
        return any(found.address.lower() == agent.lower() for found in self.agents)


def key_state(home: Home, grant: Grant, seen: VenueView | None) -> KeyState:
    if seen and seen.lists(grant.mandate.terms.agent):
        return "listed"
    if grant.mandate.terms.agent in home.identity().revoked:
        return "revoked"
    if seen is None:
        return "unknown"
    taken = any(agent.name == grant.mandate.agent_name for agent in seen.agents)
    return "replaced" if taken else "not-listed"


def is_over(home: Home, terms: Terms, key: KeyState) -> bool:
    """Whether the key has ended before its term. One that was never listed may yet be."""
    was_listed = home.identity().last_listed == terms.agent
    return key in ("revoked", "replaced") or (key == "not-listed" and was_listed)


def about_key(
    home: Home, grant: Grant, seen: VenueView | None, now: Standing
) -> Iterator[Condition]:
    terms, found = grant.mandate.terms, key_state(home, grant, seen)
    if found == "revoked" or grant.key is None:
        yield replace(key_is_gone(now, is_revoked=True), level="problem")
        return
    if found == "not-listed" and _may_be_unsent(home, grant, now.at_ms):
        yield condition(Code.KEY_NOT_LISTED, "the key's approval was never sent", "mandate submit")
    elif seen and found != "listed" and not _holds_a_listed_key(home, seen):
        yield key_is_gone(now, is_revoked=False)
    if seen and (fault := clock_fault(seen.now_ms)):
        yield condition(Code.COMPUTER_UNSAFE, fault, "sudo timedatectl set-ntp true")
    if seen and terms.fee and (seen.approved_fee or 0) < terms.fee.max_tenths_bp:
        message = "the venue has not approved the mandate's fee, so orders that pay it fail"
        yield condition(Code.SETUP_NEEDED, message, "mandate rotate")


def _holds_a_listed_key(home: Home, seen: VenueView) -> bool:
    """Whether a pending or a discarded key has taken the place. Each has a finding of its own."""
    with suppress(MandateError):
        grants = filter(None, (home.pending(), *home.discarded().values()))
        return any(seen.lists(grant.mandate.terms.agent) for grant in grants)
    return False


def about_other_keys(home: Home, seen: VenueView) -> Iterator[Condition]:
    for agent in filter(seen.lists, home.identity().revoked):
        message = f"the venue lists {agent}, whose approval was sent after the revocation"
        yield condition(Code.UNKNOWN_AGENT, message, "mandate revoke")
    for name, discarded in home.discarded().items():
        if (
            seen.lists(agent := discarded.mandate.terms.agent)
            and agent not in home.identity().revoked
        ):
            fix = f"mandate import {shlex.quote(str(home.path / name))} && mandate submit"
            yield condition(Code.UNKNOWN_AGENT, "the venue lists a discarded key", fix)
    # A bot that cannot find its key at the venue may tell its user to approve it there.
    for client in (client for client in read_clients(home) if seen.lists(client.address)):
        message = (
            f"the venue lists the secret of client '{client.name}' as an agent, so that client"
            " can trade without the guardian and its limits"
        )
        yield condition(Code.UNKNOWN_AGENT, message, f"mandate revoke --agent {client.address}")


def about_ceremonies(home: Home, seen: VenueView | None) -> Iterator[Condition]:
    for file in (state.REVOCATION, state.CEREMONY):
        if ceremony := state.load(home, file):
            count = len(ceremony.steps)
            signed = f"{count - len(ceremony.unsigned())} of {count} signatures"
            message = f"`mandate {ceremony.kind}` is under way, with {signed}"
            yield condition(Code.SETUP_NEEDED, message, f"mandate {ceremony.kind}")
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
    yield condition(Code.SETUP_NEEDED, message, fix)


def _has_vanished(home: Home, seen: VenueView) -> bool:
    current = home.readable_current()
    if not current or not current.key or key_state(home, current, seen) != "not-listed":
        return False
    return not _may_be_unsent(home, current, seen.now_ms)


def _may_be_unsent(home: Home, grant: Grant, now_ms: int) -> bool:
    terms = grant.mandate.terms
    return home.identity().last_listed != terms.agent and can_be_sent(terms.nonce, now_ms)


def about_standing(
    home: Home, found: Iterable[Condition], *, is_key_judged: bool
) -> Iterator[Condition]:
    """The standing's conditions, with what the home adds to them."""
    unknown = None
    with suppress(MandateError):  # A damaged ledger has its own finding.
        unknown = read_unknown(home)
    for each in found:
        if each.code is Code.FROZEN and home.has(state.REVOCATION):
            yield replace(each, fix="mandate revoke")
        elif each.code is Code.FROZEN and unknown:
            message = (
                f"the home is frozen, because {unknown}. If that was you or the venue, unfreeze,"
                " and add --share-markets to go on trading there yourself. If not, run"
                " `mandate revoke`"
            )
            yield replace(each, message=printable(message, 800))
        elif not (each.code is Code.KEY_NOT_LISTED and is_key_judged):
            yield each


def about_clients(home: Home) -> Iterator[Condition]:
    for name, by in read_frozen_clients(home).items():
        message = f"client {name} " + ("has frozen itself" if by == BY_ITSELF else "is frozen")
        yield condition(Code.CLIENT_STOPPED, message, f"mandate unfreeze --client {name}")
    if not home.identity().handed_over and not read_clients(home):
        fix = "mandate client add NAME"
        yield condition(Code.SETUP_NEEDED, "no bot can ask yet", fix, level="note")


def about_alerts(home: Home, *, is_guarded: bool) -> Iterator[Condition]:
    if not (destinations := read_destinations(home).destinations):
        return
    if not all(destination.is_heartbeat for destination in destinations):
        require_apprise()
    failing = read_state(home).failing_since_ms
    for each in (each for each in destinations if each.id in failing):
        message = f"the {each} has been failing since {iso_time(failing[each.id])}"
        yield condition(Code.ALERTS_FAILING, message, "mandate alerts test")
    if is_guarded and not _has_alerts_process(home):
        message = "the guardian's alerts process is not running; the guardian's log says why"
        yield condition(Code.ALERTS_FAILING, message, level="problem")


def _has_alerts_process(home: Home) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        try:
            with sole_process(home, 0):
                pass
        except MandateError:
            return True
        time.sleep(0.1)
    return False


def about_fills(home: Home, now_ms: int) -> Iterator[Condition]:
    """The newest gap in the venue's fills that the guardian booked in the last 24 hours."""
    for row in stored_rows(ledger_path(home), newest_first=True):
        if (heading := heading_of(row)).at_ms < now_ms - DAY_MS:
            return
        entry = entry_of(row) if heading.kind == "event" else None
        if isinstance(entry, EventEntry) and entry.event == "fills-missing":
            message = printable(entry.detail or "", 400)
            yield condition(Code.RECORD_INCOMPLETE, message, "mandate journal --kind event")
            return


def about_files(home: Home) -> Iterator[Condition]:
    if loose := [path for path in (home.path, *home.path.rglob("*")) if _is_loose(path)]:
        message = f"other users have access to {loose[0]}" + (" and more" if loose[1:] else "")
        fix = f"chmod -R go-rwx {shlex.quote(str(home.path))}"
        yield condition(Code.COMPUTER_UNSAFE, message, fix)
    if not HAS_COINCURVE:
        message = "coincurve has no build for this Python, so signing is about 40 times slower"
        yield condition(Code.SETUP_NEEDED, message, "make demo PYTHON=python3.13", level="note")


def _is_loose(path: Path) -> bool:
    try:
        return bool(path.stat().st_mode & 0o077)
    except FileNotFoundError:  # Another command has just renamed it.
        return False


def edit_policy(home: Home) -> str:
    return f"$EDITOR {shlex.quote(str(home.path / POLICY))}"


def reset_clients(home: Home) -> str:
    return f"rm {shlex.quote(str(home.path / CLIENTS))} && mandate client add NAME"
