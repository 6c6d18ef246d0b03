"""Connections to the venue. Each use has its own, so that no read can hold up an exit."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from guardian.budget import Budget, Use
from guardian.host import Host
from venue.client import Venue
from venue.weights import info_weight


@dataclass(frozen=True, slots=True)
class Connections:
    actions: Venue
    urgent: Venue  # For a rotation and a new dex. Its reads are charged, but never refused.
    reads: Venue  # The guardian's own.
    clients: Venue  # Look-ups and feeds for clients, paid from their share.
    queries: Venue  # Clients' `/info` queries, which the proxy charges itself.


@asynccontextmanager
async def connect(
    url: str, host: Host, budget: Budget, send_seconds: float
) -> AsyncIterator[Connections]:
    def charge(kind: str) -> None:
        budget.charge(Use.OWN_READS, info_weight(kind))

    async with AsyncExitStack() as stack:

        async def venue(**settings: Any) -> Venue:
            return await stack.enter_async_context(Venue(url, connector=host.connector, **settings))

        prompt = partial(venue, timeout_seconds=send_seconds)
        yield Connections(
            actions=await prompt(before_resend=budget.charge_resend),
            urgent=await prompt(before_read=charge),
            reads=await prompt(before_read=partial(budget.pay_for_read, Use.OWN_READS)),
            clients=await venue(before_read=partial(budget.pay_for_read, Use.CLIENT_READS)),
            queries=await venue(),
        )
