"""What every command gets: the home, the venue, and the person at the terminal."""

import asyncio
import functools
import os
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import click
import msgspec
import platformdirs

from agentkey.home import Home
from cli.passwords import Password, has_tty
from mandate.errors import MandateError
from mandate.limits import LIMITS, REQUIRED_FIRST
from mandate.terms import Network
from venue.urls import parse_venue_url

T = TypeVar("T")
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
NETWORK = click.Choice(Network, case_sensitive=False)
PORT = click.IntRange(0, 65535)
sources_argument = click.argument(
    "sources", metavar="SOURCE...", nargs=-1, required=True, type=click.Path(readable=False)
)
owner_option = click.option("--owner", metavar="0x...", help="Whom to trust. [default: the home's]")
password_option = click.option(
    "--password-file", type=FILE, help="Read the password from this file instead of asking."
)


@dataclass
class Context:
    """Implements `owner.context.Context` without importing it, since `guard` uses this too."""

    home: Home
    named_url: str | None
    as_json: bool
    password: Password
    interactive: bool

    def say(self, text: str = "") -> None:
        """For people. With --json it goes to stderr, so that stdout stays one object."""
        click.echo(text, err=self.as_json)

    def warn(self, text: str) -> None:
        click.echo(text, err=True)

    def done(self, result: dict[str, Any], text: str | None = None) -> None:
        if self.as_json:
            click.echo(msgspec.json.encode(result))
        elif text is not None:
            click.echo(text)

    def ask(self, question: str, parse: Callable[[str], T], default: str | None = None) -> T:
        while True:
            try:
                return parse(click.prompt(question, default, show_default=bool(default), err=True))
            except MandateError as error:
                self.warn(f"  {error.message}; {error.hint}")

    def ask_network(self) -> Network:
        if not self.interactive:
            raise click.UsageError("--network has no default: give mainnet or testnet")
        return Network(click.prompt("Network", type=NETWORK, err=True))

    def confirm(self, question: str, *, default: bool) -> bool:
        return click.confirm(question, default=default, err=True)

    def read_line(self, prompt: str) -> str:
        """The line with its newline, or "" at the end of the input."""
        click.echo(prompt, nl=False, err=True)
        line = sys.stdin.readline()
        self.warn("")
        return line


async def until_stopped(*others: asyncio.Future[None]) -> None:
    """Returns on Ctrl-C or SIGTERM, or ends as the first of `others` does."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop.set)
    await next(asyncio.as_completed([stop.wait(), *others]))


def options(*decorators: Decorator) -> Decorator:
    return lambda function: functools.reduce(lambda f, add: add(f), reversed(decorators), function)


limit_options = options(
    *(
        click.option(f"--{limit.flag}", name, metavar=limit.unit.metavar, help=f"{limit.help}.")
        for name, limit in ((name, LIMITS[name]) for name in REQUIRED_FIRST)
    )
)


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
        password = Password(flags.pop("password_file", None))
        context = Context(Home(path), named_url, as_json or before["as_json"], password, has_tty())
        try:
            return function(context, **flags)
        except MandateError as error:
            if error.code == "usage":  # click knows which command's help to point to.
                raise click.UsageError(error.message) from None
            raise

    return command
