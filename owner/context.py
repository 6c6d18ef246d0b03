"""What the owner's tools need from their caller. The command line implements these interfaces.

A tool raises a `MandateError` with the code "usage" when its options do not fit together.
"""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar

from agentkey.home import Home
from mandate.terms import Network, Terms

if TYPE_CHECKING:
    from venue.client import Venue

P = ParamSpec("P")
T = TypeVar("T")


class Password(Protocol):
    file: Path | None

    def is_at_hand(self) -> bool: ...
    def existing(self, prompt: str = ...) -> str: ...
    def new(self) -> str: ...


class Context(Protocol):
    home: Home
    named_url: str | None  # The venue that the person named for this run, if any.
    interactive: bool  # Whether there is a person to ask.

    @property
    def password(self) -> Password: ...
    def say(self, text: str) -> None: ...
    def warn(self, text: str) -> None: ...
    def done(self, result: dict[str, Any], text: str) -> None: ...
    def ask(self, question: str, parse: Callable[[str], T], default: str | None = None) -> T: ...
    def ask_network(self) -> Network: ...
    def confirm(self, question: str, *, default: bool) -> bool: ...
    def read_line(self, prompt: str) -> str: ...


def at_venue(
    url: str, work: Callable[Concatenate["Venue", P], Awaitable[T]], *args: P.args, **more: P.kwargs
) -> T:
    from venue.client import Venue  # Slow to import.

    async def run() -> T:
        async with Venue(url) as venue:
            return await work(venue, *args, **more)

    return asyncio.run(run())


def read_at_venue(
    context: Context,
    url: str,
    work: Callable[Concatenate["Venue", P], Awaitable[T]],
    *args: P.args,
    **more: P.kwargs,
) -> T:
    """For reads that can wait. Unlike `at_venue`, it never spends the weight that exits need."""
    from owner.reads import PayingVenue  # Slow to import.

    async def run() -> T:
        async with PayingVenue(url, context.home, context.warn) as venue:
            return await work(venue, *args, **more)

    return asyncio.run(run())


def read_if_room(
    context: Context,
    url: str,
    work: Callable[Concatenate["Venue", P], Awaitable[T]],
    *args: P.args,
    **more: P.kwargs,
) -> T | None:
    """Like `read_at_venue`, but None at once if a guardian runs and has no room for the reads."""
    from owner.reads import GuardianHasNoRoom, PayingVenue  # Slow to import.

    async def run() -> T:
        async with PayingVenue(url, context.home, context.warn, waits_for_guardian=False) as venue:
            return await work(venue, *args, **more)

    try:
        return asyncio.run(run())
    except GuardianHasNoRoom:
        return None


def summary(terms: Terms) -> dict[str, Any]:
    names = {"owner": terms.owner, "account": terms.account, "agent": terms.agent}
    return {**names, "network": terms.network, "terms": terms.message()}
