"""new, amend, rotate, revoke, scan and submit."""

from pathlib import Path
from typing import Any

import click

from cli.context import NETWORK, Context, options, with_context
from cli.limit_flags import limit_options
from cli.passwords import Password, password_option
from mandate.errors import MandateError
from mandate.ethereum import Address, parse_address
from mandate.limits import LIMITS
from mandate.terms import Network
from owner.ceremony import delivery, leading, revocation, signing, state
from owner.ceremony.drafting import Wishes
from owner.ceremony.state import REVOCATION, Kind
from owner.ceremony.target import Target
from owner.ceremony.wallets import Wallet, open_wallet, via_options
from signer.sources import read_sources


def _address(_: object, __: object, text: str | None) -> Address | None:
    return None if text is None else parse_address(text.strip())


def _network(_: object, __: object, text: str | None) -> Network | None:
    return None if text is None else Network(text)


_any_ceremony = options(
    click.option("--network", type=NETWORK, callback=_network, help="It has no default."),
    click.option("--owner", metavar="0x...", callback=_address, help="In place of pairing."),
    via_options,
    click.option("--restart", is_flag=True, help="Discard a half-finished ceremony."),
    click.option("--yes", is_flag=True, help="Ask for no confirmation."),
)
_mandate_ceremony = options(
    limit_options,
    click.option("--days", type=click.IntRange(1, 180), help="The term. [default: 90]"),
    click.option("--fee-rate", metavar="PERCENT", help="A builder's highest fee, or 'none'."),
    click.option("--fee-recipient", metavar="0x...", help="That builder."),
    click.option("--sub-account", metavar="0x...", callback=_address, help="Trade this instead."),
    click.option("--offline", is_flag=True, help="Leave the venue for `mandate submit`."),
    _any_ceremony,
    password_option,
    with_context,
)


def _lead(context: Context, kind: Kind, flags: dict[str, Any]) -> None:
    password = Password(flags.pop("password_file"))
    limits = {name: flags.pop(name) for name in LIMITS}
    with open_wallet(context, flags.pop("via"), flags.pop("out"), flags.pop("port")) as wallet:
        leading.lead(context, kind, Wishes(limits=limits, **flags), wallet, password)


@click.command()
@_mandate_ceremony
def new(context: Context, **flags: Any) -> None:
    """Seal a new key, have the wallet sign its mandate and approvals, and submit them.

    On a terminal it asks for the markets, --max-order, --max-leverage and the two daily totals.
    --max-position defaults to the daily notional, --max-slippage to 6%, --max-daily-loss to none.
    After Ctrl-C or a crash, run it again to go on.
    """
    _lead(context, "new", flags)


@click.command()
@_mandate_ceremony
def amend(context: Context, **flags: Any) -> None:
    """Sign new limits for the same key and term. Those not named stay as they are."""
    _lead(context, "amend", flags)


@click.command()
@_mandate_ceremony
def rotate(context: Context, **flags: Any) -> None:
    """Replace the key and begin a new term, keeping the limits unless told otherwise.

    The password is the new key's; the old one is never needed. A running guardian swaps the keys
    without a gap.
    """
    _lead(context, "rotate", flags)


@click.command()
@click.option("--agent", metavar="NAME", help="A name or an address. [default: this home's]")
@click.option("--withdraw-fee/--keep-fee", default=None, help="Whether to end builder approvals.")
@click.option(
    "--by-replacing", is_flag=True, help="If plain revocation fails: approve nobody's key."
)
@_any_ceremony
@with_context
def revoke(context: Context, via: str | None, out: Path | None, port: int, **flags: Any) -> None:
    """Freeze at once, then have the wallet end the agent at the venue.

    It needs no password. On another computer, give --network and pair or give --owner.
    """
    with open_wallet(context, via, out, port) as wallet:
        revocation.revoke(context, Target(**flags), wallet)


@click.command()
@click.argument(
    "sources", metavar="SOURCE...", nargs=-1, required=True, type=click.Path(readable=False)
)
@password_option
@with_context
def scan(context: Context, sources: tuple[str, ...], password_file: Path | None) -> None:
    """Take the wallet's answers, in any order, and finish the ceremony once all are in.

    A SOURCE is a picture, a text file of UR parts, a file with a hex signature, such text itself,
    or - for standard input.
    """
    answers, home, wallet = read_sources(sources), context.home, Wallet(context)
    file = signing.file_answered(context, answers[0])
    with state.exclusive(home, file):
        if (ceremony := state.load(home, file)) is None:
            hint = "`mandate status` shows where things stand; `mandate new` begins one"
            raise MandateError("no-ceremony", "no ceremony is under way", hint)
        signing.take_answers(context, ceremony, answers)
        if ceremony.kind == "revoke":
            revocation.finish(context, ceremony, wallet)
        elif ceremony.unsigned():
            signing.report_waiting(context, ceremony)
        else:
            delivery.finish(context, ceremony, wallet, Password(password_file))


@click.command()
@password_option
@with_context
def submit(context: Context, password_file: Path | None) -> None:
    """Send approvals that were signed offline or could not be sent, and read them back."""
    if context.home.has(REVOCATION):
        with state.exclusive(context.home, REVOCATION):
            ceremony = state.load(context.home, REVOCATION)
            if ceremony and revocation.comes_first(context, ceremony):
                revocation.finish(context, ceremony, Wallet(context))
                return
    delivery.submit(context, Password(password_file))
