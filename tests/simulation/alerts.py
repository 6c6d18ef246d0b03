"""The alerts process inside the simulation, and the stories that `test_alerts.py` runs.

python -m tests.simulation.alerts SEED STORY [ARGUMENT]
"""

import asyncio
import gc
import json
import logging
import os
import random
import sys
import tempfile
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from unittest import mock

import aiohttp

from agentkey.home import CURRENT
from guardian.host import Host
from journal.file import LEDGER
from mandate.approvals import AGENT_SCHEMA, Signed
from owner.alerts.delivery import Transport
from owner.alerts.destinations import add_destination
from owner.alerts.watcher import Watcher
from tests.simulation.actors import orders
from tests.simulation.actors.faults import FAULTS
from tests.simulation.machine.loop import VirtualLoop
from tests.simulation.one_seed import LogWatcher
from tests.simulation.plan import FORMAT_1
from tests.simulation.world import World

HOUR = 3600
WIDE = {
    **FORMAT_1,
    "markets": ("BTC", "ETH"),
    "max_order_usd": Decimal(500),
    "max_position_usd": Decimal(2000),
    "max_leverage": 10,
    "max_slippage_percent": Decimal(6),
    "max_daily_orders": 10**5,
    "max_daily_notional_usd": Decimal(10**8),
    "max_daily_loss_usd": None,
}
CLOSING = WIDE | {"format": 2, "max_loss_usd": Decimal(60), "closes_at_max_loss": True}
CLOSING["max_position_total_usd"] = Decimal(2000)
AT_THE_LIMIT = ("phone_day", "closing_out", "lost_key", "lost_backstop")


class Alerts(Host):
    """Runs the real `Watcher` beside the simulated guardian, and keeps what it sends."""

    def __init__(self, world):
        self.world, self.computer, self.now = world, world.computer, world.record.now
        self.sent, self.pings, self.is_hung, self.is_down = [], [], False, False

    def elapsed(self):
        return self.now()

    def wall_ms(self):
        return self.computer.wall_ms()

    def start(self):
        transport = Transport(self._send, self._ping)
        self._watcher = Watcher(self.computer.home, self, self._ask, transport)
        self._task = self.world.spawn(self._watcher.run())

    async def stop(self, *, was_stopped=True):
        self._task.cancel()
        await asyncio.wait([self._task])
        await self._watcher.finish(was_stopped=was_stopped)

    @asynccontextmanager
    async def both_stopped(self, *, crash=False):
        if crash:
            self.computer.kill()
        await self.stop(was_stopped=not crash)
        await self.computer.stop()
        yield
        self.computer.start()
        await asyncio.sleep(3)
        self.start()

    async def restart_both(self):
        async with self.both_stopped():
            pass

    async def urgent_after(self, happening, seconds=15):
        """The codes of the urgent alerts that follow within `seconds`."""
        known = len(self.sent)
        await happening
        await asyncio.sleep(seconds)
        codes = [alert.code for alert in self.sent[known:] if alert.level == "urgent"]
        await asyncio.sleep(60)  # So that the next alert is not folded as a repeat.
        return sorted(set(codes))

    async def _ask(self, request):
        if self.is_hung:
            return await asyncio.sleep(3)
        reader = asyncio.StreamReader(limit=2**26)
        protocol = asyncio.StreamReaderProtocol(reader)
        with suppress(OSError, ValueError):
            await self.computer.to_control.connect(lambda: protocol)
            transport = protocol._transport
            try:
                transport.write(json.dumps(request).encode() + b"\n")
                async with asyncio.timeout(3):
                    return json.loads(await reader.readline())
            finally:
                transport.close()
        return None

    async def _send(self, destination, alert):
        self.sent += [] if self.is_down else [alert]
        return not self.is_down

    async def _ping(self, destination):
        self.pings.append(self.now())
        return True


async def honest(world, alerts, hours="0.1"):
    """Three bots trade in bursts, while the owner and the venue do what is ordinary."""
    seconds, chores = float(hours) * HOUR, ["partial-fills", "freeze", "rotation", "policy-edit"]
    starts = range(0, int(seconds), 6 * HOUR)
    world.plan = replace(world.plan, seconds=seconds, bursts=[(start, 240) for start in starts])
    for name in ("maker", "trend", "agent"):
        world.spawn(world.clients[name].run())
    for number, start in enumerate(starts):
        await asyncio.sleep(start + 20 - alerts.now())
        for name in chores:
            world.schedule.begin(name)
            await asyncio.sleep(30)
        await world.schedule.wait_for_all()
        world.owner.set_policy({})
        if number % 4 == 0:
            await alerts.restart_both()
    await asyncio.sleep(seconds - alerts.now())
    return {"fills": len(list(world.record.account.fills)), "pings": len(alerts.pings)}


