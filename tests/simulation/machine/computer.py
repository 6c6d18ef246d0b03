"""The computer that the real guardian runs on: its `Host`, and starting and killing it."""

import asyncio
import json
from contextlib import asynccontextmanager
from contextvars import copy_context
from pathlib import Path

from guardian.host import Host
from guardian.service import Options, run_guardian
from mandate.errors import MandateError
from tests.simulation.machine.disk import Disk
from tests.simulation.machine.loop import PROCESS, Process
from tests.simulation.machine.network import Connector, Route
from tests.support.owner import PASSWORD

GUARDIAN_PORT, VENUE_PORT = 8751, 8752
GUARDIAN_URL, VENUE_URL = f"http://127.0.0.1:{GUARDIAN_PORT}", f"http://127.0.0.1:{VENUE_PORT}"
WEIGHT_PER_MINUTE = 1200


class Computer(Host):
    def __init__(self, home, record, random, plan):
        self.home, self.disk = home, Disk(plan.sync_seconds)
        self.to_venue = Route(random, plan.latency)
        self.to_guardian, self.to_control = Route(random), Route(random)
        self.clock_error_ms = 0
        self.running_seconds = 0.0
        self._record, self._random, self._rate = record, random, 1 + plan.drift
        self._local_answers = plan.local_answers
        self._loop = asyncio.get_running_loop()
        self._process, self._runs, self._uptime = None, 0, 0.0
        self._dead_tasks = []  # Collecting one would run its `finally` blocks.

    def elapsed(self):
        return self._uptime + self._loop.time() * self._rate

    def wall_ms(self):
        return self._record.unix_ms() + self.clock_error_ms

    def connector(self):
        return Connector(self.to_venue)

    @asynccontextmanager
    async def listen(self, protocol_factory, address):
        route = self.to_control if isinstance(address, Path) else self.to_guardian
        with route.listening(protocol_factory):
            yield GUARDIAN_PORT

    def open_database(self, uri, timeout):
        return self.disk.open(uri, timeout)

    def sync_commits(self, database):
        self.disk.sync(str(database))

    def free_bytes(self, path):
        return self.disk.free_bytes

    def random_id(self):
        return self._random.randbytes(16).hex()

    def start(self, *, new_ledger=False):
        self._runs += 1
        self._process, self._started_at = Process(), self._loop.time()
        self._uptime = self._random.uniform(10, 1e6) - self._started_at  # As after a reboot.
        self._stop_asked = asyncio.Event()
        self._record.tell("the guardian starts" + " with --new-ledger" * new_ledger)
        self._record.set("run", self._runs)
        self._record.set("process", 1)
        context = copy_context()
        context.run(PROCESS.set, self._process)
        self._main = self._loop.create_task(self._guard(new_ledger), context=context)

    async def stop(self):
        """As SIGTERM does, and SIGKILL half a minute later."""
        if self._process:
            self._record.tell("the guardian is asked to stop")
            self._record.set("run", 0)
            self._stop_asked.set()
            asked_at = self._record.now()
            await asyncio.wait([self._main], timeout=30)
            self._record.resting.judge_clean_stop(asked_at)
            self.kill()

    def kill(self):
        if (process := self._process) is None:
            return
        self._record.tell("the guardian's process ends")
        self._record.set("run", 0)
        self._record.set("process", 0)
        self._process, process.is_dead = None, True
        self.running_seconds += self._loop.time() - self._started_at
        self._dead_tasks.append(asyncio.all_tasks(self._loop))
        for route in (self.to_venue, self.to_guardian, self.to_control):
            route.close_ends_of(process)
        if self.disk.may_lose_power:
            with self._record.condition("power-cut"):
                if self.disk.release():
                    self._record.count("reached", "a power cut loses a commit")
        else:
            self.disk.release()
        for lock in self.home.path.glob("*.lock"):  # The kernel would free them.
            lock.unlink()

    @property
    def is_running(self):
        return self._process is not None and not self._main.done()

    async def command(self, **request):
        """The reply on the control socket, or None if there was none."""
        reader = asyncio.StreamReader(limit=2**24)
        protocol = asyncio.StreamReaderProtocol(reader)
        try:
            await self.to_control.connect(lambda: protocol)
        except OSError:
            return None
        transport = protocol._transport
        try:
            transport.write(json.dumps(request).encode() + b"\n")
            async with asyncio.timeout(60):
                return json.loads(await reader.readline())
        except (OSError, ValueError):
            return None
        finally:
            transport.close()

    async def _guard(self, new_ledger):
        options = Options(
            venue_url=VENUE_URL,
            port=GUARDIAN_PORT,
            weight_per_minute=WEIGHT_PER_MINUTE,
            requests_per_minute=120,
            new_ledger=new_ledger,
            local_answers=self._local_answers,
        )
        try:
            async with run_guardian(self.home, PASSWORD, options, self) as running:
                await self._stop_asked.wait()
                await running.wind_down()
        except MandateError as error:
            self._record.set("run", 0)
            if not new_ledger:  # A new ledger needs the venue's time, and may be refused without.
                self._record.violate("guardian-failed", f"it did not run: {error}")
        except Exception as error:
            self._record.violate_by_exception("guardian-failed", error)
