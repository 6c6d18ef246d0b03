"""Serves each destination from a task of its own, so that none waits for another."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from owner.alerts.alert import Alert
from owner.alerts.destinations import Destination
from owner.alerts.outbox import Outbox
from owner.alerts.state import State

log = logging.getLogger(__name__)
HEARTBEAT_SECONDS = 60
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 2, 300


@dataclass(frozen=True, slots=True)
class Transport:
    """Each returns whether the destination took it."""

    send: Callable[[Destination, Alert], Awaitable[bool]]
    ping: Callable[[Destination], Awaitable[bool]]


class Delivery:
    def __init__(
        self, state: State, outbox: Outbox, transport: Transport, complete: Callable[[Alert], Alert]
    ) -> None:
        """`complete` adds the account's name and its present figures to an alert."""
        self._complete = complete
        self._state, self._outbox, self._transport = state, outbox, transport
        self._tasks: dict[Destination, asyncio.Task[None]] = {}

    def start_due(self, *, can_exit: bool) -> None:
        """Only this call starts a ping, so the heartbeat stops when the checks before it do."""
        self._tasks = {to: task for to, task in self._tasks.items() if not task.done()}
        for to in (*self._state.destinations, *self._state.removed):
            if to in self._tasks:
                continue
            if to.is_heartbeat and can_exit:
                self._tasks[to] = asyncio.create_task(self._beat(to))
            elif self._outbox.next_for(to.id):
                self._tasks[to] = asyncio.create_task(self._send_waiting(to))

    async def finish(self, seconds: float) -> None:
        """Gives what is waiting a last chance."""
        self.start_due(can_exit=False)
        if sending := [task for to, task in self._tasks.items() if not to.is_heartbeat]:
            await asyncio.wait(sending, timeout=seconds)
        for task in self._tasks.values():
            task.cancel()

    async def _beat(self, to: Destination) -> None:
        # The checks come every two seconds, so a pause just short of a minute makes one a minute.
        pause = asyncio.create_task(asyncio.sleep(HEARTBEAT_SECONDS - 1))
        self._note(to, await self._transport.ping(to))
        await pause

    async def _send_waiting(self, to: Destination) -> None:
        pause = _FIRST_RETRY_SECONDS
        while waiting := self._outbox.next_for(to.id):
            alert = waiting.alert if to in self._state.removed else self._complete(waiting.alert)
            self._note(to, worked := await self._transport.send(to, alert))
            if worked:
                self._outbox.mark_sent(waiting, to.id)
                pause = _FIRST_RETRY_SECONDS
                continue
            for _ in range(pause):
                await asyncio.sleep(1)
                if self._outbox.next_for(to.id) is not waiting:  # An urgent one has come.
                    break
            pause = min(2 * pause, _LAST_RETRY_SECONDS)

    def _note(self, to: Destination, worked: bool) -> None:
        if not worked and to.id not in self._state.failing_since_ms:
            log.warning("the %s is failing; it will be tried again", to)
        self._outbox.note_attempt(to.id, worked=worked)
