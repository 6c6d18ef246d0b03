"""client and skill: those who may ask the guardian to trade, and how they are set up."""

from collections.abc import Iterable
from pathlib import Path

import click

from agentkey.clients import (
    add_client,
    parse_client_name,
    read_clients,
)
from cli.context import FILE, FOLDER, Context, password_option, with_context
from guardian.control import ask_guardian
from mandate.errors import printable
from mcp_server.settings import DEFAULT_URL
from owner.controls import shut_out
from owner.setup.bots import BOTS, DEFAULT_BOTS, PLACEHOLDER, bot_lines
from owner.setup.hosts import HOSTS, SHELL_WARNING, host_lines
from owner.setup.secret_file import add_client_with_file, default_secret_file
from owner.setup.skill import write_skill

_USES = (*BOTS, *HOSTS)
_for_option = click.option(
    "--for",
    "uses",
    multiple=True,
    type=click.Choice(_USES, case_sensitive=False),
    help="Print the set-up for this bot or MCP host. May be repeated.",
)


@click.group()
def client() -> None:
    """Those who may ask the guardian to trade. None of them can widen anything."""


@client.command()
@click.argument("name")
@_for_option
@click.option(
    "--secret-file",
    type=FILE,
    help="Write the secret to this new file, with mode 0600, instead of showing it."
    " [default for an MCP host: ~/.config/agent-mandate/NAME.secret]",
)
@password_option
@with_context
def add(context: Context, name: str, uses: tuple[str, ...], secret_file: Path | None) -> None:
    """Make a client's secret, and print the lines that connect a bot or an MCP host."""
    add_and_explain(context, parse_client_name(name), uses, secret_file)


def add_and_explain(
    context: Context, name: str, uses: tuple[str, ...] = (), secret_file: Path | None = None
) -> None:
    context.home.require_current().check_password(context.password.existing())
    url = _guardian_url(context)
    if secret_file or set(uses) & set(HOSTS):
        path = (secret_file or default_secret_file(name)).expanduser().absolute()
        lines = _setup(context, uses or HOSTS, url, PLACEHOLDER, path)
        add_client_with_file(context.home, name, path)
        result = {"name": name, "secretFile": str(path)}
        where = f"Its secret is in {printable(str(path))}, which only you can read."
    else:
        secret = add_client(context.home, name)
        lines = _setup(context, uses or DEFAULT_BOTS, url, secret, None)
        result, where = (
            {"name": name, "secret": secret},
            f"Its secret is shown this once:\n\n  {secret}",
        )
    parts = [f"Client '{name}' is added. {where}"]
    parts += ["The venue does not know this key. Never approve or fund it there.", lines]
    if not uses:
        parts.append("For other bots and MCP hosts, see `mandate client setup --help`.")
    context.done(result, "\n\n".join(parts))


@client.command()
@_for_option
@click.option("--secret-file", type=FILE, help="The file with the secret. An MCP host needs it.")
@with_context
def setup(context: Context, uses: tuple[str, ...], secret_file: Path | None) -> None:
    """Print the lines that connect a bot or an MCP host, for a client that you already have."""
    if not uses:
        raise click.UsageError(f"give --for, with one of {', '.join(_USES)}")
    if set(uses) & set(HOSTS) and not secret_file:
        raise click.UsageError("an MCP host needs --secret-file")
    path = secret_file and secret_file.expanduser().absolute()
    text = _setup(context, uses, _guardian_url(context), PLACEHOLDER, path)
    if path and not path.exists():
        text += f"\n\nThere is no file {printable(str(path))} yet. Save the client's secret there."
    context.done({"setup": text}, text)


def _guardian_url(context: Context) -> str:
    running = ask_guardian(context.home, {"command": "status"})
    return str(running["url"]) if running else DEFAULT_URL


def _setup(context: Context, uses: Iterable[str], url: str, secret: str, file: Path | None) -> str:
    parts = [
        host_lines(use, file, url)
        if file and use in HOSTS
        else bot_lines(use, context.home.require_current().mandate.terms, url, secret)
        for use in dict.fromkeys(uses)
    ]
    if any(f'"{PLACEHOLDER}"' in part for part in parts):
        parts.append(f"Put the client's secret in place of {PLACEHOLDER}.")
    if set(uses) & {*HOSTS, "shell"}:
        parts.append(SHELL_WARNING)
    return "\n\n".join(parts)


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
def remove(context: Context, name: str) -> int:
    """Shut a client out at once, and cancel its resting openings. Its exits stay.

    Its section of the policy stays too, and applies if a client of that name is added again.
    """
    resting = shut_out(context.home, name := parse_client_name(name))
    openings = "None of its openings rests at the venue."
    if resting is None:
        openings = "No guardian answered. The next one cancels any openings that it has left."
    elif resting:
        openings = f"{resting} of its openings have not ended yet. The guardian keeps trying."
    text = f"Removed '{name}'. {openings} Its positions and exits stay."
    context.done({"removed": name}, text)
    return int(bool(resting))


@click.command()
@click.argument("folder", type=FOLDER)
@with_context
def skill(context: Context, folder: Path) -> None:
    """Write the Agent Skill into FOLDER, such as ~/.agents/skills or ~/.claude/skills.

    The skill is the operating manual of the JSON API. It holds no secret.
    """
    path = write_skill(folder.expanduser().absolute())
    context.done({"file": str(path)}, f"Wrote {printable(str(path))}.\n\n{SHELL_WARNING}")
