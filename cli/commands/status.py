"""status and doctor."""

from typing import Any

import click

from cli.context import Context, with_context
from mandate.errors import printable
from owner.status.findings import Level
from owner.status.survey import Survey, diagnose, take_survey

_offline = click.option("--offline", is_flag=True, help="Do not ask the venue.")


@click.command()
@click.option("--check", is_flag=True, help="Exit 1 on a warning or a problem, for monitors.")
@_offline
@with_context
def status(context: Context, check: bool, offline: bool) -> int:
    """Show the key, the term, today's use of each limit, and what needs attention."""
    survey = take_survey(context, offline=offline)
    _print(context, survey, _table(survey.facts) if survey.facts else [], offline=offline)
    return _exit_status(survey, ("problem", "warning") if check else ())


@click.command()
@_offline
@with_context
def doctor(context: Context, offline: bool) -> int:
    """Name what needs attention, each with the command that mends it.

    Run as the bot's user, it says whether that user can get round the guardian.
    """
    survey = diagnose(context, offline=offline)
    _print(context, survey, [], offline=offline)
    return _exit_status(survey, ("problem",))


def _exit_status(survey: Survey, failing: tuple[Level, ...]) -> int:
    return 3 if survey.venue_error else int(survey.findings.any(*failing))


def _print(context: Context, survey: Survey, lines: list[str], *, offline: bool) -> None:
    findings, ok = survey.findings.worst_first(), not survey.findings.any("problem", "warning")
    for finding in findings:
        lines.append(printable(f"{finding.level}: {finding.code}: {finding.message}", 2000))
        if finding.fix:
            lines.append(printable(f"    -> {finding.fix}", 5000))
    if ok:
        lines.append("No fault found, but the venue was not asked." if offline else "All is well.")
    result = {"ok": ok, "home": str(context.home.path), **survey.facts, "findings": findings}
    if error := survey.venue_error:
        result["error"] = {"code": error.code, "message": error.message, "hint": error.hint}
    context.done(result, "\n".join(lines))


def _table(facts: dict[str, Any]) -> list[str]:
    guardian = "on the other machine" if facts["handedOver"] else "not running"
    if facts["guardianSilent"]:
        guardian = "running, but not answering"
    rows = {"Owner": f"{facts['owner']} on {facts['terms']['network']} ({facts['venueUrl']})"}
    if facts["account"] != facts["owner"]:
        rows["Sub-account"] = facts["account"]
    rows |= {
        "Key": f"{facts['agent']} '{facts['agentName']}'",
        "At the venue": facts["key"].replace("unknown", "not asked").replace("-", " "),
        "Term": f"until {facts['terms']['expires']}, {facts['daysLeft']} days left",
        "Guardian": f"running at {facts['guardian']}" if facts["guardian"] else guardian,
    }
    if (positions := facts["positions"]) is not None:
        sizes = (f"{each['size']:+f} {each['market']}" for each in positions)
        rows["Positions"] = ", ".join(sizes) or "none in this key's markets"
    if facts["profitUsd"] is not None:
        rows["Profit"] = f"{facts['profitUsd']} USD, at the guardian's last reading"
    lines = [printable(f"{name:<13} {value}") for name, value in rows.items()] + [""]
    for flag, limit in facts["limits"].items():
        value = limit["value"] + (" (policy)" if limit["source"] != "mandate" else "")
        when = "last seen" if flag in facts["lastSeen"] else "now"
        use = f"{when} {limit['used']}" if limit["used"] else ""
        lines.append(f"  {flag:<20} {value:<24} {use}".rstrip())
    return [*lines, ""]
