"""journal."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import click
import msgspec

from cli.commands.files import parse_time
from cli.context import FILE, Context, with_context
from cli.entry_text import entry_line
from guardian.journal import reading as stored
from guardian.journal.file import SPARE_LEDGER
from guardian.journal.reading import Filter, Row

_KINDS = ["request", "answer", "unjudged", "mandate", "event", "begin"]
_FOLLOW_SECONDS = 0.25


@click.command()
@click.option("--client", metavar="NAME", help="Only this client's entries.")
@click.option("--kind", type=click.Choice(_KINDS), help="Only entries of this kind.")
@click.option("--refused", is_flag=True, help="Only refusals.")
@click.option("--since", metavar="TIME", help="Only from this time on.")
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
    if file and not verify:
        raise click.UsageError("--file goes with --verify")
    if verify:
        rows = (
            stored.exported_rows(file)
            if file
            else stored.stored_rows(stored.ledger_path(context.home))
        )
        count, head = stored.verify_chain(rows)
        text = f"The chain holds: {count} entries, head {head.hex()}."
        context.done({"valid": True, "entries": count, "head": head.hex()}, text)
        return
    path = stored.ledger_path(context.home)
    if context.home.has(SPARE_LEDGER):
        click.echo(f"Exits sent while this ledger was unusable are in {SPARE_LEDGER}.", err=True)
    wanted = Filter(client and client.lower(), kind, parse_time(since) if since else 0, refused)
    if out:
        _export(context, stored.with_cited_mandates(stored.stored_rows(path), wanted), out)
        return
    last_seq = next(stored.stored_rows(path, newest_first=True), (0,))[0]
    older = (row for row in stored.stored_rows(path, newest_first=True) if row[0] <= last_seq)
    newest = list(islice(_matching(older, wanted), limit))[::-1]
    if context.as_json and not follow:
        context.done({"entries": [msgspec.Raw(stored.export_line(row).strip()) for row in newest]})
        return
    _print(context, newest)
    with suppress(KeyboardInterrupt):
        while follow:
            time.sleep(_FOLLOW_SECONDS)
            if rows_since := list(islice(stored.stored_rows(path, last_seq), 10_000)):
                last_seq = rows_since[-1][0]
                _print(context, _matching(rows_since, wanted))


def _matching(rows: Iterable[Row], wanted: Filter) -> Iterator[Row]:
    return (row for row in rows if wanted.takes(stored.heading_of(row)))


def _print(context: Context, rows: Iterable[Row]) -> None:
    for row in rows:
        click.echo(stored.export_line(row).strip() if context.as_json else entry_line(row))


def _export(context: Context, rows: Iterable[Row], out: Path) -> None:
    if str(out) == "-":
        sys.stdout.buffer.writelines(map(stored.export_line, rows))
        return
    if out.resolve().parent == context.home.path.resolve() and out.exists():
        raise click.UsageError("--export would overwrite a file of the home")
    count = 0
    with open(out, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        for row in rows:
            file.write(stored.export_line(row))
            count += 1
    context.done({"file": str(out), "entries": count}, f"Wrote {count} entries to {out}.")
