"""Where a home stands, for `status`: its files, its guardian and the venue."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from account.account import Account
from account.attention import (
    COUNTED,
    conditions,
    held,
    is_read,
    openings,
    reached,
    unprotected,
    what_protects,
)
from account.conditions import Code, Condition, Level, condition
from account.settings import Settings
from account.standing import BackstopAt, HeldPosition, Standing, standing
from agentkey.frozen_clients import read_frozen_clients
from agentkey.home import Grant, Home, Identity
from agentkey.policy import POLICY, read_policy
from agentkey.sharing import read_shared_markets
from guardian.control import ask_guardian
from journal.file import check_own
from mandate.errors import MandateError
from mandate.limits import LIMITS
from mandate.markets import Markets
from mandate.narrowing import Source, describe_limits
from mandate.policy import Policy
from mandate.terms import DAY_MS, Terms, plain
from mandate.use import Use
from owner.context import Context, read_if_room, summary
from owner.controls import require_sound_policy
from owner.status import findings as find
from owner.status import isolation
from owner.status.findings import Findings, VenueView
from owner.status.stored_account import catch_up, count_settings, new_account, stored_account
from venue.account import read_agents, read_builder_fee, read_state
from venue.choice import url_to_look_at
from venue.client import Venue

_NO_ROOM = (
    "the venue's request budget has no room for a minute or so. The figures are the guardian's,"
    " and the venue's list of agents, its clock and the fee's approval were not read"
)


@dataclass(slots=True)
class Survey:
    findings: Findings = field(default_factory=Findings)
    facts: dict[str, Any] = field(default_factory=dict)  # Empty if there is no mandate to describe.
    standing: Standing | None = None
    venue_error: MandateError | None = None
    has_asked_venue: bool = False


def take_survey(context: Context, *, offline: bool) -> Survey:
    """For another user's home, it says only what this user can reach there."""
    home, survey = context.home, Survey()
    findings, grant, seen = survey.findings, None, None
    if isolation.is_foreign(home):
        survey.facts["access"] = isolation.access(home)
        findings.extend(isolation.about_access(survey.facts["access"]))
        return survey
    identity = home.find_identity()
    with findings.noting("mandate rotate"):
        grant = home.current()
    if identity and grant and not offline:
        seen = _read(context, identity, survey, _ask, grant.mandate.terms)
        survey.has_asked_venue = bool(seen or survey.venue_error)
        if not survey.has_asked_venue:
            findings.append(condition(Code.STALE_DATA, _NO_ROOM, "mandate status", level="note"))
    with findings.noting("mandate rotate --restart" if grant else "mandate new --restart"):
        findings.extend(find.about_ceremonies(home, seen))
    if identity:
        findings.extend(find.about_files(home))
    if identity and grant:
        _describe(context, identity, _in_use(home, grant, seen), seen, survey)
    elif not findings.needs_attention():
        fix = "mandate rotate" if home.newest_nonce() else "mandate new"
        message = f"{home.path} has no key"
        findings.append(condition(Code.SETUP_NEEDED, message, fix, level="problem"))
    return survey


def _read(context: Context, identity: Identity, survey: Survey, work: Any, *args: Any) -> Any:
    try:
        url = url_to_look_at(context.named_url, identity, identity.network)
        return read_if_room(context, url, work, *args)
    except MandateError as error:
        survey.venue_error, fix = error, "mandate status --offline"
        survey.findings.append(condition(Code.STALE_DATA, error.message, fix, level="problem"))
        return None


async def _ask(venue: Venue, terms: Terms) -> VenueView:
    _, now_ms = await read_state(venue, terms.account)
    fee = await read_builder_fee(venue, terms.owner, terms.fee.builder) if terms.fee else None
    return VenueView(now_ms=now_ms, agents=await read_agents(venue, terms.owner), approved_fee=fee)


def _in_use(home: Home, current: Grant, seen: VenueView | None) -> Grant:
    """After a handover, the other machine may have activated the pending key."""
    with suppress(MandateError):
        newest = home.newest_grant()
        return newest if seen and seen.lists(newest.mandate.terms.agent) else current
    return current


