"""policy, freeze and unfreeze: the controls that need no wallet."""

from textwrap import indent
from typing import Any

import click

from agentkey.clients import (
    parse_client_name,
    require_client,
)
from agentkey.frozen_clients import read_frozen_clients
from agentkey.policy import clear_policy, edit_policy, read_policy
from agentkey.sharing import shared_markets, stop_sharing
from cli.context import Context, limit_options, password_option, with_context
from mandate.errors import MandateError, printable
from mandate.limits import NAME_OF_FLAG
from mandate.narrowing import Layers, describe_limits
from mandate.walls import EXITS, STOP_WITHIN, WALL_KEYS
from owner.controls import (
    close_out_warning,
    freeze_home,
    freeze_one,
    policy_notes,
    read_narrowing,
    read_walls,
    require_sound_policy,
    unfreeze_one,
)
from venue.choice import url_to_look_at

_STOPS_GO_WITH_OPENINGS = (
    "A cancelled opening takes its attached stops with it, even if it has filled in part."
    " Other stops stay."
)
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
    "--exits",
    metavar="own|any",
    help="With own, the default, the client cancels only its own orders and closes only where it"
    " could open. With any, it can cancel or close anything, also what is yours.",
)
@click.option(
    "--stop-within", metavar="PERCENT", help="Each opening of the client needs a stop this near."
)
@click.option(
    "--unset",
    multiple=True,
    type=click.Choice([*NAME_OF_FLAG, *WALL_KEYS]),
    help="Remove a limit.",
)
@with_context
def set_(context: Context, client: str | None, unset: tuple[str, ...], **flags: Any) -> None:
    """Narrow limits for the account, or for one client.

    The guardian cancels each resting opening that the new limits do not allow.
    """
    context.home.require_current()
    client = _known_client(context, client)
    changes: dict[str, Any] = {NAME_OF_FLAG.get(flag, flag): None for flag in unset}
    changes |= read_narrowing(context.home, flags, _venue_url(context))
    changes |= read_walls({EXITS: flags["exits"], STOP_WITHIN: flags["stop_within"]})
    if client is None and (walls := [key for key in WALL_KEYS if key in changes]):
        raise click.UsageError(f"{walls[0]} is set for one client, so give --client NAME")
    if not changes:
        raise click.UsageError("give a limit, such as --max-order 50")
    max_loss_usd = None if client else changes.get("max_loss_usd")
    if max_loss_usd and (warning := close_out_warning(context.home, max_loss_usd)):
        context.warn(warning)
        if context.interactive and not context.confirm("Set it all the same?", default=False):
            raise MandateError("declined", "the policy was not changed", "choose a higher limit")
    edit_policy(context.home, client, changes)
    _show_changed(context, client)


@policy.command()
@click.option("--client", metavar="NAME", help="Only this section, even if it names no client.")
@with_context
def clear(context: Context, client: str | None) -> None:
    """Remove every local limit, so that only the mandate applies."""
    context.home.require_current()
    clear_policy(context.home, client and client.strip().lower())
    _show_changed(context, None)


def _venue_url(context: Context) -> str:
    identity = context.home.identity()
    return url_to_look_at(context.named_url, identity, identity.network)


def _show_changed(context: Context, client: str | None) -> None:
    try:
        _show(context, client)
    except MandateError as error:
        message = f"the change is saved, but it is not in force and nothing opens: {error.message}"
        raise MandateError(error.code, message, error.hint) from None


@policy.command("stop-sharing")
@with_context
def stop_sharing_(context: Context) -> None:
    """End --share-markets, so that every outside trade freezes the home again."""
    context.home.identity()
    stop_sharing(context.home)
    text = "No market is shared. A trade that the guardian did not send freezes the home."
    context.done({"sharedMarkets": []}, text)


def _known_client(context: Context, client: str | None) -> str | None:
    if client is not None:
        require_client(context.home, client := parse_client_name(client))
    return client


