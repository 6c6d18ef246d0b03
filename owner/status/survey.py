"""Where a home stands, for `status` and `doctor`: its files, its guardian and the venue."""

from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from account.profit import Profit
from agentkey.home import Grant, Home, Identity
from agentkey.policy import POLICY, read_policy
from guardian.control import ask_guardian
from journal import file as ledger_file
from journal.entries import NO_USAGE
from journal.usage import read_today
from mandate.errors import MandateError
from mandate.limits import LIMITS
from mandate.narrowing import Layers, describe_limits
from mandate.policy import Policy
from mandate.terms import DAY_MS, Terms
from owner.ceremony.checks import local_ms
from owner.context import Context, read_at_venue, summary
from owner.controls import require_sound_policy
from owner.status import findings as find
from owner.status import isolation
from owner.status.alerts import about_alerts
from owner.status.counts import read_saved, saved_use, use_by_client
from owner.status.findings import Finding, Findings, VenueView
from owner.status.limits import about_clients, about_close_out, about_limits, why_not_counting
from owner.status.use_at_venue import read_use
from venue.account import read_agents, read_builder_fee, read_state
from venue.choice import url_to_look_at
from venue.client import Venue


@dataclass(slots=True)
class Survey:
    findings: Findings = field(default_factory=Findings)
    facts: dict[str, Any] = field(default_factory=dict)  # Empty if there is no mandate to describe.
    venue_error: MandateError | None = None


def take_survey(context: Context, *, offline: bool) -> Survey:
    home, survey = context.home, Survey()
    findings, identity = survey.findings, home.find_identity()
    grant = seen = None
    with findings.noting("mandate rotate"):
        grant = home.current()
    if identity and grant and not offline:
        url = url_to_look_at(context.named_url, identity, identity.network)
        try:
            seen = read_at_venue(context, url, _ask, grant.mandate.terms)
        except MandateError as error:
            survey.venue_error = error
            fix = "mandate status --offline"
            findings.append(Finding("problem", error.code, error.message, fix))
    with findings.noting("mandate rotate --restart" if grant else "mandate new --restart"):
        findings.extend(find.about_ceremonies(home, seen))
    if identity:
        findings.extend(find.about_files(home))
    if identity and grant:
        survey.facts = _describe(context, identity, _in_use(home, grant, seen), seen, findings)
    elif not findings.any("problem", "warning"):
        fix = "mandate rotate" if home.newest_nonce() else "mandate new"
        findings.append(Finding("problem", "no-mandate", f"{home.path} has no key", fix))
    return survey


def diagnose(context: Context, *, offline: bool) -> Survey:
    """The survey with slower checks. For another user's home, what this user can reach in it."""
    home = context.home
    if isolation.is_foreign(home):
        survey = Survey(facts={"access": isolation.access(home)})
        survey.findings.extend(isolation.about_access(survey.facts["access"]))
    elif (survey := take_survey(context, offline=offline)).facts:
        with survey.findings.noting():
            home.archive()
        with survey.findings.noting("mandate guard --new-ledger"):
            if home.identity().ledger_id:
                ledger_file.check_own(home)
        message = "a bot that runs as this user can read the sealed key and write the state"
        survey.findings.append(Finding("note", "same-user", message, "mandate service"))
    return survey


async def _ask(venue: Venue, terms: Terms) -> VenueView:
    _, now_ms = await read_state(venue, terms.account)
    fee = await read_builder_fee(venue, terms.owner, terms.fee.builder) if terms.fee else None
    agents = await read_agents(venue, terms.owner)
    use, positions = await read_use(venue, terms, now_ms)
    return VenueView(now_ms=now_ms, agents=agents, approved_fee=fee, use=use, positions=positions)


def _in_use(home: Home, current: Grant, seen: VenueView | None) -> Grant:
    """After a handover, the other machine may have activated the pending key."""
    try:
        newest = home.newest_grant()
    except MandateError:
        return current
    return newest if seen and seen.lists(newest.mandate.terms.agent) else current


