"""The `audit` command."""

from collections.abc import Iterator
from typing import Any

import click

from cli.context import FILE, Context, owner_option, with_context
from cli.times import parse_time
from mandate.errors import printable
from mandate.terms import iso_time
from owner.audit.mandates import Mandates
from owner.audit.report import LISTED_PER_CODE, Report
from owner.audit.run import AuditOptions, run_audit


@click.command()
@click.argument("files", nargs=-1, type=FILE, metavar="[MANDATE]...")
@click.option("--journal", type=FILE, help="An unfiltered `mandate journal --export`.")
@owner_option
@click.option(
    "--since", metavar="TIME", help="Compare from this time. [default: the first mandate]"
)
@click.option("--until", metavar="TIME", help="Compare up to this time. [default: now]")
@click.option("--known-agent", metavar="0x...", multiple=True, help="Another agent of your own.")
@click.option("--offline", is_flag=True, help="Check the journal alone, without the venue.")
@with_context
def audit(context: Context, **flags: Any) -> None:
    """Check the journal against the mandates and the venue's own history. Exits 1 on a finding.

    Give exported mandates, an exported journal or both, best on a computer that the guardian never
    ran on. With neither, it reads the home's. It needs no password.
    """
    flags |= {name: parse_time(flags[name]) if flags[name] else None for name in ("since", "until")}
    report, mandates, url = run_audit(context, AuditOptions(**flags))
    context.done(_as_json(report, mandates, url), "\n".join(_as_lines(report, mandates, url)))
    click.get_current_context().exit(1 if report.findings else 0)


def _as_json(report: Report, mandates: Mandates, url: str | None) -> dict[str, Any]:
    venue = report.period and {
        "url": url,
        "since": iso_time(report.period.since_ms),
        "until": iso_time(report.period.until_ms),
        "covered": report.covered,
        "orders": report.orders,
        "fills": report.fills,
    }
    journal = {
        "entries": report.entries,
        "verdicts": report.verdicts,
        "anchoredThrough": report.anchored_through,
        "unanchored": report.entries - report.anchored_through,
    }
    return {
        "passed": not report.findings,
        "owner": mandates.owner,
        "network": mandates.network,
        "mandates": sorted(mandates.by_nonce),
        "journal": journal if report.entries else None,
        "venue": venue,
        "findings": report.findings,
        "counts": dict(report.counts),
        "notes": report.notes,
    }


def _as_lines(report: Report, mandates: Mandates, url: str | None) -> Iterator[str]:
    yield f"Mandates  {len(mandates.by_nonce)}, signed by {mandates.owner} for {mandates.network}"
    if report.entries:
        yield f"Journal   {report.entries} entries, {report.verdicts} verdicts replayed"
        rest = "every entry is unanchored"
        if last := report.anchored_through:
            rest = f"entry {last} is the last that a cloid at the venue anchors; the"
            rest += f" {report.entries - last} after it are unanchored"
        yield f"Anchor    {rest}"
    if period := report.period:
        yield f"Venue     {report.orders} orders and {report.fills} fills at {printable(url or '')}"
        yield f"Period    {iso_time(period.since_ms)} to {iso_time(period.until_ms)}"
    yield ""
    yield from (f"Note: {text}" for text in report.notes.values())
    yield ""
    for code, count in report.counts.items():
        yield from (f"{code}: {found.message}" for found in report.findings if found.code is code)
        if count > LISTED_PER_CODE:
            yield f"{code}: and {count - LISTED_PER_CODE} more"
    if total := report.counts.total():
        yield f"\nFindings: {total}. If you cannot explain one, run `mandate revoke`."
    elif report.covered and report.entries:
        yield "No finding."
    else:
        yield "No finding in what was checked."
