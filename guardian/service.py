"""Puts the guardian together, runs it, and takes it apart."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from agentkey.home import PENDING, Home
from guardian import control
from guardian.account.reader import Reader
from guardian.account.state import Readings
from guardian.account.sync import Watcher
from guardian.budget import Budget, Use
from guardian.clock import VenueClock
from guardian.http import server as web
from guardian.http.exit_reads import ExitReads
from guardian.http.proxy import Passthrough
from guardian.journal import file as ledger_file
from guardian.journal.writer import Ledger
from guardian.settings import Standing
from guardian.signing.pipeline import Desk
from guardian.signing.rotation import Swapper
from guardian.wind_down import Duties
from mandate.errors import MandateError
from venue.account import read_state
from venue.activation import promote_if_listed
from venue.client import Venue

log = logging.getLogger(__name__)
SEND_SECONDS = 5
_START_SECONDS = 5  # After this long without the venue, it serves anyway, for the exits' sake.


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    venue_url: str
    port: int
    weight_per_minute: int | None
    requests_per_minute: int | None
    set_leverage: bool = False
    new_ledger: bool = False


@dataclass(frozen=True, slots=True)
class Running:
    url: str
    desk: Desk
    failed: asyncio.Future[None]  # Raises if a background task dies: half a guardian is unsafe.


def require_guardable(home: Home) -> None:
    if home.identity().handed_over:
        message = "this home has handed its key over, and a key has one guardian"
        raise MandateError("handed-over", message, "run `mandate guard` where you imported it")
    if not home.has(PENDING):
        home.require_current()


@asynccontextmanager
async def run_guardian(home: Home, password: str, options: Options) -> AsyncIterator[Running]:
    async with AsyncExitStack() as stack:
        stack.enter_context(control.sole_guardian(home))
        require_guardable(home)
        orders = Venue(options.venue_url, timeout_seconds=SEND_SECONDS)
        await stack.enter_async_context(orders)
        desk, budget = await _open_desk(stack, home, orders, password, options)
        duties, tasks = Duties(desk), [asyncio.create_task(desk.watcher.feed.run())]
        stack.push_async_callback(_cancel, tasks)
        with suppress(TimeoutError):
            await asyncio.wait_for(desk.watcher.catch_up(), _START_SECONDS)
        await duties.check_leverage(lower=options.set_leverage)
        tasks += map(
            asyncio.create_task, (desk.watcher.run(), duties.run(), desk.ledger.keep_flushing())
        )
        for_clients = Venue(
            options.venue_url, before_read=partial(budget.pay_for_read, Use.CLIENT_READS)
        )
        exit_reads = ExitReads(desk.watcher.reader.venue, budget, desk.standing)
        passthrough = Passthrough(await stack.enter_async_context(for_clients), budget, exit_reads)
        front = web.serving(desk, passthrough, options.port, options.requests_per_minute)
        url = await stack.enter_async_context(front)
        swapper = Swapper(home, orders, desk)
        stack.callback(swapper.stop)

        async def obey(request: dict[str, Any]) -> dict[str, Any]:
            if request.get("command") == "swap":
                await swapper.swap(str(request.get("password")))
            desk.standing.refresh()
            problem = desk.situations.problem()
            return {"url": url, "pid": os.getpid(), "agent": desk.key.address, "problem": problem}

        await stack.enter_async_context(control.serving(home, obey))
        yield Running(url, desk, asyncio.ensure_future(_first_failure(tasks)))


async def _open_desk(
    stack: AsyncExitStack,
    home: Home,
    orders: Venue,
    password: str,
    options: Options,
) -> tuple[Desk, Budget]:
    try:
        await promote_if_listed(home, orders)
    except MandateError as error:
        log.warning("a pending key was left as it is: %s", error)
    grant, clock = home.require_current(), VenueClock()
    key, account = grant.unseal(password), grant.mandate.terms.account.lower()
    budget = Budget(options.weight_per_minute)
    pay_for_read = partial(budget.pay_for_read, Use.OWN_READS)
    reads = Venue(options.venue_url, timeout_seconds=SEND_SECONDS, before_read=pay_for_read)
    await stack.enter_async_context(reads)
    try:
        clock.report((await read_state(reads, account))[1])
    except MandateError as error:
        if options.new_ledger:  # Only the venue knows which day is to count as spent.
            raise
        log.warning("%s; nothing opens until it answers", error)
    ledger = _open_ledger(home, clock.now_ms(), options.new_ledger)
    stack.callback(ledger.close)
    ledger.append_event(clock.now_ms(), "started")
    standing = Standing(home, grant.mandate, ledger, clock)
    reader = Reader(reads, Readings(account, clock), standing, ledger, budget)
    desk = Desk(key, orders, standing, ledger, Watcher(reader, standing), budget)
    stack.callback(reader.stop)
    stack.callback(desk.stop)
    return desk, budget


def _open_ledger(home: Home, now_ms: int, start_over: bool) -> Ledger:
    ledger = Ledger.open(home, now_ms)
    if start_over and ledger.problem():
        ledger.close()
        ledger_file.start_over(home, now_ms)
        ledger = Ledger.open(home, now_ms)
        ledger.append_event(now_ms, "new-ledger", "today counts as spent")
        log.warning("began a new ledger; today counts as spent")
    elif start_over:
        log.warning("the ledger is sound, so it was kept")
    return ledger


async def _first_failure(tasks: list[asyncio.Task[None]]) -> None:
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    done.pop().result()


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
