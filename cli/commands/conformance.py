"""The `conformance` command."""

import asyncio
import logging
from collections import Counter
from functools import partial
from pathlib import Path

import click

from cli.context import FILE, Context, password_option, with_context
from mandate.errors import MandateError, printable
from mandate.terms import Network
from owner.conformance.keys import ThrowawayKey
from owner.conformance.outcome import Outcome, Result
from owner.conformance.run import (
    NEEDED_USDC,
    Plan,
    Report,
    choose_checks,
    refuse_mainnet,
    run_checks,
)
from signer.keystore import decrypt, read_keystore
from venue.urls import OFFICIAL_URLS, is_loopback
from venue.weights import WEIGHT_PER_MINUTE

_ANSWERS_SHOWN = 6
_MARGIN = " " * 13


@click.command()
@click.option("--keystore", type=FILE, help="The throwaway account. A missing file is made.")
@password_option
@click.option("--market", default="ETH", show_default=True, help="The perp to trade.")
@click.option("--only", metavar="NAME", multiple=True, help="Run this check. May be repeated.")
@click.option(
    "--patience",
    metavar="SECONDS",
    type=click.IntRange(1, 60),
    default=15,
    show_default=True,
    help="How long the venue may take to show something.",
)
@click.option(
    "--budget",
    type=click.IntRange(600),
    help="The request weight to spend in a minute. [default: 1200, or no limit on loopback]",
)
@click.option(
    "--clean-up",
    is_flag=True,
    help="Only remove the account's named agents, and its orders and positions on the first dex.",
)
@click.option("--yes", is_flag=True, help="With --clean-up, ask for no confirmation.")
@with_context
def conformance(
    context: Context,
    keystore: Path | None,
    market: str,
    only: tuple[str, ...],
    patience: int,
    budget: int | None,
    clean_up: bool,
    yes: bool,
) -> int:
    """Check on Testnet what the guardian assumes of the venue, with a throwaway account.

    It places small orders, and cleans up afterwards. It refuses Mainnet and does not touch the
    home. It exits 1 if an assumption did not hold, a check broke or something is left.
    """
    url = context.named_url or OFFICIAL_URLS[Network.TESTNET]
    refuse_mainnet(url)
    plan = Plan(
        url=url,
        market=market,
        checks=[] if clean_up else choose_checks(only),
        patience_seconds=patience,
        weight_per_minute=budget or (None if is_loopback(url) else WEIGHT_PER_MINUTE),
        confirm_removal=partial(_confirm_removal, context, is_confirmed=yes),
    )
    if clean_up and keystore and not keystore.exists():
        raise click.UsageError(f"there is no keystore {keystore} to clean up after")
    owner = _account(context, keystore, needs_funds=clean_up or not is_loopback(url))
    context.say(f"Account {owner.address} at {url}\n")
    logging.disable(logging.WARNING)  # The guardian's log would clutter the results.
    click.get_current_context().call_on_close(lambda: logging.disable(logging.NOTSET))
    report = asyncio.run(run_checks(plan, owner, lambda r: context.say(_text(r)), context.warn))
    stopped = report.stopped and {"code": report.stopped.code, "message": report.stopped.message}
    result = {"passed": report.passed, "url": url, "account": owner.address, "stopped": stopped}
    context.done(result | {"checks": report.results, "left": report.left}, _summary(report))
    if report.stopped and report.stopped.code == "interrupted":
        return 130
    return 0 if report.passed else 1


def _account(context: Context, keystore: Path | None, *, needs_funds: bool) -> ThrowawayKey:
    if keystore is None:
        if needs_funds:
            raise click.UsageError("give --keystore FILE, which keeps the throwaway account")
        return ThrowawayKey.random()  # The practice venue funds every account.
    if keystore.exists():
        stored = read_keystore(keystore)
        return ThrowawayKey(decrypt(stored, context.password.existing("The keystore's password")))
    (key := ThrowawayKey.random()).save(keystore, context.password.new())
    message = f"{keystore} did not exist, and now holds the new account {key.address}"
    hint = f"send it {NEEDED_USDC + 20} test USDC on Testnet, never real money, and run this again"
    raise MandateError("account-unfunded", message, hint)


def _confirm_removal(context: Context, found: list[str], *, is_confirmed: bool) -> None:
    """The keystore could be that of an account on which a guardian is trading."""
    context.say("\n".join(["This takes away:", *(f"  {printable(each, 300)}" for each in found)]))
    if is_confirmed:
        return
    if not context.interactive:
        raise click.UsageError("with no terminal to confirm on, give --yes")
    if not context.confirm("Go on?", default=False):
        raise click.Abort


def _text(result: Result) -> str:
    is_bad = result.outcome in (Outcome.NOT_HELD, Outcome.ERROR)
    label = result.outcome.replace("-", " ")
    lines = [f"{label.upper() if is_bad else label:<12} {result.name}: {result.claim}"]
    lines.append(_MARGIN + result.detail)
    if is_bad:
        lines += [f"{_MARGIN}< {answer}" for answer in result.answers[-_ANSWERS_SHOWN:]]
    return "\n".join(lines)


def _summary(report: Report) -> str:
    counts, lines = Counter(result.outcome for result in report.results), [""]
    if counts:
        lines.append(", ".join(f"{counts[o]} {o.replace('-', ' ')}" for o in Outcome) + ".")
    if report.stopped:
        lines.append(f"Stopped early: {printable(report.stopped.message, 600)}.")
    if not report.left:
        shown = "no named agent, and no order or position on its first dex"
        return "\n".join([*lines, f"Cleaned up: the venue shows {shown}."])
    left = [f"  {printable(line, 300)}" for line in report.left]
    return "\n".join([*lines, "NOT cleaned up. Run this again with --clean-up. Left:", *left])
