"""client: add, list and remove those who may ask the guardian to trade."""

import click

from agentkey.clients import (
    add_client,
    parse_client_name,
    read_clients,
    remove_client,
)
from cli.context import Context, password_option, with_context
from guardian.control import ask_guardian
from mandate.errors import printable
from owner.setup.bots import BOTS, DEFAULT_BOTS, bot_lines


@click.group()
def client() -> None:
    """Those who may ask the guardian to trade. None of them can widen anything."""


@client.command()
@click.argument("name")
@click.option(
    "--for",
    "uses",
    multiple=True,
    type=click.Choice(tuple(BOTS), case_sensitive=False),
    help="Print the set-up for this bot. May be repeated.",
)
@password_option
@with_context
def add(context: Context, name: str, uses: tuple[str, ...]) -> None:
    """Print a new client's secret, once, with the lines to paste into a bot."""
    add_and_explain(context, parse_client_name(name), uses)


def add_and_explain(context: Context, name: str, uses: tuple[str, ...] = ()) -> None:
    grant = context.home.require_current()
    grant.check_password(context.password.existing())
    running = ask_guardian(context.home, {"command": "status"})
    url = running["url"] if running else "http://127.0.0.1:8751"
    secret = add_client(context.home, name)
    parts = [f"Client '{name}' is added. Its secret is shown this once:\n\n  {secret}"]
    parts += ["The venue does not know this key. Never approve or fund it there."]
    parts += [bot_lines(use, grant.mandate.terms, url, secret) for use in uses or DEFAULT_BOTS]
    context.done({"name": name, "secret": secret}, "\n\n".join(parts))


@client.command("list")
@with_context
def list_(context: Context) -> None:
    """Show the clients."""
    clients = [{"name": c.name, "address": c.address} for c in read_clients(context.home)]
    lines = [printable(f"{row['name']:<20} {row['address']}") for row in clients]
    context.done({"clients": clients}, "\n".join(lines) or "None yet; `mandate client add NAME`.")


@client.command()
@click.argument("name")
@with_context
def remove(context: Context, name: str) -> None:
    """Shut a client out at once. Its resting orders stay."""
    remove_client(context.home, name := parse_client_name(name))
    context.done({"removed": name}, f"Removed '{name}'. Its resting orders stay.")
