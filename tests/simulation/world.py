"""Puts one seed's venue, guardian, owner and clients together, and lets them run."""

import asyncio
from contextlib import contextmanager
from random import Random

import msgspec

from agentkey.home import Home
from tests.simulation import finale
from tests.simulation.actors import computer_faults, doings, doubts, losses, orders, slides  # noqa: F401
from tests.simulation.actors.agent import Agent
from tests.simulation.actors.bots import Guest, MarketMaker, TrendBot
from tests.simulation.actors.faults import FAULTS, Schedule
from tests.simulation.actors.owner import Owner
from tests.simulation.actors.rogue import Rogue
from tests.simulation.machine.computer import VENUE_PORT, WEIGHT_PER_MINUTE, Computer
from tests.simulation.machine.network import Route
from tests.simulation.oracle import judges
from tests.simulation.oracle.arrivals import Arrivals
from tests.simulation.oracle.asks import Asks
from tests.simulation.oracle.backstop import is_backstop
from tests.simulation.oracle.record import Record
from tests.simulation.oracle.records import Synced, read_journal
from tests.simulation.oracle.timeline import Timeline
from tests.simulation.plan import SELDOM, choose_plan
from venue.practice import book, trading
from venue.practice.markets import ASSET_IDS, BY_NAME
from venue.practice.server import PracticeVenue

OPEN_ORDER_LIMIT = 1000
_QUIET_SECONDS_BETWEEN_STEPS = 600
_PLENTY = 10**6


