"""pair."""

import click

from cli.context import Context, with_context
from mandate.ethereum import parse_address
from owner.ceremony.pairing import (
    LISTED_PER_KEY,
    account_list,
    choose_account,
    save_pairing,
    settled_identity,
)
from owner.ceremony.wallets import open_wallet, port_option
from signer.pairing import accounts_in
from signer.sources import read_sources


@click.command()
@click.argument("sources", metavar="[SOURCE...]", nargs=-1, type=click.Path(readable=False))
@click.option("--account", metavar="N|0x...", help="A number from --list, or an address.")
@click.option("--list", "only_list", is_flag=True, help="Show the accounts and save nothing.")
@click.option(
    "--via", type=click.Choice(["page", "terminal"]), help="With no SOURCE. [default: page]"
)
@port_option
@with_context
def pair(
    context: Context,
    sources: tuple[str, ...],
    account: str | None,
    only_list: bool,
    via: str | None,
    port: int,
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
    if sources:
        pairing = save_pairing(
            context.home, choose_account(context, read_sources(sources), account)
        )
    else:
        identity = settled_identity(context.home)
        owner = parse_address(account) if account else identity.owner if identity else None
        with open_wallet(context, via, None, port) as wallet:
            pairing = save_pairing(context.home, wallet.pair(owner))
            wallet.finish("Paired", f"The owner is {pairing.address}. Go on in the terminal.")
    context.done(
        {"address": pairing.address, "path": pairing.path},
        f"Paired with {pairing.address} ({pairing.path or 'browser wallet'}).\n"
        "Check that the wallet itself shows this address. Next: `mandate new`.",
    )
