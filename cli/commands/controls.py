"""policy, freeze and unfreeze: the controls that need no wallet."""

from typing import Any

import click

from agentkey.clients import (
    parse_client_name,
    require_client,
)
from agentkey.policy import edit_policy, read_policy
from cli.context import Context, limit_options, password_option, with_context
from mandate.errors import MandateError, printable
from mandate.limits import NAME_OF_FLAG
from mandate.narrowing import Layers, describe_limits
from owner.controls import close_out_warning, freeze_home, policy_notes, read_limits, unfreeze_home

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
    changes = {NAME_OF_FLAG[flag]: None for flag in unset} | read_limits(flags)
    if not changes:
        raise click.UsageError("give a limit, such as --max-order 50")
    max_loss_usd = None if client else changes.get("max_loss_usd")
    if max_loss_usd and (warning := close_out_warning(context.home, max_loss_usd)):
        context.warn(warning)
        if context.interactive and not context.confirm("Set it all the same?", default=False):
            raise MandateError("declined", "the policy was not changed", "choose a higher limit")
    edit_policy(context.home, client, changes)
    _show(context, client)


def _known_client(context: Context, client: str | None) -> str | None:
    if client is not None:
        require_client(context.home, client := parse_client_name(client))
    return client


def _show(context: Context, client: str | None) -> None:
    home, terms = context.home, context.home.require_current().mandate.terms
    found = read_policy(home)

    def describe(name: str | None) -> dict[str, dict[str, str]]:
        return describe_limits(Layers(terms, found.account, found.of_client(name)))

    lines, names = [], [client] if client else [None, *found.clients]
    for name in names:
        lines.append(printable(f"Client {name}:") if name else "The account:")
        for flag, bound in describe(name).items():
            lines.append(f"  {flag:<20} {bound['value']:<24} from the {bound['source']}")
    notes = policy_notes(home, terms.limits, found)
    clients = {name: describe(name) for name in names if name}
    result = {"limits": describe(client), "clients": clients, "frozen": home.is_frozen()}
    context.done({**result, "notes": notes}, "\n".join(lines + notes))


@click.command()
@with_context
def freeze(context: Context) -> None:
    """Stop all openings at once and cancel the guardian's resting ones. Exits still pass."""
    is_guarded = freeze_home(context.home)
    lines = [
        "Frozen: nothing opens, and exits pass. The key still works; `mandate revoke` ends it.",
        "The guardian is cancelling its resting openings."
        if is_guarded
        else "No guardian answered, so any openings still rest at the venue, and can fill.",
        "Positions stay open. `mandate flatten` cancels the orders and closes the positions.",
    ]
    context.done({"frozen": True, "guardianRunning": is_guarded}, "\n".join(lines))


@click.command()
@password_option
@with_context
def unfreeze(context: Context) -> None:
    """Allow openings again. This takes the password."""
    context.home.require_current().check_password(context.password.existing())
    stoppages = unfreeze_home(context.home)
    text = "Unfrozen. Openings are allowed again."
    if stoppages is None:
        text = "Unfrozen, but no guardian answered. `mandate status` shows where things stand."
    elif stoppages:
        text = printable(
            f"Unfrozen, but still nothing opens: {'; '.join(stoppages.values())}.", 1000
        )
    context.done({"frozen": False, "stoppages": stoppages}, text)
