"""pair, new, amend, rotate, revoke, scan and submit."""

import shlex
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import click

from agentkey.clients import parse_client_name, read_clients
from cli.commands.clients import add_and_explain
from cli.context import (
    FOLDER,
    NETWORK,
    PORT,
    Context,
    limit_options,
    options,
    password_option,
    sources_argument,
    with_context,
)
from mandate.errors import MandateError
from mandate.ethereum import Address, parse_address
from mandate.limits import LIMITS
from owner.ceremony import flow
from owner.ceremony.draft import CeremonyOptions
from owner.ceremony.pairing import account_list
from owner.ceremony.revocation_draft import RevocationOptions
from owner.ceremony.revoke import revoke_agent
from owner.ceremony.state import Kind
from owner.ceremony.wallets import Wallet, open_wallet
from signer.pairing import LISTED_PER_KEY, accounts_in
from signer.sources import read_sources

_ALERT_OFFERS = {
    False: "\nAlerts tell your phone of a loss or a theft. Add an Apprise URL now?",
    True: "\nA heartbeat service tells you if this computer goes silent. Add its ping URL now?",
}


def _address(_: object, __: object, text: str | None) -> Address | None:
    return None if text is None else parse_address(text.strip())


_wallet_options = options(
    click.option("--port", type=PORT, default=8750, show_default=True, help="For --via page."),
    click.option(
        "--project-id",
        metavar="ID",
        envvar="MANDATE_PROJECT_ID",
        show_envvar=True,
        help="For a phone wallet: your WalletConnect project, from dashboard.reown.com.",
    ),
)
_any_ceremony = options(
    click.option("--network", type=NETWORK, help="It has no default."),
    click.option("--owner", metavar="0x...", callback=_address, help="In place of pairing."),
    click.option(
        "--via",
        type=click.Choice(["page", "walletconnect", "terminal", "files"]),
        help="How to reach the wallet. [default: page, or files with --out]",
    ),
    click.option("--out", type=FOLDER, help="For --via files."),
    _wallet_options,
    click.option("--restart", is_flag=True, help="Discard a half-finished ceremony."),
    click.option("--yes", is_flag=True, help="Ask for no confirmation."),
)
_mandate_ceremony = options(
    limit_options,
    click.option(
        "--at-max-loss",
        type=click.Choice(["close", "stop"], case_sensitive=False),
        help="Close the positions at --max-loss, or only stop opening. [default: close]",
    ),
    click.option("--days", type=click.IntRange(1, 180), help="A new key's term. [default: 90]"),
    click.option("--fee-rate", metavar="PERCENT", help="A builder's highest fee, or 'none'."),
    click.option("--fee-recipient", metavar="0x...", help="That builder."),
    click.option(
        "--sub-account", metavar="0x...", callback=_address, help="For a new key to trade."
    ),
    click.option(
        "--share-markets",
        is_flag=True,
        help="Trade these markets yourself too. Your trades then count as the agent's.",
    ),
    click.option("--offline", is_flag=True, help="Leave the venue for `mandate submit`."),
    _any_ceremony,
    password_option,
    with_context,
)


def _open_wallet(context: Context, flags: dict[str, Any]) -> AbstractContextManager[Wallet]:
    """Takes the flags that say how to reach the wallet out of `flags`."""
    via, out = flags.pop("via"), flags.pop("out", None)
    return open_wallet(context, via, out, flags.pop("port"), flags.pop("project_id"))


def _run(context: Context, kind: Kind, flags: dict[str, Any]) -> None:
    limits = {name: flags.pop(name) for name in LIMITS}
    with _open_wallet(context, flags) as wallet:
        chosen = CeremonyOptions(limits=limits, **flags)
        is_guided = kind == "new" and context.interactive and not chosen.names_a_limit
        goes_on = is_guided and not chosen.yes and not context.as_json
        is_done = flow.run_ceremony(context, kind, replace(chosen, says_next=not goes_on), wallet)
    if is_done and goes_on:
        _offer_first_steps(context)


def _offer_first_steps(context: Context) -> None:
    command, question = "guard", "\nEach bot needs a client secret. Add one now?"
    if not read_clients(context.home):
        if context.confirm(question, default=True):
            add_and_explain(context, context.ask("A name for it", parse_client_name, "mybot"))
        else:
            command = "client add mybot"
    called = click.get_current_context()
    _offer_alerts(context, called)
    if called.params["home"] or called.find_root().params["home"]:
        command += f" --home {shlex.quote(str(context.home.path))}"
    context.say(f"\nNext:\n\n  mandate {command}")


