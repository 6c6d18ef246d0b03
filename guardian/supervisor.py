"""Starts every background task of the guardian, so that none can die unnoticed."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

from mandate.errors import MandateError

log = logging.getLogger(__name__)
RETRY_SECONDS = 5


class Supervisor:
    """After a failure the guardian stays up for exits, and opens nothing until it is restarted."""

    def __init__(self, consequence: str = "nothing opens until the guardian is restarted") -> None:
        self._consequence = consequence
        self.problem: str | None = None
        self._tasks: dict[asyncio.Task[None], None] = {}

    def start(
        self, name: str, work: Callable[[], Awaitable[object]], *, once: bool = False
    ) -> asyncio.Task[None]:
        """Runs `work` again after each failure, since exits may need it.

        Work that its caller will start anew anyway, such as a read, runs only `once`.
        """

        async def run() -> None:
            while True:
                with suppress(Exception), self.watching(name, expected=()):
                    await work()
                    return
                if once:
                    return
                await asyncio.sleep(RETRY_SECONDS)

        task = asyncio.create_task(run())
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    @contextmanager
    def watching(
        self, name: str, expected: tuple[type[Exception], ...] = (MandateError,)
    ) -> Iterator[None]:
        """Notes a failure in work that runs in a caller's task, and raises it again."""
        try:
            yield
        except expected:
            raise
        except Exception:
            log.exception("%s failed; %s", name, self._consequence)
            self.problem = f"{name} failed inside the guardian, which must be restarted"
            raise

    async def stop(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)
