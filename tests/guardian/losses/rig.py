"""A real guardian, a bot and the practice venue on virtual time, at the venue's real pace."""

import asyncio
import functools
import inspect
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from random import Random

from agentkey.clients import add_client
from agentkey.home import IDENTITY, Home, new_identity, read_grant
from agentkey.seal import UNSAFE_COST_FOR_TESTS, seal_new_key
from guardian.host import Host
from guardian.service import Options, run_guardian
from journal.entries import EventEntry, entry_of
from journal.reading import ledger_path, stored_rows
from mandate import Network
from mandate.terms import DAY_MS, plain
from mandate.verification import export_document
from tests.simulation.actors import orders
from tests.simulation.actors.client import fetch, open_session
from tests.simulation.actors.owner import Wallet
from tests.simulation.machine.loop import VirtualLoop
from tests.simulation.machine.network import Connector, Route
from tests.support.backstops import disarmed
from tests.support.owner import PASSWORD, limits
from tests.support.trading import outcome
from venue.practice import book
from venue.practice.server import PracticeVenue

NOON_MS = 20_800 * DAY_MS + DAY_MS // 2
GUARDIAN_URL, VENUE_URL = "http://127.0.0.1:8751", "http://127.0.0.1:8752"
LIMIT = Decimal(60)
LIMITS = {
    "max_order_usd": "2000",
    "max_position_usd": "5000",
    "max_daily_orders": 100,
    "max_daily_notional_usd": "50000",
    "max_loss_usd": str(LIMIT),
    "closes_at_max_loss": True,
}


def on_virtual_time(test):
    """Runs an async test whose first argument is a `Rig`."""

    @functools.wraps(test)
    def run(tmp_path, caplog, **cases):
        async def main():
            async with Rig(tmp_path).running() as rig:
                await test(rig, **cases)
            for task in (others := asyncio.all_tasks() - {asyncio.current_task()}):
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        VirtualLoop().run_until_complete(main())
        assert [line.exc_info for line in caplog.records if line.exc_info] == []

    names = ["tmp_path", "caplog", *list(inspect.signature(test).parameters)[1:]]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    run.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in names])
    del run.__wrapped__
    return run