def _describe(
    context: Context, identity: Identity, grant: Grant, seen: VenueView | None, survey: Survey
) -> None:
    home, terms, findings = context.home, grant.mandate.terms, survey.findings
    url = url_to_look_at(context.named_url, identity, identity.network)
    settings = _read_settings(home, grant, url if seen else None, findings)
    running, is_silent = None, False
    try:
        running = ask_guardian(home, {"command": "survey", "offline": not seen})
    except MandateError:
        is_silent = True
    if running:
        now = msgspec.convert(running["standing"], Standing)
        by_client = msgspec.convert(running["clientUses"], dict[str, dict[str, Use]])
    else:
        account = _stand_in(home, identity, settings, findings)
        if seen:
            _read(context, identity, survey, catch_up, account, home)
        now = standing(account)
        by_client = {name: standing(account, name).uses for name in settings.policy.clients}
    key = find.key_state(home, grant, seen)
    survey.standing = now = _as_seen(now, key, is_elsewhere=identity.handed_over)
    findings.extend(find.about_key(home, grant, seen, now))
    if grant.key:
        found = conditions(now, is_guarded=bool(running))
        findings.extend(find.about_standing(home, found, is_key_judged=seen is not None))
        findings.extend(_about_clients(by_client))
        with findings.noting(find.reset_clients(home)):
            findings.extend(find.about_clients(home))
        if not running and not identity.handed_over:
            findings.append(_about_absence(now, is_silent, has_run=bool(identity.ledger_id)))
    with findings.noting(find.reset_clients(home)):  # A client's approval outlives the home's key.
        findings.extend(find.about_other_keys(home, seen) if seen else ())
    with findings.noting("mandate guard --new-ledger"):
        findings.extend(find.about_fills(home, now.at_ms) if identity.ledger_id else ())
    with findings.noting():
        findings.extend(find.about_alerts(home, is_guarded=bool(running)))
    used = {LIMITS[n].flag: LIMITS[n].show(round(use.used, 2)) for n, use in now.uses.items()}
    has_count = bool(identity.ledger_id or settings.has_imported_count)
    has_counted = has_count and not identity.handed_over
    at_stops = now.backstop_loss_usd if has_counted and now.backstops else None
    is_over = find.is_over(home, terms, key)
    survey.facts = summary(terms) | {
        "venueUrl": url,
        "agentName": grant.mandate.agent_name,
        "key": key,
        "daysLeft": 0 if is_over else max(terms.expires_ms - now.at_ms, 0) // DAY_MS,
        "keyIsOver": is_over,
        "frozen": home.is_frozen(),
        "handedOver": identity.handed_over,
        "guardian": running and running["url"],
        "guardianSilent": is_silent,
        "positions": [_position(each) for each in held(now)] if is_read(now) else None,
        "backstops": [_backstop(each) for each in now.backstops] if is_read(now) else None,
        "backstopLossUsd": None if at_stops is None else round(at_stops, 2),
        "profitUsd": round(now.profit_usd, 2) if has_counted else None,
        "limits": {
            flag: {**limit, "used": used.get(flag)}
            for flag, limit in describe_limits(settings.limits()).items()
        },
        "lastSeen": [LIMITS[name].flag for name in COUNTED if name != "max_daily_orders"]
        if has_counted and not now.is_loss_known
        else [],
        "sharedMarkets": settings.shared_markets.items(),
        "walls": {name: walls.shown() for name, walls in settings.policy.walls.items()},
    }


def _position(each: HeldPosition) -> dict[str, Any]:
    stop = plain(each.backstop_price) if each.backstop_price else None
    return {"market": each.market, "size": each.size, "backstopPrice": stop}


def _backstop(each: BackstopAt) -> dict[str, Any]:
    side = "long" if each.is_long else "short"
    return {"market": each.market, "side": side, "price": plain(each.price)}


def _read_settings(home: Home, grant: Grant, url: str | None, findings: Findings) -> Settings:
    policy, shared, frozen_clients = Policy(), Markets(), {}
    with findings.noting("mandate rotate"):
        home.require_newest(grant.mandate)
    with findings.noting():
        home.archive()
    with findings.noting(find.edit_policy(home) if home.has(POLICY) else None):
        policy = read_policy(home)
        require_sound_policy(home, policy, url)
    with findings.noting("mandate policy stop-sharing"):
        shared = read_shared_markets(home)
    with findings.noting():
        frozen_clients = read_frozen_clients(home)
    return replace(
        count_settings(home, grant),
        policy=policy,
        shared_markets=shared,
        frozen=home.is_frozen(),
        frozen_clients=frozenset(frozen_clients),
    )


def _stand_in(home: Home, identity: Identity, settings: Settings, findings: Findings) -> Account:
    if not identity.handed_over:  # After a hand-over, the other machine does the counting.
        with findings.noting("mandate guard --new-ledger"):
            if identity.ledger_id:
                check_own(home)
            return stored_account(home, settings)
    return new_account(settings)


def _as_seen(now: Standing, key: find.KeyState, *, is_elsewhere: bool) -> Standing:
    """The list of agents that `status` has just read is newer than a guardian's."""
    stoppages = dict(now.stoppages)
    if key == "listed":
        stoppages.pop(Code.KEY_NOT_LISTED, None)
    elif key != "unknown":
        stoppages[Code.KEY_NOT_LISTED] = key
    uses = {name: use for name, use in now.uses.items() if not (is_elsewhere and name in COUNTED)}
    return replace(now, stoppages=stoppages, uses=uses)


def _about_absence(now: Standing, is_silent: bool, *, has_run: bool) -> Condition:
    message = "the guardian is not running"
    if is_silent:
        message = "the guardian is running but does not answer; end its process, then start it"
    is_exposed = has_run and now.closes_out and unprotected(now)
    if has_run and (held(now) or openings(now)):
        message += f". {what_protects(now)}"
    level: Level = "problem" if is_silent or is_exposed else "warning" if has_run else "note"
    return condition(Code.NO_GUARDIAN, message, "mandate guard", level=level)


def _about_clients(by_client: Mapping[str, Mapping[str, Use]]) -> Iterator[Condition]:
    for client, uses in by_client.items():
        for name, use in uses.items():
            if name in COUNTED and use.source is Source.CLIENT and use.used >= use.limit:
                message = f"{client} can open nothing under its own limit: {reached(name, use)}"
                fix = f"--client {shlex.quote(client)} --{LIMITS[name].flag} AMOUNT"
                yield condition(Code.CLIENT_STOPPED, message, f"mandate policy set {fix}")
