"""An event loop on virtual time, whose simulated processes can be killed at any `await`."""

import asyncio
from contextvars import ContextVar
from functools import partial
from heapq import heappop, heappush
from itertools import count

PASS_SECONDS = 1e-6  # Each pass takes a little time, so that polling the clock comes to an end.
MAX_PASSES_WITHOUT_REST = 200_000
PROCESS = ContextVar("process", default=None)  # Tasks and callbacks inherit it.


class Process:
    """Once `is_dead`, nothing that it has scheduled runs, not even a `finally` block."""

    is_dead = False
    blocked_until = 0.0  # Its event loop waits for the disk until then.
    job_seconds = None  # While a thread's job runs: how long it has waited for the disk.

    def wait(self, seconds):
        """Blocks the present thread. Returns how long from now that ends."""
        if self.job_seconds is not None:
            self.job_seconds += seconds
            return self.job_seconds
        now = asyncio.get_running_loop().time()
        self.blocked_until = max(self.blocked_until, now) + seconds
        return 0  # What follows in this callback cannot be held back, so it counts as done.


class VirtualLoop(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self._now = 0.0
        self._timers = []
        self._serials = count()  # Timers that are due together run in the order they were set.
        self._passes_without_rest = 0

    def time(self):
        return self._now

    def call_at(self, when, callback, *args, context=None):
        timer = asyncio.TimerHandle(when, callback, args, self, context)
        heappush(self._timers, (when, next(self._serials), timer))
        return timer

    def run_in_executor(self, executor, function, *args):
        """Runs the job at once, since a thread's timing could not be replayed.

        Its result comes when its waits for the disk would have ended.
        """
        future, process = self.create_future(), PROCESS.get() or Process()
        process.job_seconds = 0
        try:
            finish = partial(future.set_result, function(*args))
        except Exception as error:
            finish = partial(future.set_exception, error)
        seconds, process.job_seconds = process.job_seconds, None
        if seconds:
            self.call_later(seconds, lambda: future.done() or finish())
        else:
            finish()
        return future

    def _write_to_self(self):
        pass

    def _run_once(self):
        ready, timers = self._ready, self._timers
        if ready:
            self._now += PASS_SECONDS
            self._passes_without_rest += 1
            if self._passes_without_rest > MAX_PASSES_WITHOUT_REST:
                raise RuntimeError("a task is spinning without ever waiting")
        else:
            while timers[0][2]._cancelled:
                heappop(timers)
            self._now = max(self._now + PASS_SECONDS, timers[0][0])
            self._passes_without_rest = 0
        while timers and timers[0][0] <= self._now:
            ready.append(heappop(timers)[2])
        for _ in range(len(ready)):
            handle = ready.popleft()
            if not handle._cancelled:
                process = handle._context.get(PROCESS)
                if process is None:
                    handle._run()
                elif process.blocked_until > self._now and not process.is_dead:
                    heappush(timers, (process.blocked_until, next(self._serials), handle))
                elif not process.is_dead:
                    handle._run()
