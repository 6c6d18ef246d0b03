"""The `rehearse` command."""

from typing import Any

import click

from cli.context import NETWORK, Context, limit_options, with_context
from cli.times import parse_time
from mandate.limits import LIMITS
from owner.rehearse.run import RehearsalOptions, run_rehearsal


@click.command()
@limit_options
@click.option(
    "--at-max-loss",
    type=click.Choice(["close", "stop"], case_sensitive=False),
    help="As for `mandate new`.",
)
@click.option("--since", metavar="TIME", help="Such as 7d. [default: all that the venue has]")
@click.option("--owner", metavar="0x...", help="The account that traded. [default: the home's]")
@click.option("--sub-account", metavar="0x...", help="Read this account's history instead.")
@click.option("--network", type=NETWORK, help="[default: the home's]")
@with_context
def rehearse(context: Context, since: str | None, **flags: Any) -> None:
    """Show what limits would have done to the account's past trading. It needs no key.

    It also prints the tightest limits that refuse nothing, as flags for `mandate new`. In a home,
    the mandate gives the limits that you do not name. Elsewhere those refuse nothing.
    """
    limits = {name: flags.pop(name) for name in LIMITS}
    since_ms = 0 if since is None else parse_time(since)
    options = RehearsalOptions(limits=limits, since_ms=since_ms, **flags)
    result, about = run_rehearsal(context, options)
    heading = f"Account {about['account']} on {about['network']}"
    context.done(about | result.to_json(), f"{heading}\n{result.full_text()}")
