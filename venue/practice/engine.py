"""The one way in which the venue's state changes, and the changes that come with time."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from decimal import Decimal
from random import Random

from venue.practice import funding, liquidation, prices, twap
from venue.practice.info import Query, Reading
from venue.practice.past import Past
from venue.practice.state import Event, State
from venue.practice.wire import HOUR_MS


class Engine:
    def __init__(self, state: State, publish: Callable[[list[Event]], None]) -> None:
        self.state = state
        self.read_lag_ms: dict[str, int] = {}
        self._publish = publish
        self._past = Past(state)
        self._frozen: State | None = None
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._alarm: asyncio.TimerHandle | None = None

    @contextmanager
    def change(self) -> Iterator[None]:
        """Like a block at the venue, all of a change happens at one time."""
        state = self.state
        state.stopped_at_ms = state.now_ms()
        try:
            funding.pay_if_due(state)
            if state.timers:
                self._run_due_timers()
            yield
            if state.liquidates:
                liquidation.sweep(state)
            self._past.record(state)
        finally:
            state.stopped_at_ms = None
        if state.timers:
            self._wake_for_timers()
        self._publish_events()

    def freeze(self, is_frozen: bool) -> None:
        self._frozen = self.state.snapshot() if is_frozen else None
        self._publish_events()

    def read_now(self, query: Query) -> Reading:
        return Reading(query, self.state, self._frozen or self.state)

    def read_with_lag(self, query: Query) -> Reading:
        follows_default = query.user is not None or query.type == "exchangeStatus"
        default_ms = self.read_lag_ms.get("*", 0) if follows_default else 0
        lag_ms = self.read_lag_ms.get(query.type, default_ms)
        if not lag_ms:
            return self.read_now(query)
        earlier = self._past.at(self.state.now_ms() - lag_ms)
        return Reading(query, earlier, min(self._frozen or earlier, earlier, key=State.now_ms))

    def follow(self, path: prices.PricePath | None) -> None:
        self._replace_task("prices", self._walk(path) if path else None)

    def schedule_funding(self) -> None:
        """Must be called again when the rates change or the clock jumps."""
        self._replace_task("funding", self._fund() if self.state.funding_rates else None)

    def start_twap(self, order: twap.Twap) -> None:
        twap_id, (first, *rest) = self.state.next_id(), twap.slice_sizes(order)
        with self.change():
            twap.trade_slice(self.state, order, twap_id, first)
        self._replace_task(f"twap {twap_id}", self._slice(order, twap_id, rest))

    def stop(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        if self._alarm:
            self._alarm.cancel()

    def _run_due_timers(self) -> None:
        now, timers = self.state.now_ms(), self.state.timers
        self.state.timers = [timer for timer in timers if timer.due_ms > now]
        for timer in timers:
            if timer.due_ms <= now:
                timer.work()

    def _wake_for_timers(self) -> None:
        def wake() -> None:
            with self.change():  # Every change begins by running the timers that are due.
                pass

        if self._alarm:
            self._alarm.cancel()
        wait_ms = min(timer.due_ms for timer in self.state.timers) - self.state.now_ms()
        self._alarm = asyncio.get_running_loop().call_later(max(1, wait_ms) / 1000, wake)

    def _publish_events(self) -> None:
        if self._frozen is None and self.state.events:
            self._publish(self.state.events)
            self.state.events.clear()

    def _replace_task(self, name: str, work: Coroutine[None, None, None] | None) -> None:
        if old := self._tasks.pop(name, None):
            old.cancel()
        if work:
            self._tasks[name] = asyncio.create_task(work)

    async def _walk(self, path: prices.PricePath) -> None:
        random = Random(path.seed)
        while True:
            await asyncio.sleep(path.step_ms / 1000)
            with self.change():
                prices.step(self.state, path, random)

    async def _fund(self) -> None:
        while True:
            with self.change():  # Every change begins by paying the funding that is due.
                wait_ms = HOUR_MS - self.state.now_ms() % HOUR_MS
            await asyncio.sleep(wait_ms / 1000)

    async def _slice(self, order: twap.Twap, twap_id: int, sizes: list[Decimal]) -> None:
        for size in sizes:
            await asyncio.sleep(order.every_ms / 1000)
            with self.change():
                twap.trade_slice(self.state, order, twap_id, size)
        del self._tasks[f"twap {twap_id}"]