def _describe(
    context: Context, identity: Identity, grant: Grant, seen: VenueView | None, findings: Findings
) -> dict[str, Any]:
    home, terms = context.home, grant.mandate.terms
    now_ms, used = (seen.now_ms, dict(seen.use)) if seen else (local_ms(), {})
    with findings.noting("mandate rotate"):
        home.require_newest(grant.mandate)
    findings.extend(find.about_key(home, grant, seen, now_ms))
    if seen:  # A client's approval outlives the home's own key.
        with findings.noting(find.reset_clients(home)):
            findings.extend(find.about_client_keys(home, seen))
    policy, running, is_silent = Policy(), None, False
    with findings.noting(find.edit_policy(home) if home.has(POLICY) else None, code="bad-policy"):
        policy = read_policy(home)
        url = url_to_look_at(context.named_url, identity, identity.network)
        require_sound_policy(home, policy, url if seen else None)
    try:
        running = ask_guardian(home, {"command": "status"})
    except MandateError:
        is_silent = True
    saved, lost_ms = None, 0
    with findings.noting("mandate guard --new-ledger"):
        today = NO_USAGE
        if identity.ledger_id:
            today = read_today(home.path / ledger_file.LEDGER, terms, now_ms)
            findings.extend(find.about_fills(home, now_ms))
        if not identity.handed_over:  # After a hand-over, the other machine does the counting.
            used |= {"max_daily_orders": today.orders, "max_daily_notional_usd": today.notional_usd}
            saved, lost_ms = read_saved(home, terms.account)
            is_spent = terms.format >= 2 and lost_ms // DAY_MS >= now_ms // DAY_MS
            used |= saved_use(saved, terms, now_ms) | (
                {"max_daily_notional_usd": today.notional_usd} if is_spent else {}
            )
    layers = Layers(terms, policy.account, policy.of_client(None))
    profit = saved.profit if saved else None
    markets = terms.limits.markets | (profit or Profit()).markets
    held = [each for each in seen.positions if each.coin in markets] if seen else None
    has_counted = bool(identity.ledger_id) and not identity.handed_over
    if grant.key:
        findings.extend(about_limits(layers, used, profit, held, is_lost=terms.nonce <= lost_ms))
        if has_counted:
            findings.extend(about_close_out(layers, running, held))
            with suppress(MandateError):  # A damaged ledger is reported above.
                by_client = use_by_client(home, saved, terms, now_ms)
                findings.extend(about_clients(policy, used, by_client))
        with findings.noting(find.reset_clients(home)):
            findings.extend(find.about_guardian(home, running, is_silent=is_silent))
    with findings.noting():
        findings.extend(about_alerts(home, is_guarded=bool(running)))
    return summary(terms) | {
        "venueUrl": url_to_look_at(context.named_url, identity, identity.network),
        "agentName": grant.mandate.agent_name,
        "key": find.key_state(home, grant, seen),
        "daysLeft": max(terms.expires_ms - now_ms, 0) // DAY_MS,
        "frozen": home.is_frozen(),
        "handedOver": identity.handed_over,
        "guardian": running and running["url"],
        "guardianSilent": is_silent,
        "positions": None if held is None else [{"market": p.coin, "size": p.szi} for p in held],
        "profitUsd": round(profit.profit_usd, 2) if profit and profit.agent else None,
        "limits": _limits(layers, used),
        "lastSeen": [LIMITS[name].flag for name in saved_use(saved, terms, now_ms)]
        if has_counted and why_not_counting(running)
        else [],
    }


def _limits(layers: Layers, used: dict[str, Decimal | int]) -> dict[str, Any]:
    described = describe_limits(layers)
    use = {LIMITS[name].flag: LIMITS[name].show(round(value, 2)) for name, value in used.items()}
    return {flag: {**limit, "used": use.get(flag)} for flag, limit in described.items()}
