"""The `flatten` command."""

import click

from cli.context import Context, password_option, with_context
from owner.flatten import flatten as run_flatten


@click.command()
@click.option("--markets", metavar="NAMES", help="Only these. [default: the counted markets]")
@click.option("--yes", is_flag=True, help="Ask for no confirmation, and freeze at once.")
@password_option
@with_context
def flatten(context: Context, markets: str | None, yes: bool) -> int:
    """Freeze, cancel every order and close every position in the counted markets.

    Those are the mandate's, and each market of an earlier mandate that is not flat yet. With a
    guardian running it needs no password. It ends a guardian that does not answer, and takes its
    place. It exits 0 only if the venue then shows them flat.
    """
    return 0 if run_flatten(context, markets, yes) else 1