def _show(context: Context, client: str | None) -> None:
    from tabulate import tabulate  # Slow to import, and `freeze` must be quick.

    home, terms = context.home, context.home.require_current().mandate.terms
    require_sound_policy(home, found := read_policy(home), _venue_url(context))

    def describe(name: str | None) -> dict[str, dict[str, str]]:
        return describe_limits(
            Layers(terms, found.account, found.of_client(name), found.walls_of(name))
        )

    lines, names = [], [client] if client else [None, *found.clients]
    for name in names:
        lines.append(printable(f"Client {name}:") if name else "The account:")
        rows = [
            (f, each["value"], f"from the {each['source']}") for f, each in describe(name).items()
        ]
        lines.append(indent(tabulate(rows, tablefmt="plain", disable_numparse=True), "  "))
    notes = policy_notes(home, terms.limits, found)
    clients = {name: describe(name) for name in names if name}
    result = {"limits": describe(client), "clients": clients, "frozen": home.is_frozen()}
    result["frozenClients"] = read_frozen_clients(home)
    context.done({**result, "notes": notes}, "\n".join(lines + notes))


@click.command()
@_client_option
@with_context
def freeze(context: Context, client: str | None) -> int:
    """Stop all openings at once and cancel the guardian's resting ones. Exits still pass."""
    if client is not None:
        return _freeze_client(context, parse_client_name(client))
    is_guarded = freeze_home(context.home)
    lines = [
        "Frozen: nothing opens, and exits pass. The key still works; `mandate revoke` ends it.",
        "The guardian is cancelling its resting openings."
        if is_guarded
        else "No guardian answered. After a crash, openings still rest at the venue and can fill.",
        _STOPS_GO_WITH_OPENINGS,
        "Positions stay open. `mandate flatten` cancels the orders and closes the positions.",
    ]
    context.done({"frozen": True, "guardianRunning": is_guarded}, "\n".join(lines))
    return 0


def _freeze_client(context: Context, name: str) -> int:
    reply = freeze_one(context.home, name)
    resting, unattributed = (reply["resting"], reply["unattributed"]) if reply else (None, None)
    lines = [f"Client {name} is frozen: it opens nothing, and its exits pass."]
    if reply is None:
        lines.append("No guardian answered, so its openings can fill until one runs.")
    elif resting:
        lines.append(
            f"The venue has not shown {resting} of its openings ended. The guardian keeps trying."
        )
    if unattributed:
        lines.append(
            f"{unattributed} openings from before the ledger was lost still rest, and may be its."
            " `mandate freeze` cancels them."
        )
    elif resting == 0:
        lines.append("None of its openings rests at the venue.")
    lines.append(_STOPS_GO_WITH_OPENINGS)
    lines.append(f"Positions stay open. `mandate unfreeze --client {name}` lifts the freeze.")
    result = {"frozen": True, "client": name, "guardianRunning": reply is not None}
    context.done(result | {"resting": resting, "unattributed": unattributed}, "\n".join(lines))
    return int(bool(resting or unattributed))


@click.command()
@_client_option
@click.option(
    "--share-markets",
    is_flag=True,
    help="From now on, trades that the guardian did not send freeze nothing in its markets.",
)
@password_option
@with_context
def unfreeze(context: Context, client: str | None, share_markets: bool) -> None:
    """Allow openings again, and list the outside trades. This takes the password."""
    from owner import outside_trades  # Slow to import, and `freeze` must be quick.

    if client is not None and share_markets:
        raise click.UsageError("--share-markets is for the whole home, so leave --client out")
    context.home.require_current().check_password(context.password.existing())
    name = None if client is None else parse_client_name(client)
    shared = outside_trades.share_counted_markets(context.home) if share_markets else None
    trades, stoppages = (
        ([], unfreeze_one(context.home, name))
        if name
        else outside_trades.unfreeze_home(context.home)
    )
    text = "Unfrozen. Openings are allowed again."
    if stoppages is None:
        text = "Unfrozen, but no guardian answered. `mandate status` shows where things stand."
    elif stoppages:
        text = printable(
            f"Unfrozen, but still nothing opens: {'; '.join(stoppages.values())}.", 1000
        )
    still = read_frozen_clients(context.home)
    for other in still:
        text += f"\nClient {other} is still frozen; `mandate unfreeze --client {other}` lifts that."
    result = {
        "frozen": False,
        "client": name,
        "frozenClients": still,
        "stoppages": stoppages,
        "outsideTrades": trades,
        "sharedMarkets": shared_markets(context.home).items(),
    }
    context.done(result, "\n".join([*outside_trades.spell(trades, shared), text]))
