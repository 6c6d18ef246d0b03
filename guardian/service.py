"""Puts the guardian together, runs it, and takes it apart."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

from account.clock import VenueClock
from account.state import Account
from agentkey.clients import GUARDIAN
from agentkey.home import PENDING, Home
from guardian import control
from guardian.budget import Budget, Use
from guardian.checkpoint import Checkpoint
from guardian.closing import Closing
from guardian.commands import Commands
from guardian.connections import connect, keep_warm
from guardian.front import server
from guardian.front.access import Access
from guardian.front.address import LOOPBACK, Address
from guardian.front.client_feeds import ClientFeeds
from guardian.front.exit_reads import ExitReads
from guardian.front.local_answers import LocalAnswers
from guardian.front.posts import Posts
from guardian.front.proxy import Proxy
from guardian.front.signers import Signers
from guardian.front.turns import Turns
from guardian.front.websockets import Websockets
from guardian.host import THIS_COMPUTER, Host
from guardian.losses import LossCount
from guardian.outside import record as outside_record
from guardian.outside.watch import OutsideTrades
from guardian.readings.reader import Reader
from guardian.readings.sync import AccountSync
from guardian.settings import OwnerSettings
from guardian.signing.ownership import placed_by
from guardian.signing.pipeline import SigningPipeline
from guardian.signing.rotation import KeyRotation, unseal_newest
from guardian.signing.situation import SituationBuilder
from guardian.supervisor import Supervisor
from guardian.wind_down import WindDown
from journal.opening import open_ledger
from journal.recent import RecentSends
from journal.saved import LAST_ACCOUNT, Handover, read_handover, stored_facts
from journal.writer import Ledger
from mandate.errors import MandateError
from mandate.refusal import Rule
from venue.account import read_state, read_time
from venue.client import Venue
from venue.recent_reads import RecentReads
from venue.urls import is_loopback
from venue.weights import VENUE_MINUTE_SECONDS

log = logging.getLogger(__name__)
SEND_SECONDS = 5
_FIRST_READ_SECONDS = 1  # The longest that a read may keep the port closed.
_START_SECONDS = 3  # It reports its start after this long, even if nothing can open yet.
_REMEMBERED_RUNS = 10
_EXITS_ONLY = (Rule.MANDATE_EXPIRED, Rule.FROZEN, Rule.LOSS_LIMIT_REACHED, Rule.STATE_UNREADABLE)


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    venue_url: str
    port: int
    listen: str = LOOPBACK
    allowed_hosts: tuple[str, ...] = ()
    weight_per_minute: int | None
    requests_per_minute: int | None
    new_ledger: bool = False
    local_answers: bool = True


@dataclass(frozen=True, slots=True)
class Running:
    url: str
    agent: str
    exits_only: str | None  # Why nothing could open when it started.
    obey: control.Handler  # Takes a command of the owner's, as the control socket does.
    # A clean stop awaits this first. It cancels the openings, and describes what stays open.
    wind_down: Callable[[], Awaitable[list[str]]]


def require_guardable(home: Home) -> None:
    if home.identity().handed_over:
        message = "this home has handed its key over, and a key has one guardian"
        raise MandateError("handed-over", message, "run `mandate guard` where you imported it")
    if not home.has(PENDING):
        home.require_current()


@asynccontextmanager
async def run_guardian(
    home: Home, password: str, options: Options, host: Host = THIS_COMPUTER
) -> AsyncIterator[Running]:
    async with AsyncExitStack() as stack:
        stack.enter_context(control.sole_guardian(home))
        require_guardable(home)
        budget, supervisor = Budget(options.weight_per_minute, host.elapsed), Supervisor()
        clock = VenueClock(host.elapsed, host.wall_ms)

        enter = stack.enter_async_context
        venue = await enter(connect(options.venue_url, host, budget, SEND_SECONDS))

        grant, key = await unseal_newest(home, password, venue.urgent)
        account = Account(grant.mandate.terms.account.lower(), clock)
        await _learn_time(venue.reads, account, is_needed=options.new_ledger)
        facts = stored_facts(account.address) | {outside_record.FACT: outside_record.Record}
        replace = options.new_ledger
        ledger = open_ledger(home, clock.now_ms(), host, replace_if_lost=replace, facts=facts)
        stack.callback(ledger.close)
        recent = RecentSends(home.path)
        stack.callback(recent.close)
        checkpoint = Checkpoint(account, ledger, _imported_count(home, ledger, clock))
        stack.callback(checkpoint.save)
        stack.push_async_callback(supervisor.stop)
        ledger.append_event(clock.now_ms(), "started")
        _carry_weight_over(budget, ledger, clock)

        settings = OwnerSettings(home, grant.mandate, ledger, clock, lambda: account.catalog)
        reader = Reader(venue.reads, venue.urgent, account, settings, budget, supervisor)
        sync = AccountSync(reader, settings, supervisor)
        losses = LossCount(account, settings, home, ledger, checkpoint.save)
        last_nonce = recent.earlier_nonce
        outside = OutsideTrades(home, reader, settings, losses, ledger, supervisor, last_nonce)
        stack.callback(outside.close)
        situations = SituationBuilder(settings, ledger, sync, losses, outside, supervisor)
        pipeline = SigningPipeline(
            key, venue.actions, situations, ledger, recent, budget, supervisor
        )
        pipeline.resume(checkpoint.later_requests())
        rotation = KeyRotation(home, venue.urgent, pipeline, situations, supervisor)
        rotation.resume(password)
        del key, password  # From here on only the signing package holds a key.

        async def prepare() -> None:
            """Exits are served meanwhile, since any of this can stall."""
            await sync.catch_up()
            pipeline.openings_allowed.set()

        supervisor.start("following the venue's feeds", sync.feed.run)
        supervisor.start("preparing for openings", prepare)
        supervisor.start("reading the account", sync.run)
        wind_down = WindDown(pipeline.submit, situations)
        supervisor.start("pulling resting openings", wind_down.run)
        closing = Closing(pipeline.submit, situations, ledger)
        supervisor.start("closing out", closing.watch)
        supervisor.start("finishing a flatten", closing.resume_flatten)
        supervisor.start("watching the loss", losses.watch)
        supervisor.start("watching for outside trades", outside.run)
        supervisor.start("saving the account", checkpoint.run)
        supervisor.start("writing the ledger", ledger.keep_flushing)
        if not is_loopback(options.venue_url):
            supervisor.start("keeping a connection open", partial(keep_warm, venue.actions, budget))

        access = Access(
            client_with_address=settings.client_with_address,
            client_with_token=settings.client_with_token,
            submit=Turns(pipeline.submit).submit,
            preview=pipeline.preview,
            freeze_self=settings.freeze_self,
            terms=lambda: settings.mandate.terms,
            limits=settings.limits,
            headroom=situations.headroom,
            stoppages=situations.stoppages,
            placed_by=partial(placed_by, account.orders, ledger),
            owners_size=situations.holdings.owners_size,
            record_of=ledger.record_of,
            newest_entries=ledger.newest,
            profit_usd=losses.profit_usd,
            account=account,
            fetch=sync.fetch,
            fetch_positions=sync.fetch_positions,
            fetch_positions_for_exit=sync.fetch_positions_for_exit,
            refresh_missing=sync.refresh_missing,
        )
        exit_reads = ExitReads(venue.reads, budget, account, settings.exit_dexes, supervisor)
        signers = Signers(account.address, settings.client_with_address)
        feeds = ClientFeeds(venue.clients, account, supervisor)
        local = LocalAnswers(feeds, account, last_nonce=lambda: ledger.fact("nonce") or 0)
        proxy = Proxy(
            venue.queries, budget, exit_reads, signers, local if options.local_answers else None
        )
        posts = Posts(access, proxy, supervisor)
        websockets = Websockets(feeds, posts, signers)
        url = await enter(
            server.serving(
                host.listen,
                access,
                proxy,
                websockets,
                venue.clients,
                Address(options.listen, options.port, options.allowed_hosts),
                options.requests_per_minute,
            )
        )

        obey = Commands(url, situations, ledger, rotation, closing, supervisor, budget).obey
        await enter(control.serving(host, home, obey))
        # From here on the owner's commands ask for room. What they spent until now is in the home.
        budget.charge(Use.OWNER_READS, RecentReads(home).total(host.wall_ms()))
        with suppress(TimeoutError):
            async with asyncio.timeout(_START_SECONDS):
                await pipeline.openings_allowed.wait()
        reasons = map(situations.stoppages(GUARDIAN).get, _EXITS_ONLY)
        exits_only = next(filter(None, reasons), None)
        yield Running(url, settings.mandate.terms.agent, exits_only, obey, wind_down.stop)


def _imported_count(home: Home, ledger: Ledger, clock: VenueClock) -> Handover | None:
    """One that cannot be read must not keep exits shut, nor pass for no loss."""
    try:
        return read_handover(home)
    except MandateError as error:
        log.error("%s", error)
        if not ledger.fact(LAST_ACCOUNT):
            ledger.set_fact("spent_at_ms", clock.now_ms())
        return None


def _carry_weight_over(budget: Budget, ledger: Ledger, clock: VenueClock) -> None:
    """Charges the last run's recent weight, so that restarts cannot spend what exits need."""
    # Each run keeps its own time, or in a loop of restarts the sum would only ever grow.
    runs = (ledger.load("weights", list[tuple[int, int]]) or [])[-_REMEMBERED_RUNS:]
    if clock.reported_ms is not None:
        runs = [run for run in runs if clock.now_ms() - run[0] < VENUE_MINUTE_SECONDS * 1000]
    budget.charge(Use.EARLIER_RUN, sum(weight for _, weight in runs))
    budget.on_spent = lambda weight: ledger.set_fact(
        "weights", json.dumps([*runs, (clock.now_ms(), weight)])
    )


async def _learn_time(venue: Venue, account: Account, *, is_needed: bool) -> None:
    """Reads the venue's time, which a new ledger needs to know which day counts as spent."""

    async def confirm() -> None:
        with suppress(MandateError):  # It is read again once the guardian runs.
            account.take_time(await read_time(venue))

    async def read_positions() -> None:
        account.take_state("", *await read_state(venue, account.address))

    try:
        async with asyncio.timeout(None if is_needed else _FIRST_READ_SECONDS):
            await asyncio.gather(confirm(), read_positions())
    except (MandateError, TimeoutError) as error:
        if is_needed:
            raise
        log.warning("%s; nothing opens until it answers", str(error) or "the venue is slow")
