"""The `journal` command."""

import sys
from contextlib import nullcontext, suppress
from pathlib import Path

import click
import msgspec

from cli.context import FILE, Context, with_context
from cli.times import parse_time
from journal import reading as stored
from journal.file import SPARE_LEDGER
from owner.journal import entry_line, newest_entries, write_journal

_KINDS = ["request", "answer", "unjudged", "mandate", "event", "begin"]


@click.command()
@click.option("--client", metavar="NAME", help="Only this client's entries.")
@click.option("--kind", type=click.Choice(_KINDS), help="Only entries of this kind.")
@click.option("--refused", is_flag=True, help="Only refusals.")
@click.option("--since", metavar="TIME", help="Only from this time on, such as today, 2h or 7d.")
@click.option(
    "--limit", "-n", type=click.IntRange(0), default=50, help="The newest N. [default: 50]"
)
@click.option("--follow", "-f", is_flag=True, help="Go on printing; with --json, a line an entry.")
@click.option("--verify", is_flag=True, help="Check the whole chain.")
@click.option(
    "--export", "out", type=FILE, help="Write all that match as JSON Lines; - for stdout."
)
@click.option("--file", type=FILE, help="With --verify: an exported journal instead of the home's.")
@with_context
def journal(
    context: Context,
    client: str | None,
    kind: str | None,
    refused: bool,
    since: str | None,
    limit: int,
    follow: bool,
    verify: bool,
    out: Path | None,
    file: Path | None,
) -> None:
    """Read, follow, verify or export the journal. Only an unfiltered export can be audited."""
    home = context.home
    if file and not verify:
        raise click.UsageError("--file goes with --verify")
    if verify:
        rows = stored.exported_rows(file) if file else stored.stored_rows(stored.ledger_path(home))
        count, head = stored.verify_chain(rows)
        text = f"The chain holds: {count} entries, head {head.hex()}."
        context.done({"valid": True, "entries": count, "head": head.hex()}, text)
        return
    path = stored.ledger_path(home)
    if home.has(SPARE_LEDGER):
        click.echo(f"Exits sent while this ledger was unusable are in {SPARE_LEDGER}.", err=True)
    since_ms = parse_time(since) if since else 0
    wanted = stored.Filter(client and client.lower(), kind, since_ms, refused)
    if out:
        rows = stored.with_cited_mandates(stored.stored_rows(path), wanted)
        if str(out) == "-":
            sys.stdout.buffer.writelines(map(stored.export_line, rows))
        else:
            count = write_journal(home, rows, out)
            context.done({"file": str(out), "entries": count}, f"Wrote {count} entries to {out}.")
        return
    rows = newest_entries(path, wanted, limit, follow=follow)
    if context.as_json and not follow:
        context.done({"entries": [msgspec.Raw(stored.export_line(row).strip()) for row in rows]})
        return
    with suppress(KeyboardInterrupt) if follow else nullcontext():
        for row in rows:
            click.echo(
                stored.export_line(row).strip() if context.as_json else entry_line(row, path)
            )
