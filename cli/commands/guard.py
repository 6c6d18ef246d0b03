"""The `guard` command."""

import asyncio
import logging
import time
from contextlib import suppress
from ipaddress import ip_address
from typing import Any

import click

from agentkey.hardening import harden_process
from agentkey.home import Home
from cli.context import PORT, Context, password_option, until_stopped, with_context
from guardian.companions import watched
from guardian.front.address import LOOPBACK, parse_host_name, parse_listen_address
from guardian.service import Options, require_guardable, run_guardian
from mandate.errors import MandateError
from venue.choice import settle_url
from venue.weights import NO_LIMIT, WEIGHT_PER_MINUTE

REQUESTS_PER_MINUTE = 120
_BEYOND_LOOPBACK = (
    "warning: the guardian listens on {}, beyond loopback. Whoever can reach its port can read"
    " the account and spend the clients' share of the request budget, without any secret. Trading"
    " needs a client's secret, but nothing on this port is encrypted, so /v1 refuses secrets from"
    " public addresses. Keep the port on a private network that only your bots are on;"
    " --allow-host stops web pages, not programs."
)


@click.command()
@click.option("--port", type=PORT, default=8751, show_default=True, help="0 picks a free one.")
@click.option(
    "--listen",
    metavar="ADDRESS",
    default=LOOPBACK,
    show_default=True,
    help="The IP address to listen on; 0.0.0.0 in a container.",
)
@click.option(
    "--allow-host",
    metavar="NAME",
    multiple=True,
    help="A host name that clients call the guardian by. May be repeated.",
)
@password_option
@click.option("--set-leverage", is_flag=True, hidden=True, expose_value=False)  # In stored units.
@click.option(
    "--new-ledger",
    is_flag=True,
    help="Replace a lost ledger; today's limits and max-loss count as spent.",
)
@click.option(
    "--budget",
    type=click.IntRange(0),
    default=WEIGHT_PER_MINUTE,
    show_default=True,
    help="The venue's weight a minute for this IP address; 0 for a venue that sets no limit.",
)
@click.option(
    "--rate-limit",
    type=click.IntRange(0),
    default=REQUESTS_PER_MINUTE,
    show_default=True,
    help="Requests a minute for each client of /v1, exits apart; 0 for no limit.",
)
@click.option(
    "--local-answers/--no-local-answers",
    default=True,
    show_default=True,
    help="Answer bots' queries for mids (3 s old at most) and positions (6 s) from the feeds.",
)
@with_context
def guard(
    context: Context,
    budget: int,
    rate_limit: int,
    listen: str,
    allow_host: tuple[str, ...],
    **flags: Any,
) -> None:
    """Unseal the key and judge every request against the mandate and the policy."""
    listen, allowed_hosts = parse_listen_address(listen), tuple(map(parse_host_name, allow_host))
    harden_process()
    _log_to_stderr()
    url = settle_url(context.named_url, context.home)
    settings = Options(
        venue_url=url,
        listen=listen,
        allowed_hosts=allowed_hosts,
        weight_per_minute=budget or NO_LIMIT,
        requests_per_minute=rate_limit or None,
        **flags,
    )

    async def serve() -> None:
        async with (
            run_guardian(context.home, password, settings) as running,
            watched(context.home),
        ):
            why, agent = running.exits_only, running.agent
            note = f"\nExits only: {why}" if why else ""
            text = f"Guarding agent {agent} at {running.url}{note}"
            context.done({"url": running.url, "agent": agent, "exitsOnly": why}, text)
            await until_stopped(revoked := asyncio.ensure_future(_revoked(context.home, ended)))
            if not revoked.cancel():  # The venue would refuse the cancels of a wind-down.
                context.warn("The key is revoked, so the guardian ends.")
                return
            left = await running.wind_down()
            text = "Stopping. This stays open, and only stops at the venue act on it meanwhile:"
            with suppress(OSError):  # The terminal or the pipe may be gone already.
                context.say("\n  ".join([text, *left]) if left else "Stopping. Nothing stays open.")

    require_guardable(context.home)
    if not ip_address(listen).is_loopback:
        context.warn(_BEYOND_LOOPBACK.format(listen))
    ended = context.home.identity().revoked
    password = context.password.existing()
    asyncio.run(serve())


async def _revoked(home: Home, earlier: tuple[str, ...]) -> None:
    """Returns once `mandate revoke` has seen the venue drop this home's key."""
    while True:
        await asyncio.sleep(0.5)
        with suppress(MandateError, OSError):  # A damaged home must not end the exits.
            current = home.current() if home.identity().revoked != earlier else None
            if current and current.key is None:
                return


def _log_to_stderr() -> None:
    handler, form = logging.StreamHandler(), "%(asctime)s %(levelname)s %(message)s"
    handler.formatter = logging.Formatter(form, "%Y-%m-%dT%H:%M:%SZ")
    handler.formatter.converter = time.gmtime
    logging.basicConfig(level=logging.INFO, handlers=[handler])
