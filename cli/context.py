"""What every command gets: the home, the venue, and the person at the terminal."""

import asyncio
import functools
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
import msgspec
import platformdirs

from agentkey.home import Home, Identity
from mandate.errors import MandateError
from mandate.terms import Network, Terms
from venue.urls import OFFICIAL_URLS, parse_venue_url

if TYPE_CHECKING:
    from venue.client import Venue

T = TypeVar("T")
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
FILE = click.Path(dir_okay=False, path_type=Path)
NETWORK = click.Choice([network.value for network in Network], case_sensitive=False)
PORT = click.IntRange(0, 65535)


@dataclass(frozen=True, slots=True)
class Context:
    home: Home
    named_url: str | None = None
    as_json: bool = False

    @property
    def interactive(self) -> bool:
        return sys.stdin is not None and sys.stdin.isatty()

    def say(self, text: str = "") -> None:
        """For people. With --json it goes to stderr, so that stdout stays one object."""
        click.echo(text, err=self.as_json)

    def done(self, result: dict[str, Any], text: str | None = None) -> None:
        if self.as_json:
            click.echo(msgspec.json.encode(result))
        elif text is not None:
            click.echo(text)

    def ask(self, question: str, parse: Callable[[str], T], default: str | None = None) -> T:
        while True:
            try:
                return parse(click.prompt(question, default=default, err=True))
            except MandateError as error:
                click.echo(f"  {error.message}; {error.hint}", err=True)

    def ask_network(self) -> Network:
        if not self.interactive:
            raise click.UsageError("--network has no default: give mainnet or testnet")
        return Network(click.prompt("Network", type=NETWORK, err=True))

    def url_to_look_at(self, identity: Identity | None, network: Network) -> str:
        """For commands that only read, and so may look at any venue."""
        return self.named_url or (identity and identity.venue_url) or OFFICIAL_URLS[network]

    def url_to_act_on(self, identity: Identity | None, network: Network) -> str:
        """A stray variable must not make another venue's word count as this home's."""
        kept = identity and identity.venue_url
        if kept and self.named_url not in (None, kept):
            message = f"this home's venue is {kept}, not {self.named_url}"
            hint = "drop --venue-url and MANDATE_VENUE_URL, or use another folder with --home"
            raise MandateError("wrong-venue", message, hint)
        return self.url_to_look_at(identity, network)

    def keep_url(self) -> str:
        """The home's venue, which the first command to reach one settles."""
        identity = self.home.identity()
        url = self.url_to_act_on(identity, identity.network)
        if identity.venue_url is None:
            self.home.update_identity(venue_url=url)
        return url


def at_venue(url: str, work: Callable[["Venue"], Awaitable[T]]) -> T:
    from venue.client import Venue  # Slow to import.

    async def run() -> T:
        async with Venue(url) as venue:
            return await work(venue)

    return asyncio.run(run())


def summary(terms: Terms) -> dict[str, Any]:
    names = {"owner": terms.owner, "account": terms.account, "agent": terms.agent}
    return {**names, "network": terms.network, "terms": terms.message()}


async def until_stopped(*failures: asyncio.Future[None]) -> None:
    """Returns on Ctrl-C or SIGTERM, and raises what one of `failures` raises."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop.set)
    await next(asyncio.as_completed([stop.wait(), *failures]))


def options(*decorators: Decorator) -> Decorator:
    return lambda function: functools.reduce(lambda f, add: add(f), reversed(decorators), function)


def with_context(function: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the options that work before or after a command's name, and passes a `Context`."""

    @options(
        click.option("--home", metavar="DIR", help="The folder for keys and state."),
        click.option("--venue-url", metavar="URL", help="Another venue, such as the practice one."),
        click.option("--json", "as_json", is_flag=True, help="Print one JSON object."),
    )
    @functools.wraps(function)
    def command(home: str | None, venue_url: str | None, as_json: bool, **flags: Any) -> Any:
        before = click.get_current_context().find_root().params
        home = home or before["home"] or os.environ.get("MANDATE_HOME")
        url = venue_url or before["venue_url"] or os.environ.get("MANDATE_VENUE_URL")
        path = Path(home).expanduser() if home else platformdirs.user_data_path("agent-mandate")
        named_url = parse_venue_url(url) if url else None
        return function(Context(Home(path), named_url, as_json or before["as_json"]), **flags)

    return command