def _offer_alerts(context: Context, called: click.Context) -> None:
    from cli.commands import alerts  # Slow to import.

    for heartbeat, question in _ALERT_OFFERS.items():
        while context.confirm(question, default=True):
            try:
                called.invoke(alerts.add, heartbeat=heartbeat, home=str(context.home.path))
                break
            except MandateError as error:
                context.warn(f"  {error.message}; {error.hint}")


@click.command()
@_mandate_ceremony
def new(context: Context, **flags: Any) -> None:
    """Seal a new key, have the wallet sign its mandate and approvals, and submit them.

    On a terminal with no limit flags, it asks what you are prepared to lose and in which markets,
    and proposes the other limits.

    With flags, --markets and an amount for --max-loss are enough, and it proposes each limit that
    you leave out. With --max-loss none, also give --max-order, --max-leverage, --max-daily-orders
    and --max-daily-notional.

    After Ctrl-C or a crash, run it again to go on.
    """
    _run(context, "new", flags)


@click.command()
@_mandate_ceremony
def amend(context: Context, **flags: Any) -> None:
    """Sign new limits for the same key and term. Those not named stay as they are."""
    _run(context, "amend", flags)


@click.command()
@_mandate_ceremony
def rotate(context: Context, **flags: Any) -> None:
    """Replace the key and begin a new term, keeping the limits unless told otherwise.

    The password is the new key's; the old one is never needed. A running guardian swaps the keys
    without a gap. The loss so far carries over to the new key.
    """
    _run(context, "rotate", flags)


@click.command()
@click.option("--agent", metavar="NAME", help="A name or an address. [default: this home's]")
@click.option("--withdraw-fee/--keep-fee", default=None, help="Whether to end builder approvals.")
@click.option(
    "--by-replacing", is_flag=True, help="If plain revocation fails: approve nobody's key."
)
@_any_ceremony
@with_context
def revoke(context: Context, **flags: Any) -> int:
    """Freeze at once, then have the wallet end the agent at the venue.

    It first lists the positions and orders that will stay, and offers to close them as `flatten`
    does. Revoking needs no password. It exits 1 if there was nothing to revoke.

    On another computer, give --network and pair or give --owner.
    """
    with _open_wallet(context, flags) as wallet:
        chosen = RevocationOptions(**flags, offers_flatten=not context.as_json)
        return 0 if revoke_agent(context, chosen, wallet) else 1


@click.command()
@sources_argument
@password_option
@with_context
def scan(context: Context, sources: tuple[str, ...]) -> None:
    """Take the wallet's answers, in any order, and finish the ceremony once all are in.

    A SOURCE is a picture, a text file of UR parts, a file with a hex signature, such text itself,
    or - for standard input.
    """
    flow.scan(context, read_sources(sources))


@click.command()
@password_option
@with_context
def submit(context: Context) -> None:
    """Send approvals that were signed offline or could not be sent, and read them back."""
    flow.submit(context)


@click.command()
@click.argument("sources", metavar="[SOURCE...]", nargs=-1, type=click.Path(readable=False))
@click.option("--account", metavar="N|0x...", help="A number from --list, or an address.")
@click.option("--list", "only_list", is_flag=True, help="Show the accounts and save nothing.")
@click.option(
    "--via",
    type=click.Choice(["page", "walletconnect", "terminal"]),
    help="With no SOURCE. [default: page]",
)
@_wallet_options
@with_context
def pair(
    context: Context, sources: tuple[str, ...], account: str | None, only_list: bool, **flags: Any
) -> None:
    """Learn the wallet's account from its sync code. In its connect menu, choose MetaMask.

    A SOURCE is a picture, a text file of UR parts, such text itself, or - for standard input.
    With none, a local page reads the code by webcam.
    """
    if not sources and (only_list or (account and not account.startswith("0x"))):
        raise click.UsageError("--list and --account N need a SOURCE")
    if only_list:
        accounts = accounts_in(read_sources(sources), LISTED_PER_KEY)
        rows = [{"address": found.address, "path": found.path} for found in accounts]
        context.done({"accounts": rows}, account_list(accounts))
        return
    with _open_wallet(context, flags) as wallet:
        pairing = flow.pair(context, read_sources(sources) if sources else [], account, wallet)
    context.done(
        {"address": pairing.address, "path": pairing.path},
        f"Paired with {pairing.address} ({pairing.path or 'browser or phone wallet'}).\n"
        "Check that the wallet itself shows this address. Next: `mandate new`.",
    )