class World:
    def __init__(self, seed, folder):
        self.seed, self._loop = seed, asyncio.get_running_loop()
        self.plan = plan = choose_plan(seed, list(FAULTS))
        self.has_ended = asyncio.Event()
        self.record = Record(self._loop.time, plan.epoch_ms, self.has_ended.set)
        judges.appoint(self.record)
        self.asks = Asks(self.record.now)
        self.arrivals = Arrivals(self.record, self.asks, {a: c for c, a in ASSET_IDS.items()})
        self.venue = PracticeVenue(VENUE_PORT, clock_ms=self.record.unix_ms)
        home, random = Home(folder), self.random_for("computer")
        self.computer = Computer(home, self.record, random, plan)
        self._synced = Synced(self.record)
        self.computer.disk.on_synced = self._synced.take_rows
        self.owners_route = Route(random, 0.01)
        self.owner = Owner(self, home, self.owners_route)
        self.schedule = Schedule(self)
        self.on_action = None  # Called once the venue has acted on an action.
        self.on_trade = None  # The same, for a fault that hides the action's fills.
        self.recorded_nonces = set()
        self.recovery_seconds = 0
        self._tasks, self._request_faults = [], []

    def random_for(self, purpose):
        """A stream of its own, so that a change to one actor leaves the others' choices alone."""
        return Random(f"{self.seed} {purpose}")

    def spawn(self, work):
        self._tasks.append(task := asyncio.create_task(work))
        task.add_done_callback(self._report_failure)
        return task

    def mark(self, coin):
        return self.venue.state.marks[coin]

    async def run(self):
        serve = await self.venue.start()
        with self.computer.to_venue.listening(serve), self.owners_route.listening(serve):
            await self._set_up()
            self.computer.start()
            self._start_watching()
            bots = [self.spawn(self.clients[name].run()) for name in (*self.plan.bots, *SELDOM)]
            actors = [*bots, self.spawn(self.schedule.run())]
            actors.append(self.spawn(losses.keep_reading_profit(self)))
            await asyncio.sleep(self.plan.seconds)
            for actor in actors:
                actor.cancel()
            await finale.run(self)
        self.has_ended.set()

    @contextmanager
    def unwatched(self):
        """For hours in which no guardian runs and nothing trades, so there is nothing to judge."""
        for watcher in self._watchers:
            watcher.cancel()
        yield
        self._start_watching()

    def _start_watching(self):
        watchers = judges.keep_judging(self.record), self.owner.watch_for_freezes()
        self._watchers = list(map(self.spawn, watchers))

    async def until_busy(self):
        await asyncio.sleep(self._seconds_until_busy())

    async def rest(self, random, busy_seconds):
        """A bot's pause: short in a burst, and long between bursts."""
        quiet = min(
            self._seconds_until_busy(), random.expovariate(1 / _QUIET_SECONDS_BETWEEN_STEPS)
        )
        await asyncio.sleep(quiet + random.expovariate(1 / busy_seconds))

    async def prompt_exits(self, random, count=2):
        """Has polite clients exit in the next seconds, which a fault has made awkward."""
        for client in random.sample([c for c in self.clients.values() if c.is_polite], count):
            await asyncio.sleep(random.uniform(0, 5 / count))
            self.spawn(client.exit(client.coin()))

    @contextmanager
    def failing(self, faults):
        """Adds faults to the venue's requests, and yields a test of whether one was met."""
        entry = {"faults": faults, "was_met": False}

        def was_met():
            self._apply_request_faults()
            return entry["was_met"]

        self._apply_request_faults(self._request_faults.append, entry)
        try:
            yield was_met
        finally:
            self._apply_request_faults(self._request_faults.remove, entry)

    def keep_journals(self):
        """Notes what the home's journals hold, before one is destroyed and at the end."""
        for path in sorted(self.owner.home.path.glob("ledger*.db")):
            self.recorded_nonces |= read_journal(path)[0]

    def _apply_request_faults(self, change=None, entry=None):
        counts = (fault.count for fault in self.venue._traffic.faults)
        for active in self._request_faults:
            active["was_met"] |= min([next(counts) for _ in active["faults"]]) < _PLENTY
        if change:
            change(entry)
        faults = [each for active in self._request_faults for each in active["faults"]]
        self.venue.control({"faults": [each | {"count": _PLENTY} for each in faults]})

    async def _set_up(self):
        plan, record, random = self.plan, self.record, self.random_for("venue")
        address = self.owner.wallet.address.lower()
        self.venue.control({"dexes": plan.dexes})
        record.watch(self.venue.state, address)
        for coin in record.marks:
            record.leverages[coin] = Timeline(record.account.leverage(BY_NAME[coin]).value)
        record.set("latency", plan.latency)
        self._set_stop_facts(random)
        self.venue.on_action = self._take_action
        self.computer.to_venue.on_request = self._take_request
        path = {"seed": self.seed, "coins": list(plan.limits["markets"]), "stepMs": 3000}
        self.venue.control(
            {
                "seed": self.seed,
                "realPace": True,
                "budget": WEIGHT_PER_MINUTE,
                "socketLimits": {},
                "openOrderLimit": OPEN_ORDER_LIMIT,
                "allowances": {address: {"cap": 10**6, "used": 10**6 - plan.spare_actions}},
                "unified": {address: plan.is_unified},
                "funding": {"BTC": "0.0001"},
                "pricePath": path | {"stepBps": random.choice((3, 15)), "gapChance": 0.002},
            }
        )
        await self.owner.begin(plan.term_seconds)
        if plan.shares_markets:
            self.owner.share_markets()
        for coin in plan.limits["markets"] if random.random() < 0.7 else ():
            await self.owner.act(orders.set_leverage(coin, plan.limits["max_leverage"]))
        kinds = {"maker": MarketMaker, "trend": TrendBot, "agent": Agent, "rogue": Rogue}
        kinds |= {"quoter": MarketMaker, "swing": TrendBot, "model": Agent, "guest": Guest}
        self.clients = {name: kind(self, name) for name, kind in kinds.items()}
        self.rogue, self.trend = self.clients["rogue"], self.clients["trend"]
        record.tell("the plan is", plan)
        if plan.walls:
            record.walls = plan.walls
            self.owner.set_policy({})

    def _set_stop_facts(self, random):
        """Each unknown fact goes either way. A client's stop always keeps its cloid here."""
        facts = {"usedUpWhileFlat": random.random() < 0.5, "restsAfterGap": random.random() < 0.3}
        facts |= {
            "modifyNeedsAlwaysPlace": random.random() < 0.5,
            "keepsCloid": random.random() < 0.6,
        }
        self.venue.control({"stopFacts": facts})
        drop, fire, oids = trading._drop_cloid, book._fire_if_reached, self.record.backstop.oids
        trading._drop_cloid = lambda state, order: (
            is_backstop({"c": order.spec.c}) and drop(state, order)
        )

        def fire_unless_disarmed(state, account, order):
            fires = order.oid not in oids or not self.plan.disarms_backstops
            if order.oid in oids and book._is_reached(order, state.marks[order.market.name]):
                self.record.backstop.take_passing(order, fires)
            if fires:
                fire(state, account, order)

        book._fire_if_reached = fire_unless_disarmed

    def _take_action(self, signer, envelope, answer):
        try:
            self.arrivals.take(signer, envelope, answer)
        except Exception as error:  # The venue would turn it into a 500, and the run would go on.
            self.record.violate_by_exception("simulation-failed", error)
        for listener in filter(None, (self.on_trade, self.on_action)):
            listener()

    def _take_request(self, data):
        if b'"signature"' in data:
            try:
                request = msgspec.json.decode(data[data.find(b"{") :])
                self._synced.take_departure(request)
                self.arrivals.take_departure(request["action"])
            except Exception as error:
                self.record.violate_by_exception("simulation-failed", error)

    def _seconds_until_busy(self):
        now = self.record.now()
        waits = (max(0, start - now) for start, length in self.plan.bursts if now < start + length)
        return min(waits, default=self.plan.seconds)

    def _report_failure(self, task):
        if not task.cancelled() and task.exception():
            self.record.violate_by_exception("simulation-failed", task.exception())
