"""Connections to the venue. Each use has its own, so that no read can hold up an exit."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import aiohttp
import msgspec

from guardian.budget import Budget, Use
from guardian.host import Host
from venue.client import Venue
from venue.weights import info_weight

WARM_SECONDS = 10  # aiohttp closes a connection that has been idle for 15 s.
_LIGHTEST_QUERY = "exchangeStatus"


@dataclass(frozen=True, slots=True)
class Connections:
    actions: Venue
    urgent: Venue  # For a rotation or an exit. Its reads are charged, but never refused.
    reads: Venue  # The guardian's own.
    clients: Venue  # Look-ups and feeds for clients, paid from their share.
    alerts: Venue  # What is read only so that the owner can be told. It has a client's standing.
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
            alerts=await prompt(before_read=partial(budget.pay_for_read, Use.ALERT_READS)),
            queries=await venue(),
        )


async def keep_warm(actions: Venue, budget: Budget) -> None:
    """Keeps two connections open, so that no exit, or opening with its stop, waits for TLS."""
    query = msgspec.json.encode({"type": _LIGHTEST_QUERY})
    while True:
        if budget.take(Use.KEEPING_WARM, 2 * info_weight(_LIGHTEST_QUERY)):
            with suppress(aiohttp.ClientError, TimeoutError):
                async with asyncio.timeout(actions.timeout_seconds):
                    await asyncio.gather(*(actions.post("/info", query) for _ in range(2)))
        await asyncio.sleep(WARM_SECONDS)
