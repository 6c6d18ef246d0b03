"""Puts the guardian together, runs it, and takes it apart."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

import msgspec

from account.clock import VenueClock
from account.events import Positions
from agentkey.home import PENDING, Home
from guardian import control
from guardian.allowance import Used
from guardian.budget import Budget, Use
from guardian.commands import Commands
from guardian.connections import connect, keep_warm
from guardian.front import server
from guardian.front.access import Access, Turns
from guardian.front.address import LOOPBACK, Address
from guardian.front.v1.partial_fills import protect_later_fills
from guardian.host import THIS_COMPUTER, Host
from guardian.live import LiveAccount
from guardian.outside import record as outside_record
from guardian.outside.polls import Polls
from guardian.outside.watch import OutsideTrades
from guardian.readings.reader import Reader
from guardian.readings.sync import AccountSync
from guardian.settings import OwnerSettings
from guardian.signing.pipeline import SigningPipeline
from guardian.signing.rotation import KeyRotation, unseal_newest
from guardian.stopping import Stopping
from guardian.supervisor import Supervisor
from guardian.view import View
from journal.counts import LAST_ACCOUNT, read_handover, stored_facts
from journal.opening import open_ledger
from journal.recent import RecentSends, RecentWeights
from journal.saved import Handover
from journal.writer import Ledger
from mandate.errors import MandateError
from mandate.refusal import Rule
from mandate.terms import DAY_MS
from mandate.verification import term_warning
from venue.account import read_state, read_time
from venue.client import Venue
from venue.recent_reads import RecentReads
from venue.urls import is_loopback
from venue.weights import VENUE_MINUTE_SECONDS, WEIGHT_PER_MINUTE

log = logging.getLogger(__name__)
SEND_SECONDS = 5
_FIRST_READ_SECONDS = 1  # The longest that a read may keep the port closed.
_START_SECONDS = 3  # It reports its start after this long, even if nothing can open yet.
_TERM_SECONDS = 5
_EXITS_ONLY = (Rule.MANDATE_EXPIRED, Rule.FROZEN, Rule.LOSS_LIMIT_REACHED, Rule.STATE_UNREADABLE)


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    venue_url: str
    port: int
    listen: str = LOOPBACK
    allowed_hosts: tuple[str, ...] = ()
    weight_per_minute: int = WEIGHT_PER_MINUTE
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
        clock = VenueClock(host.elapsed(), host.wall_ms())

        def now_ms() -> int:
            clock.elapsed, clock.wall_ms = host.elapsed(), host.wall_ms()
            return clock.now_ms()

        enter = stack.enter_async_context
        venue = await enter(connect(options.venue_url, host, budget, SEND_SECONDS))

        grant, key = await unseal_newest(home, password, venue.urgent)
        address = grant.mandate.terms.account.lower()
        first = await _learn_time(venue.reads, address, clock, now_ms, is_needed=options.new_ledger)
        facts = stored_facts(address) | {outside_record.FACT: outside_record.Record}
        ledger = open_ledger(home, now_ms(), host, replace_if_lost=options.new_ledger, facts=facts)
        stack.callback(ledger.close)
        recent = RecentSends(home.path)
        stack.callback(recent.close)
        ledger.append_event(now_ms(), "started")
        venue_ms = None if clock.reported_ms is None else now_ms()
        weights = RecentWeights(home.path, venue_ms, VENUE_MINUTE_SECONDS * 1000)
        stack.callback(weights.close)
        stack.callback(_carry_budget_over(budget, ledger, weights, address, now_ms))

        handed = _imported_count(home, ledger, now_ms())
        settings = OwnerSettings(home, grant.mandate, ledger, now_ms)
        live = LiveAccount(host, clock, settings, ledger, supervisor, handed)
        stack.callback(live.save)
        stack.push_async_callback(supervisor.stop)
        reader = Reader(venue.reads, venue.urgent, live, budget, supervisor)
        sync = AccountSync(reader, supervisor)
        outside = OutsideTrades(home, reader, settings, ledger, supervisor, recent.earlier_nonce)
        stack.callback(outside.close)
        pipeline = SigningPipeline(
            key, venue.actions, sync, settings, outside, ledger, recent, supervisor
        )
        pipeline.resume(live.later_requests())
        if first:
            live.apply(first)
        rotation = KeyRotation(home, venue.urgent, pipeline, settings, live, supervisor)
        rotation.resume(password)
        del key  # From here on only the signing package holds a key.
        stopping = Stopping(live, settings, pipeline.keeper, ledger)

        async def prepare() -> None:
            """Exits are served meanwhile, since any of this can stall."""
            await sync.catch_up()
            await ledger.checked.wait()
            pipeline.openings_allowed.set()

        supervisor.start("following the venue's feeds", sync.feed.run)
        supervisor.start("preparing for openings", prepare)
        supervisor.start("reading the account", sync.run)
        supervisor.start("acting unasked", pipeline.keeper.run)
        supervisor.start("finishing a flatten", stopping.resume_flatten)
        supervisor.start("watching for outside trades", outside.run)
        polls = Polls(home, venue.alerts, sync, ledger, outside.take_update)
        supervisor.start("watching for transfers and agents", polls.run)
        supervisor.start("saving the account", live.keep_saving)
        supervisor.start("writing the ledger", ledger.keep_flushing)
        supervisor.start("watching the term", partial(_warn_of_the_term, live))
        if not is_loopback(options.venue_url):
            supervisor.start("keeping a connection open", partial(keep_warm, venue.actions, budget))

        access = Access(
            client_with_address=settings.client_with_address,
            client_with_token=settings.client_with_token,
            submit=Turns(pipeline.submit).submit,
            preview=pipeline.preview,
            freeze_self=settings.freeze_self,
            view=View(lambda: live.account),
            standing=live.standing,
            placed_by=live.placed_by,
            record_of=ledger.record_of,
            record_sending=ledger.record_sending,
            newest_entries=ledger.newest,
            last_nonce=lambda: ledger.fact("nonce") or 0,
            exit_dexes=settings.exit_dexes,
            fetch=sync.fetch,
            fetch_positions=sync.fetch_positions,
            fetch_positions_for_exit=sync.fetch_positions_for_exit,
            refresh_missing=sync.refresh_missing,
        )
        supervisor.start("protecting partial fills", partial(protect_later_fills, access))
        app = server.application(
            access,
            budget,
            supervisor,
            queries=venue.queries,
            exit_queries=venue.reads,
            sockets=venue.clients,
            answers_locally=options.local_answers,
            requests_per_minute=options.requests_per_minute,
        )
        listening = Address(options.listen, options.port, options.allowed_hosts)
        url = await enter(server.serving(host.listen, app, listening))

        obey = Commands(
            url, options.venue_url, live, settings, ledger, rotation, stopping, supervisor, sync
        ).obey
        await enter(control.serving(host, home, obey))
        # From here on the owner's commands ask for room. What they spent until now is in the home.
        budget.charge(Use.OWNER_READS, RecentReads(home).total(host.wall_ms()))
        with suppress(TimeoutError):
            async with asyncio.timeout(_START_SECONDS):
                await pipeline.openings_allowed.wait()
        exits_only = next(filter(None, map(live.standing().stoppages.get, _EXITS_ONLY)), None)
        yield Running(url, settings.mandate.terms.agent, exits_only, obey, stopping.wind_down)


def _imported_count(home: Home, ledger: Ledger, now_ms: int) -> Handover | None:
    """One that cannot be read must not keep exits shut, nor pass for no loss."""
    try:
        return read_handover(home)
    except MandateError as error:
        log.error("%s", error)
        if not ledger.fact(LAST_ACCOUNT):
            ledger.set_fact("spent_at_ms", now_ms)
        return None


def _carry_budget_over(
    budget: Budget, ledger: Ledger, weights: RecentWeights, address: str, now_ms: Callable[[], int]
) -> Callable[[], None]:
    """Charges what earlier runs used, so that restarts cannot spend what exits need.

    Returns the function that stores the clients' actions, to be called once more at the end.
    """
    actions_fact = f"actions/1 {address}"
    with suppress(msgspec.DecodeError, TypeError):  # No limit of the mandate depends on it.
        budget.actions.resume(msgspec.json.decode(ledger.fact(actions_fact), type=Used))
    budget.charge(Use.EARLIER_RUN, weights.earlier_weight)

    def save_actions() -> None:
        if not ledger.is_lost:
            ledger.set_fact(actions_fact, msgspec.json.encode(budget.actions.used()))

    def save(weight: int) -> None:
        weights.save(now_ms(), weight)
        save_actions()

    budget.on_spent = save
    return save_actions


async def _learn_time(
    venue: Venue, address: str, clock: VenueClock, tick: Callable[[], int], *, is_needed: bool
) -> Positions | None:
    """Reads the venue's time, which a new ledger needs to know which day counts as spent.

    The positions are the second witness, and are returned if their time was believed.
    """
    first = None

    async def confirm() -> None:
        with suppress(MandateError):  # It is read again once the guardian runs.
            venue_ms = await read_time(venue)
            tick()
            clock.confirm(venue_ms)

    async def read_positions() -> None:
        nonlocal first
        state, venue_ms = await read_state(venue, address)
        tick()
        first = Positions("", state, venue_ms) if clock.report(venue_ms) else None

    try:
        async with asyncio.timeout(None if is_needed else _FIRST_READ_SECONDS):
            await asyncio.gather(confirm(), read_positions())
    except (MandateError, TimeoutError) as error:
        if is_needed:
            raise
        log.warning("%s; nothing opens until it answers", str(error) or "the venue is slow")
    return first


async def _warn_of_the_term(live: LiveAccount) -> None:
    """Once a day, and when it ends."""
    warned = None
    while True:
        terms, now_ms = live.account.settings.terms, live.account.clock.now_ms()
        ended = now_ms >= terms.expires_ms
        today, warning = (now_ms // DAY_MS, terms.nonce, ended), term_warning(terms, now_ms)
        if warning and today != warned:
            log.warning("%s; run `mandate rotate`%s", warning, " or `mandate revoke`" * ended)
        warned = today
        await asyncio.sleep(_TERM_SECONDS)