class Rig(Host):
    def __init__(self, folder):
        self.folder, self.home, self.wallet = folder, Home(folder / "home"), Wallet(b"\x07" * 32)
        self.venue = PracticeVenue(8752, clock_ms=self.wall_ms)
        self.to_venue, self.to_guardian = Route(Random(0), 0.1), Route(Random(0))
        self._loop, self._stack, self._skipped_ms = asyncio.get_running_loop(), AsyncExitStack(), 0

    def elapsed(self):
        return asyncio.get_running_loop().time()

    def wall_ms(self):
        return NOON_MS + int(self.elapsed() * 1000) + getattr(self, "_skipped_ms", 0)

    def connector(self):
        return Connector(self.to_venue)

    @asynccontextmanager
    async def listen(self, protocol_factory, address):
        route = Route(Random(0)) if isinstance(address, Path) else self.to_guardian
        with route.listening(protocol_factory):
            yield 8751

    @asynccontextmanager
    async def running(self):
        with self.to_venue.listening(await self.venue.start()), ExitStack() as self._patches:
            async with open_session(self.to_venue) as self._direct:
                self.control(realPace=True, budget=1200)
                yield self
                await self.stop()
            await self.venue.stop()

    async def begin(self, **changes):
        """A first key under `LIMITS`, and a running guardian."""
        self.home.save(IDENTITY, new_identity(self.wallet.address, Network.TESTNET))
        self.home.update_identity(venue_url=VENUE_URL)
        await self.rotate_while_stopped(**changes)
        self.add_bot()
        await self.start()

    def add_bot(self):
        self._secret = add_client(self.home, "bot")
        self._key = orders.Key(bytes.fromhex(self._secret[2:]))

    async def start(self, **options):
        await self.stop()
        budget = {"weight_per_minute": 1200, "requests_per_minute": 120}
        options = Options(venue_url=VENUE_URL, port=8751, **budget, **options)
        enter = self._stack.enter_async_context
        self.guardian = await enter(run_guardian(self.home, PASSWORD, options, self))
        self._session = await enter(open_session(self.to_guardian))
        await asyncio.sleep(5)

    async def stop(self):
        """Its resting orders stay, as after a crash."""
        await self._stack.aclose()

    def skip(self, ms):
        """Lets time pass at once, while no guardian runs."""
        self._skipped_ms += ms
        self.control()

    def stage_key(self, **changes):
        key = seal_new_key(PASSWORD, self.wallet.address, Network.TESTNET, UNSAFE_COST_FOR_TESTS)
        terms = self.wallet.terms(key.agent, nonce=self.wall_ms(), format=2, **LIMITS | changes)
        document = self.wallet.document(terms, self.home.identity().agent_name)
        self.home.stage(grant := read_grant(document | {"key": key}, self.wallet.address))
        return grant

    async def rotate(self, **changes):
        agent = self.stage_key(**changes).mandate.terms.agent
        assert (await self.guardian.obey({"command": "swap", "password": PASSWORD}))[
            "agent"
        ] == agent

    async def rotate_while_stopped(self, **changes):
        grant = self.stage_key(**changes)
        assert (await self._post(grant.mandate.approval.exchange_body()))["status"] == "ok"
        self.home.promote(grant)

    def amend(self, **changes):
        old = self.home.require_current()
        terms = replace(old.mandate.terms, nonce=self.wall_ms(), limits=limits(**LIMITS | changes))
        signed = export_document(self.wallet.sign(terms.typed_data()), old.mandate.approval)
        self.home.stage(grant := read_grant(old.to_json(with_key=True) | signed, terms.owner))
        self.home.promote(grant)

    def control(self, **settings):
        self.venue.control(settings)

    def disarm_backstops(self):
        """They rest and never fire, so that the guardian's own close-out has to act."""
        self._patches.enter_context(disarmed())

    def fail(self, *queries):
        fault = {"path": "/info", "kind": "status", "status": 502, "count": 10**6}
        self.control(faults=[fault | {"type": query} for query in queries])

    def move(self, coin, percent):
        """Unlike the `marks` control, this pushes nothing ahead of the venue's pace."""
        mark = orders.price_near(coin, self.venue.state.marks[coin], percent)
        with self.venue._engine.change():
            book.move_mark(self.venue.state, coin, Decimal(mark))

    @asynccontextmanager
    async def withholding_fills(self):
        """Yields a function that lets the venue show the fills made in the block."""
        rows, record = [], book.record_fill
        book.record_fill = lambda state, account, row: rows.append(row)

        def release():
            with self.venue._engine.change():
                for row in rows:
                    record(self.venue.state, self.account, row)

        try:
            yield release
        finally:
            book.record_fill = record

    def order(self, coin, usd, *, percent=1, **more):
        """A buy, or a sell if `usd` is negative. It rests if `percent` is negative."""
        mark, tif = self.venue.state.marks[coin], "Ioc" if percent > 0 else "Gtc"
        price = orders.price_near(coin, mark, percent if usd > 0 else -percent)
        size = orders.size_worth(coin, mark, abs(usd))
        return orders.place(orders.order(coin, usd > 0, price, size, tif=tif, **more))

    async def send(self, action):
        body = self._key.request(action, self.wall_ms())
        return (await fetch(self._session, "POST", GUARDIAN_URL + "/exchange", body))[1]

    async def trade(self, coin, usd, **more):
        return outcome(await self.send(self.order(coin, usd, **more)))

    async def directly(self, action):
        return await self._post(self.wallet.key.request(action, self.wall_ms()))

    async def api(self, path):
        headers = {"Authorization": f"Bearer {self._secret}"}
        return (await fetch(self._session, "GET", GUARDIAN_URL + path, None, headers))[1]

    async def room(self, name="term_loss_usd"):
        return (await self.api("/v1/state"))["headroom"][name]

    async def until_flat(self, seconds, percent_a_second=0, coin="BTC"):
        for _ in range(seconds):
            if coin not in self.held:
                return
            self.move(coin, percent_a_second)
            await asyncio.sleep(1)
        assert coin not in self.held, f"{coin} is still open after {seconds} s"

    @property
    def account(self):
        return self.venue.state.open_account(self.wallet.address.lower())

    @property
    def held(self):
        return {coin: plain(held.size) for coin, held in self.account.positions.items()}

    @property
    def equity_usd(self):
        positions, marks = self.account.positions.items(), self.venue.state.marks
        return self.account.cash + sum(p.size * (marks[coin] - p.entry) for coin, p in positions)

    async def events(self):
        await self.guardian.obey({"command": "status"})  # It writes the journal out.
        entries = map(entry_of, stored_rows(ledger_path(self.home)))
        return [entry.event for entry in entries if isinstance(entry, EventEntry)]

    async def _post(self, body):
        return (await fetch(self._direct, "POST", VENUE_URL + "/exchange", body))[1]
