"""status and doctor."""

import os
from decimal import Decimal
from typing import Any

import click

from cli import findings as find
from cli import isolation
from cli.ceremony.checks import local_ms
from cli.context import Context, at_venue, summary, with_context
from cli.findings import Finding, Seen, guarded
from cli.use_at_venue import read_use
from guardian import ledger_file
from guardian.control import ask_guardian
from guardian.policy import Policy, read_policy
from mandate.errors import MandateError, printable
from mandate.loose import LIMITS, spell_limit
from mandate.narrowing import Layers
from mandate.terms import DAY_MS, Terms, spell_time
from venue.account import read_agents, read_builder_fee, read_state
from venue.client import Venue

_offline = click.option("--offline", is_flag=True, help="Do not ask the venue.")


@click.command()
@click.option("--check", is_flag=True, help="Exit 1 on a warning or a problem, for monitors.")
@_offline
@with_context
def status(context: Context, check: bool, offline: bool) -> int:
    """Show the key, the term, today's use of each limit, and what needs attention."""
    report, lines, findings = _survey(context, offline)
    return _conclude(context, report, lines, findings, ("problem", "warning") if check else ())


@click.command()
@_offline
@with_context
def doctor(context: Context, offline: bool) -> int:
    """Name what needs attention, each with the command that mends it.

    Run as the bot's user, it says whether that user can get round the guardian.
    """
    home = context.home
    try:
        foreign = home.path.stat().st_uid != os.geteuid()
    except FileNotFoundError:
        foreign = False
    except PermissionError:
        foreign = True
    if foreign:
        access = isolation.access(home)
        findings = list(isolation.about_access(access))
        return _conclude(context, {"access": access}, [], findings, ("problem",))
    report, _, findings = _survey(context, offline)
    if "agent" in report:
        guarded(findings, home.archive)
        if home.identity().ledger_id:
            guarded(findings, lambda: ledger_file.check_own(home))
        message = "a bot that runs as this user can read the sealed key and write the state"
        findings.append(Finding("note", "same-user", message, "mandate service"))
    return _conclude(context, report, [], findings, ("problem",))


def _conclude(
    context: Context,
    report: dict[str, Any],
    lines: list[str],
    findings: list[Finding],
    failing: tuple[str, ...],
) -> int:
    ok = all(finding.level == "note" for finding in findings)
    for finding in sorted(findings, key=lambda f: ("problem", "warning", "note").index(f.level)):
        lines.append(printable(f"{finding.level}: {finding.code}: {finding.message}"))
        lines += [printable(f"    -> {finding.fix}")] if finding.fix else []
    context.done(
        {"ok": ok, **report, "findings": findings}, "\n".join(lines + ["All is well."] * ok)
    )
    if "error" in report:
        return 3
    return int(any(finding.level in failing for finding in findings))


def _survey(context: Context, offline: bool) -> tuple[dict[str, Any], list[str], list[Finding]]:
    home, findings = context.home, list[Finding]()
    report: dict[str, Any] = {"home": str(home.path)}
    if (identity := home.find_identity()) is None:
        guarded(findings, lambda: findings.extend(find.about_ceremonies(home, None)))
        findings.append(Finding("problem", "no-mandate", f"{home.path} has no key", "mandate new"))
        return report, [], findings
    grant, seen, used = guarded(findings, home.current), None, dict[str, Decimal | int]()
    url = context.url_to_look_at(identity, identity.network)
    if grant and not offline:
        try:
            seen, used = at_venue(url, lambda venue: _ask(venue, grant.mandate.terms))
        except MandateError as error:
            report["error"] = {"code": error.code, "message": error.message, "hint": error.hint}
            findings.append(
                Finding("problem", error.code, error.message, "mandate status --offline")
            )
    guarded(findings, lambda: findings.extend(find.about_ceremonies(home, seen)))
    findings += find.about_files(home)
    if grant is None:
        if not findings:
            fix = "mandate rotate" if home.newest_nonce() else "mandate new"
            findings.append(Finding("problem", "no-mandate", f"{home.path} has no key", fix))
        return report, [], findings
    if seen and identity.handed_over:  # The other machine may have made the swap.
        pending = guarded(findings, home.pending)
        grant = pending if pending and seen.lists(pending.mandate.terms.agent) else grant
    terms, now_ms = grant.mandate.terms, seen.now_ms if seen else local_ms()
    running = guarded(findings, lambda: ask_guardian(home, {"command": "status"}))
    guarded(findings, lambda: home.require_newest(grant.mandate))
    guarded(findings, lambda: findings.extend(find.about_key(home, grant, seen, now_ms)))
    guarded(findings, lambda: findings.extend(find.about_guardian(home, running)))
    if usage := guarded(findings, lambda: find.todays_usage(home, terms, now_ms)):
        used |= {"max_daily_orders": usage.orders, "max_daily_notional_usd": usage.notional_usd}
    report |= summary(terms) | {
        "venueUrl": url,
        "agentName": grant.mandate.agent_name,
        "key": find.key_state(home, grant, seen),
        "daysLeft": max(terms.expires_ms - now_ms, 0) // DAY_MS,
        "frozen": home.is_frozen(),
        "handedOver": identity.handed_over,
        "guardian": running and running["url"],
        "limits": _limits(terms, guarded([], lambda: read_policy(home)) or Policy(), used),
    }
    return report, _lines(report, terms), findings


async def _ask(venue: Venue, terms: Terms) -> tuple[Seen, dict[str, Decimal | int]]:
    _, now_ms = await read_state(venue, terms.account)
    fee = await read_builder_fee(venue, terms.owner, terms.fee.builder) if terms.fee else None
    seen = Seen(now_ms=now_ms, agents=await read_agents(venue, terms.owner), approved_fee=fee)
    return seen, await read_use(venue, terms, now_ms)


def _limits(terms: Terms, policy: Policy, used: dict[str, Any]) -> dict[str, dict[str, Any]]:
    layers, rows = Layers(terms.limits, policy.account, policy.of_client(None)), {}
    for name, (flag, _) in LIMITS.items():
        value, source = layers.narrowest[name]
        use = spell_limit(name, round(used[name], 2)) if name in used else None
        rows[flag] = {"value": spell_limit(name, value), "source": source, "used": use}
    return rows


def _lines(report: dict[str, Any], terms: Terms) -> list[str]:
    guardian = "on the other machine" if report["handedOver"] else "not running"
    rows = {
        "Owner": f"{terms.owner} on {terms.network.label} ({report['venueUrl']})",
        **({"Sub-account": terms.account} if terms.account != terms.owner else {}),
        "Key": f"{terms.agent} '{report['agentName']}'",
        "At the venue": report["key"].replace("unknown", "not asked").replace("-", " "),
        "Term": f"until {spell_time(terms.expires_ms)}, {report['daysLeft']} days left",
        "Guardian": f"running at {report['guardian']}" if report["guardian"] else guardian,
    }
    lines = [printable(f"{name:<13} {value}") for name, value in rows.items()] + [""]
    for flag, limit in report["limits"].items():
        value = limit["value"] + (" (policy)" if limit["source"] != "mandate" else "")
        use = f"now {limit['used']}" if limit["used"] else ""
        lines.append(f"  {flag:<20} {value:<24} {use}".rstrip())
    return [*lines, ""]