async def stormy(world, alerts, seconds="900"):
    """Faults of the venue and the computer, while nobody trades around the guardian."""
    world.owner.trade = mock.AsyncMock()  # Many faults would have the owner open a position.
    faults = [name for name in FAULTS if not name.startswith(("owner", "another-home"))]
    world.plan = replace(world.plan, faults=faults, seconds_between_faults=10, bursts=[(0, 1e6)])
    for actor in (world.schedule, *(world.clients[name] for name in ("maker", "trend", "agent"))):
        world.spawn(actor.run())
    run = world.computer._runs
    while alerts.now() < float(seconds):
        await asyncio.sleep(0.5)
        if run != (run := world.computer._runs):  # The alerts process ends with each guardian.
            await alerts.stop()
            await asyncio.sleep(1)
            alerts.start()
    return {"fills": len(list(world.record.account.fills))}


async def theft(world, alerts):
    owner, urgent_after = world.owner, alerts.urgent_after

    async def copy_a_cloid():
        await bot_order(world, percent=-3, tif="Gtc")
        (ours,) = [o for o in world.record.account.open.values() if o.spec.c]
        await owner.cancel([ours])
        copy = orders.order("BTC", True, ours.spec.p, Decimal(ours.spec.s))
        await owner.act(orders.place(copy | {"c": ours.spec.c}))
        await asyncio.sleep(1)
        await owner.cancel([world.record.account.find_open(ours.spec.c)])

    async def add_an_agent():
        terms = owner._terms("0x" + "7" * 40)
        approval = owner.wallet.document(terms, "thief")["approval"]
        await owner._post(Signed.parse(AGENT_SCHEMA, approval).exchange_body())

    async def trade_while_stopped():
        async with alerts.both_stopped():
            await owner.trade("ETH", True, 50, -3)
            await asyncio.sleep(200)

    async def come_and_go():
        await owner.trade("ETH", True, 50, -3, tif="Ioc")

    async def while_stopped(happening):
        async with alerts.both_stopped():
            await happening
            await asyncio.sleep(200)

    async def trade_while_the_destination_is_down():
        alerts.is_down = True
        await owner.trade("SOL", True, 50, 1, tif="Ioc")
        await asyncio.sleep(30)
        await alerts.stop()
        alerts.is_down = False
        alerts.start()

    vault = {"type": "vaultTransfer", "vaultAddress": "0x" + "1" * 40, "isDeposit": True}
    vault["usd"] = 5_000_000
    return {
        "a fill elsewhere": await urgent_after(owner.trade("SOL", True, 50, 1, tif="Ioc")),
        "a resting order": await urgent_after(owner.trade("BTC", True, 50, -3)),
        "a copied cloid": await urgent_after(copy_a_cloid()),
        "an order that is gone": await urgent_after(come_and_go()),
        "a transfer": await urgent_after(owner.act(vault)),
        "a transfer while stopped": await urgent_after(while_stopped(owner.act(vault))),
        "gone while stopped": await urgent_after(while_stopped(come_and_go())),
        "an agent": await urgent_after(add_an_agent()),
        "while stopped": await urgent_after(trade_while_stopped()),
        "across a restart": await urgent_after(trade_while_the_destination_is_down()),
        "told twice": await urgent_after(alerts.restart_both(), 60),
    }


async def mishaps(world, alerts):
    """Each is worth an urgent alert, and only the theft is called one."""
    disk, urgent_after = world.computer.disk, alerts.urgent_after

    async def exit_on_a_full_disk():
        await bot_order(world, percent=1, tif="Ioc")
        await asyncio.sleep(5)
        disk.free_bytes = 0
        await bot_order(world, percent=1, tif="Ioc", is_buy=False, reduces=True)
        assert not world.record.size_held("BTC")
        await asyncio.sleep(10)
        disk.free_bytes = 2**40

    async def theft_on_a_full_disk():
        disk.free_bytes = 0
        await world.owner.trade("SOL", True, 50, -3)
        await asyncio.sleep(12)
        assert "outside-activity" in [alert.code for alert in alerts.sent]
        disk.free_bytes = 2**40

    async def exit_whose_record_is_lost():
        await bot_order(world, percent=1, tif="Ioc")
        await alerts.stop()
        disk.free_bytes = 0
        await bot_order(world, percent=1, tif="Ioc", is_buy=False, reduces=True)
        world.computer.kill()
        disk.free_bytes = 2**40
        world.computer.start()
        await asyncio.sleep(3)
        alerts.start()

    async def an_exit_that_misses():
        await bot_order(world, percent=1, tif="Ioc")
        await bot_order(world, percent=-2, tif="Ioc", is_buy=False, reduces=True)

    async def liquidation():
        world.record.account.cash = Decimal(1)
        marks = {"BTC": str(round(world.mark("BTC") * Decimal("0.9")))}
        world.venue.control({"marks": marks, "liquidation": True})

    world.owner.amend(max_order_usd=Decimal(600))
    return {
        "a full disk": await urgent_after(exit_on_a_full_disk()),
        "a theft on a full disk": await urgent_after(theft_on_a_full_disk()),
        "a lost record": await urgent_after(exit_whose_record_is_lost()),
        "a missed exit": await urgent_after(an_exit_that_misses()),
        "a liquidation": await urgent_after(liquidation()),
    }


