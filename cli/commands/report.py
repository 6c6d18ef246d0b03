"""The `report` command."""

from pathlib import Path

import click
import msgspec

from cli.context import FILE, Context, with_context
from cli.times import parse_time
from owner.journal import open_output
from owner.report.page import as_html
from owner.report.run import run_report
from owner.report.tables import as_lines


@click.command()
@click.option(
    "--since", metavar="TIME", help="Such as today, 2h or 7d. [default: the first mandate]"
)
@click.option("--until", metavar="TIME", help="Up to this time. [default: now]")
@click.option("--client", metavar="NAME", help="Only this client's fills and requests.")
@click.option("--html", type=FILE, help="Also write a page with plots, as one file.")
@with_context
def report(
    context: Context, since: str | None, until: str | None, client: str | None, html: Path | None
) -> None:
    """Show what was traded, what it made, and how near it came to each limit.

    Amounts come from the venue's own books. It needs no password and no running guardian.
    """
    since_ms, until_ms = (None if text is None else parse_time(text) for text in (since, until))
    found = run_report(context, since_ms, until_ms, client and client.strip().lower())
    if html:
        with open_output(context.home, html, "--html") as file:
            file.write(as_html(found))
    context.done(msgspec.structs.asdict(found), "\n".join(as_lines(found)))
    if html:
        context.say(f"\nWrote {html}.")
