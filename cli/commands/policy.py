"""policy, freeze and unfreeze: local narrowing."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from agentkey.clients import parse_client_name, read_clients, require_client
from agentkey.home import FROZEN, IDENTITY
from agentkey.policy import POLICY, edit_policy, read_policy
from cli.context import Context, with_context
from cli.limit_flags import limit_options, read_limits
from cli.passwords import Password, password_option
from mandate.errors import MandateError, printable
from mandate.limits import LIMITS, NAME_OF_FLAG
from mandate.narrowing import Layers, Narrowing, describe_limits
from mandate.terms import Limits

_client_option = click.option("--client", metavar="NAME", help="For this client alone.")


@click.group()
def policy() -> None:
    """Local limits in policy.toml. They can only narrow the mandate, and apply at once."""


@policy.command()
@_client_option
@with_context
def show(context: Context, client: str | None) -> None:
    """Show each limit in force and where it comes from."""
    _show(context, _known_client(context, client))


@policy.command("set")
@_client_option
@limit_options
@click.option(
    "--unset", multiple=True, type=click.Choice(list(NAME_OF_FLAG)), help="Remove a limit."
)
@with_context
def set_(context: Context, client: str | None, unset: tuple[str, ...], **flags: Any) -> None:
    """Narrow limits for the account, or for one client."""
    context.home.require_current()
    client = _known_client(context, client)
    changes = {NAME_OF_FLAG[flag]: None for flag in unset} | read_limits(flags, None)
    if not changes:
        raise click.UsageError("give a limit, such as --max-order 50")
    edit_policy(context.home, client, changes)
    _show(context, client)


def _known_client(context: Context, client: str | None) -> str | None:
    if client is not None:
        require_client(context.home, client := parse_client_name(client))
    return client


def _show(context: Context, client: str | None) -> None:
    home, limits = context.home, context.home.require_current().mandate.terms.limits
    found = read_policy(home)

    def describe(name: str | None) -> dict[str, dict[str, str]]:
        return describe_limits(Layers(limits, found.account, found.of_client(name)))

    lines, names = [], [client] if client else [None, *found.clients]
    for name in names:
        lines.append(printable(f"Client {name}:") if name else "The account:")
        for flag, bound in describe(name).items():
            lines.append(f"  {flag:<20} {bound['value']:<24} from the {bound['source']}")
    sections = (found.account, *found.clients.values())
    notes = [note for section in sections for note in _beyond(limits, section)]
    strays = found.strays(known.name for known in read_clients(home))
    notes += (f"{home.path / POLICY}: {stray}." for stray in strays)
    if home.is_frozen():
        notes.append("The home is frozen: nothing opens.")
    clients = {name: describe(name) for name in names if name}
    result = {"limits": describe(client), "clients": clients, "frozen": home.is_frozen()}
    context.done({**result, "notes": notes}, "\n".join(lines + notes))


def _beyond(limits: Limits, section: Narrowing) -> Iterator[str]:
    """A misspelt market shows up here too."""
    for name, limit in LIMITS.items():
        value, signed = getattr(section, name), getattr(limits, name)
        if value is not None and limit.is_wider(value, signed):
            wanted, holds = f"{limit.flag} of {limit.show(value)}", limit.show(signed)
            yield f"{wanted} goes beyond the mandate's {holds}, which still holds."


@click.command()
@with_context
def freeze(context: Context) -> None:
    """Stop all openings at once and cancel the guardian's resting ones. Exits still pass."""
    home, elsewhere = context.home, False
    if not home.has(IDENTITY):  # Freezing a mistyped folder would only give false comfort.
        home.identity()
    home.freeze()
    with suppress(MandateError):
        elsewhere = home.identity().handed_over
    if elsewhere:
        message = "this home is frozen, but its key is handed over and that guardian is not"
        raise MandateError("handed-over", message, "run `mandate freeze` on the other machine")
    text = "Frozen: nothing opens, and exits pass. The key still works; `mandate revoke` ends it."
    context.done({"frozen": True}, text)


@click.command()
@password_option
@with_context
def unfreeze(context: Context, password_file: Path | None) -> None:
    """Allow openings again. This takes the password."""
    context.home.require_current().check_password(Password(password_file).existing())
    context.home.remove(FROZEN)
    context.done({"frozen": False}, "Openings are allowed again.")