async def lost_ledger(world, alerts):
    """After a new ledger has begun, the venue shows fills whose orders it lacks."""
    computer, urgent_after = world.computer, alerts.urgent_after

    async def an_old_order_fills():
        world.venue.control({"marks": {"BTC": str(round(world.mark("BTC") * Decimal("0.94")))}})

    async def a_thief_trades():
        price = orders.price_near("ETH", world.mark("ETH"), 1)
        order = orders.order("ETH", True, price, Decimal("0.01"), tif="Ioc")
        await world.owner.act(orders.place(order | {"c": "0x" + "7" * 32}))

    async def a_thief_trades_while_stopped():
        async with alerts.both_stopped():
            await asyncio.sleep(5)
            await a_thief_trades()

    await bot_order(world, percent=-4, tif="Gtc")
    await asyncio.sleep(600)
    await alerts.stop()
    computer.kill()
    for path in computer.home.path.glob(f"{LEDGER}*"):
        path.unlink()
    computer.start(new_ledger=True)
    await asyncio.sleep(3)
    alerts.start()
    await asyncio.sleep(70)
    return {
        "an old order fills": await urgent_after(an_old_order_fills()),
        "a thief trades": await urgent_after(a_thief_trades()),
        "while stopped": await urgent_after(a_thief_trades_while_stopped()),
    }


async def heartbeat(world, alerts):
    async def pings_in_three_minutes():
        await asyncio.sleep(60)
        known = len(alerts.pings)
        await asyncio.sleep(180)
        return len(alerts.pings) - known

    with world.owner.freeze():
        counts = {"frozen": await pings_in_three_minutes()}
    alerts.is_hung = True
    counts["hung"] = await pings_in_three_minutes()
    alerts.is_hung = False
    counts["well again"] = await pings_in_three_minutes()
    terms = world.owner._terms("0x" + "7" * 40)
    approval = world.owner.wallet.document(terms, "simulated")["approval"]
    await world.owner._post(Signed.parse(AGENT_SCHEMA, approval).exchange_body())
    return counts | {"key replaced": await pings_in_three_minutes()}


async def phone_day(world, alerts):
    """Trading, a crash, a backstop that fires, a new limit, midnight and a revocation."""
    owner, day = world.owner, 24 * HOUR

    async def slide(percent, steps):
        for _ in range(steps):
            mark = round(world.mark("BTC") * (1 + Decimal(percent) / 100))
            world.venue.control({"marks": {"BTC": str(mark)}})
            await asyncio.sleep(1)

    await bot_order(world, percent=1, tif="Ioc", usd=5000)  # It is refused.
    for _ in range(2):
        await bot_order(world, percent=1, tif="Ioc", usd=450)
    await slide("-0.1", 10)
    await asyncio.sleep(60)
    async with alerts.both_stopped(crash=True):
        await slide("-0.1", 150)
        await asyncio.sleep(HOUR)
    await asyncio.sleep(120)
    lost_usd = -sum(Decimal(f["closedPnl"]) - Decimal(f["fee"]) for f in world.record.account.fills)
    owner.amend(max_loss_usd=Decimal(150))
    await asyncio.sleep(20)
    await bot_order(world, percent=1, tif="Ioc", usd=450)
    await asyncio.sleep(20)
    async with alerts.both_stopped():
        await asyncio.sleep(day - world.record.unix_ms() / 1000 % day + 60)
    await asyncio.sleep(60)
    await revoke(world)
    await alerts.stop()
    return {"lost": f"{lost_usd:.2f}", "held": str(world.record.size_held("BTC"))}


