"""The `status` command."""

from collections.abc import Iterable

import click
from tabulate import tabulate

from account.attention import describe_backstops, describe_held, held, openings
from account.conditions import usd
from account.standing import Standing
from cli.context import Context, with_context
from mandate.errors import printable
from mandate.limits import LIMITS
from owner.status.survey import Survey, take_survey

_SAME_USER = "a bot that runs as this user can get round the guardian; see `mandate service`"


@click.command()
@click.option("--check", is_flag=True, help="Exit 1 on a warning or a problem, for monitors.")
@click.option("--offline", is_flag=True, help="Do not ask the venue.")
@with_context
def status(context: Context, check: bool, offline: bool) -> int:
    """Show the key, the positions, the use of each limit, and what needs attention.

    Run as the bot's user, it says whether that user can get round the guardian.
    """
    survey = take_survey(context, offline=offline)
    findings, ok = survey.findings.worst_first(), not survey.findings.needs_attention()
    lines = _table(survey, survey.standing) if survey.standing else []
    for found in findings:
        lines.append(printable(f"{found.level}: {found.code}: {found.message}", 2000))
        if found.fix:
            lines.append(printable(f"    -> {found.fix}", 5000))
    if ok and "access" in survey.facts:
        lines.append("This user cannot read the sealed key, or write the guardian's state or code.")
    elif ok:
        unsure = "No fault found, but the venue was not asked."
        lines.append("All is well." if survey.has_asked_venue else unsure)
    listed = [
        {"level": each.level, "code": each.code, "message": each.message, "fix": each.fix}
        for each in findings
    ]
    result = {"ok": ok, "home": str(context.home.path), **survey.facts, "findings": listed}
    if error := survey.venue_error:
        result["error"] = {"code": error.code, "message": error.message, "hint": error.hint}
    context.done(result, "\n".join(lines))
    return 3 if error else int(check and not ok)


doctor = click.Command(
    "doctor",
    context_settings={"default_map": {"check": True}},
    callback=status.callback,
    params=status.params,
    help="The same as `mandate status --check`.",
)


def _table(survey: Survey, standing: Standing) -> list[str]:
    facts, guardian = survey.facts, "not running"
    if facts["guardian"]:
        guardian = f"running at {facts['guardian']}"
    elif facts["guardianSilent"] or facts["handedOver"]:
        guardian = "on the other machine" if facts["handedOver"] else "running, but not answering"
    rows = [("Owner", f"{facts['owner']} on {facts['terms']['network']} ({facts['venueUrl']})")]
    if facts["account"] != facts["owner"]:
        rows.append(("Sub-account", facts["account"]))
    term = f"until {facts['terms']['expires']}, {facts['daysLeft']} days left"
    rows += [
        ("Key", f"{facts['agent']} '{facts['agentName']}'"),
        ("At the venue", facts["key"].replace("unknown", "not asked").replace("-", " ")),
        ("Term", "over, since the key is gone" if facts["keyIsOver"] else term),
        ("Guardian", guardian),
        ("Isolation", _SAME_USER),
    ]
    if shared := ", ".join(facts["sharedMarkets"]):
        rows.append(("Shared", f"{shared}: your trades there count; `mandate policy stop-sharing`"))
    for client, walls in facts["walls"].items():
        if shown := ", ".join(f"{key} = {value}" for key, value in walls.items()):
            rows.append(("Walls", f"client {client} has {shown}"))
    if facts["positions"] is not None:
        positions = [
            describe_held(p) + ", NO backstop" * (standing.closes_out and not p.backstop_price)
            for p in held(standing)
        ]
        rows += [("Position", each) for each in positions or ["none in this key's markets"]]
        rows.append(("Openings", f"{len(openings(standing))} resting"))
        rows += [("Backstop", each) for each in describe_backstops(standing)]
    if facts["backstopLossUsd"] is not None:
        loss = usd(facts["backstopLossUsd"])
        rows.append(("At stake", f"if all backstops fire, the loss is {loss}"))
    if facts["profitUsd"] is not None:
        rows.append(("Profit", usd(standing.profit_usd) + ", last seen" * bool(facts["lastSeen"])))
    limits = []
    shut = {LIMITS[name].flag for name, use in standing.uses.items() if use.counts_as_reached}
    for flag, limit in facts["limits"].items():
        value = limit["value"] + " (policy)" * (limit["source"] != "mandate")
        when = "last seen" if flag in facts["lastSeen"] else "now"
        used = f"{when} {limit['used']}" + ", and it counts as reached" * (flag in shut)
        limits.append((flag, value, limit["used"] and used))
    return [_aligned(rows), "", _aligned(limits), ""]


def _aligned(rows: Iterable[Iterable[str | None]]) -> str:
    cells = [[printable(cell or "") for cell in row] for row in rows]
    return tabulate(cells, tablefmt="plain", disable_numparse=True)
