"""audit."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from agentkey.home import Home
from cli.commands.files import owner_option, parse_time, read_document, trusted_owner
from cli.context import FILE, Context, at_venue, with_context
from guardian.journal.file import SPARE_LEDGER
from guardian.journal.reading import Row, exported_rows, ledger_path, stored_rows
from mandate.errors import MandateError, printable
from mandate.ethereum import Address, parse_address
from mandate.terms import iso_time
from mandate.verification import Mandate, verify_document
from owner.audit.checks import audit as run_checks
from owner.audit.checks import learn_mandates
from owner.audit.evidence import read_evidence
from owner.audit.mandates import Mandates
from owner.audit.report import LISTED_PER_CODE, Period, Report

Rows = Callable[[], Iterator[Row]]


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
def audit(
    context: Context,
    files: tuple[Path, ...],
    journal: Path | None,
    owner: str | None,
    since: str | None,
    until: str | None,
    known_agent: tuple[str, ...],
    offline: bool,
) -> None:
    """Check the journal against the mandates and the venue's own history. Exits 1 on a finding.

    Give exported mandates, an exported journal or both, best on a computer that the guardian never
    ran on. With neither, it reads the home's. It needs no password.
    """
    trusted, home = trusted_owner(context, owner), context.home
    agents = [parse_address(address.strip()) for address in known_agent]
    if from_home := not (files or journal):
        mandates, rows = Mandates(trusted, _home_mandates(home, trusted)), _home_rows(home)
        agents += [grant.mandate.terms.agent for grant in [home.pending()] if grant]
    else:
        mandates = Mandates(trusted, (_read_mandate(file, trusted) for file in files))
        rows = _file_rows(journal) if journal else None
    if rows:
        learn_mandates(mandates, rows())
    elif offline:
        raise click.UsageError("--offline needs a journal")
    period, url, evidence = _period(mandates, since, until), None, None
    if not offline:
        url = _venue_url(context, mandates)
        evidence = at_venue(url, lambda venue: read_evidence(venue, mandates, period.since_ms))
        if since and period.since_ms > evidence.read_at_ms:
            raise click.UsageError(
                f"--since is after the venue's time, {iso_time(evidence.read_at_ms)}"
            )
    report = run_checks(mandates, rows() if rows else None, evidence, period, agents)
    if from_home:
        text = "This read the home, on the guardian's own computer. Exports checked elsewhere prove"
        report.note("same-computer", f"{text} more.")
        if home.has(SPARE_LEDGER):
            text = f"Exits sent while the ledger was unusable are in {SPARE_LEDGER}, and were not"
            report.note("spare-ledger", f"{text} read.")
    context.done(_as_json(report, mandates, url), "\n".join(_as_lines(report, mandates, url)))
    click.get_current_context().exit(1 if report.findings else 0)


def _read_mandate(file: Path, owner: Address) -> Mandate:
    try:
        return verify_document(read_document(file), owner)
    except MandateError as error:
        hint = "a journal goes after --journal" if file.suffix == ".jsonl" else error.hint
        raise MandateError(error.code, f"{file}: {error.message}", hint) from None


def _home_mandates(home: Home, owner: Address) -> list[Mandate]:
    """Verified again, since --owner may not be the one that the home names."""
    held = [*home.archive(), home.require_current().mandate]
    return [verify_document(mandate.to_json(), owner) for mandate in held]


def _home_rows(home: Home) -> Rows | None:
    try:
        path = ledger_path(home)
    except MandateError:  # No guardian has run here.
        return None
    return lambda: stored_rows(path)


def _file_rows(path: Path) -> Rows:
    if str(path) == "-" or (path.exists() and not path.is_file()):
        raise click.UsageError("--journal must name a file, since it is read twice")
    return lambda: exported_rows(path)


def _period(mandates: Mandates, since: str | None, until: str | None) -> Period:
    since_ms = max(parse_time(since), 0) if since else min(mandates.by_nonce)
    period = Period(since_ms, parse_time(until) if until else 2**63)
    if period.until_ms < period.since_ms:
        raise click.UsageError(f"--until is before the period starts, at {iso_time(since_ms)}")
    return period


def _venue_url(context: Context, mandates: Mandates) -> str:
    """A home that happens to be here must not send another owner's audit to its own venue."""
    identity = None if context.named_url else context.home.find_identity()
    ours = identity and (identity.owner, identity.network) == (mandates.owner, mandates.network)
    return context.url_to_look_at(identity if ours else None, mandates.network)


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
    else:
        yield (
            "No finding."
            if report.covered and report.entries
            else "No finding in what was checked."
        )