async def closing_out(world, alerts):
    """The owner shares the markets, and leaves a bid there."""
    await bot_order(world, percent=1, tif="Ioc", usd=450)
    await world.owner.trade("BTC", True, 300, -25)
    await asyncio.sleep(30)
    known = len(alerts.sent)
    for percent in (-20, -10):  # The first jump passes the backstop.
        mark = round(world.mark("BTC") * (100 + percent) / 100)
        world.venue.control({"marks": {"BTC": str(mark)}})
        await asyncio.sleep(40)
    return [[a.title, a.text, a.advice] for a in alerts.sent[known:]]


async def lost_key(world, alerts):
    await bot_order(world, percent=1, tif="Ioc", usd=450)
    await asyncio.sleep(30)
    known, agent = len(alerts.sent), world.owner.home.require_current().mandate.terms.agent
    world.venue.control({"stopFacts": {"outlivesAgent": False}, "pruneAgents": [agent]})
    world.venue.control({"marks": {"BTC": str(round(world.mark("BTC") * Decimal("0.8")))}})
    await asyncio.sleep(180)
    return [[a.code, a.body()] for a in alerts.sent[known:] if a.level == "urgent"]


async def lost_backstop(world, alerts):
    await bot_order(world, percent=1, tif="Ioc", usd=450)
    await asyncio.sleep(30)
    known = len(alerts.sent)
    world.venue.control({"stopFacts": {"farthestBps": 1}})
    await world.owner.cancel(world.record.account.open.values())
    await asyncio.sleep(15)
    told = [[a.level, a.code] for a in alerts.sent[known:]]
    world.venue.control({"stopFacts": {}})
    await asyncio.sleep(60)
    return told, [[a.level, a.title] for a in alerts.sent[known + len(told) :]]


async def revoke(world):
    """As `mandate revoke` leaves the venue and the home."""
    home = world.owner.home
    home.freeze()
    await asyncio.sleep(10)
    grant = home.require_current()
    world.venue.control({"pruneAgents": [grant.mandate.terms.agent]})
    home.write(CURRENT, json.dumps(grant.to_json(with_key=False)).encode())


async def bot_order(world, *, percent, is_buy=True, usd=100, **more):
    mark = world.mark("BTC")
    price = orders.price_near("BTC", mark, percent if is_buy else -percent)
    size = orders.size_worth("BTC", mark, 110 if more.get("reduces") else usd)
    await world.trend.send(orders.place(orders.order("BTC", is_buy, price, size, **more)))


async def run(folder, seed, story, *arguments):
    world = World(int(seed), folder)
    limits = CLOSING if story in AT_THE_LIMIT else WIDE
    world.plan = replace(world.plan, limits=limits, term_seconds=30 * 24 * HOUR, dexes=3)
    world.plan = replace(world.plan, spare_actions=10**6, is_unified=False, walls={})
    # These stories would otherwise spend their time frozen.
    world.plan = replace(world.plan, shares_markets=story in ("theft", "stormy", "closing_out"))
    world.owner.limits, alerts = limits, Alerts(world)
    aiohttp.connector.monotonic = asyncio.get_running_loop().time
    logging.basicConfig(level=logging.INFO, handlers=[LogWatcher(world.record)])
    serve = await world.venue.start()
    with world.computer.to_venue.listening(serve), world.owners_route.listening(serve):
        await world._set_up()
        if story in AT_THE_LIMIT:
            world.venue.control({"pricePath": None, "funding": {"BTC": "0"}})
        for url in ("json://127.0.0.1:1", "http://127.0.0.1:1"):
            add_destination(world.owner.home, url, alerts.wall_ms(), is_heartbeat=url[0] == "h")
        world.computer.start()
        await asyncio.sleep(3)
        alerts.start()
        await asyncio.sleep(10)
        result = await globals()[story](world, alerts, *arguments)
    failure = world.record.violation
    sent = [[alert.level, alert.code, alert.heading(), alert.body()] for alert in alerts.sent]
    print(json.dumps({"result": result, "sent": sent, "failure": failure and str(failure)}))
    sys.stdout.flush()


if __name__ == "__main__":
    gc.freeze()
    gc.set_threshold(50_000)
    random.seed(1)
    memory = "/dev/shm" if os.path.isdir("/dev/shm") else None
    with tempfile.TemporaryDirectory(dir=memory) as name:
        loop = VirtualLoop()
        loop.run_until_complete(run(Path(name) / "home", *sys.argv[1:]))
    os._exit(0)  # The world's tasks are left as they are.
