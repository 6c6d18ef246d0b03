"""Does what `plan` says. Each step is judged and journaled like any other action."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

import msgspec
from msgspec.structs import replace

from account import events
from account.account import LEVERAGE_WAIT_SECONDS
from account.at_stake import Key
from account.backstop import KeepStop
from account.events import Kind
from account.plan import CancelOrder, Chore, ClosePosition, LowerLeverage, ReadBack, plan
from account.shapes import Answer
from account.statuses import statuses_of
from guardian.live import LiveAccount
from guardian.readings.sync import AccountSync
from guardian.request import Request, Submit, refusal
from guardian.supervisor import Supervisor
from mandate.actions import (
    MAX_BATCH,
    Action,
    BatchModify,
    ByCloid,
    ByOid,
    Cancel,
    CancelByCloid,
    Change,
    Place,
    UpdateLeverage,
    assets_of,
)
from mandate.errors import MandateError, printable
from mandate.markets import dex_of
from mandate.senders import BACKSTOP, GUARDIAN
from venue.pauses import pauses

log = logging.getLogger(__name__)
TICK_SECONDS = 1  # It looks twice as often while it has chores, and at once if there is news.
# Each try uses one of the account's actions, which exits need. So the pauses after a chore grow,
# from the first to the longest of these, and what has failed very often is tried seldom.
PAUSE_SECONDS = {
    CancelOrder: (1, 30),
    ClosePosition: (0.5, 10),
    KeepStop: (0.5, 10),
    ReadBack: (0.5, 10),
    LowerLeverage: (5, 5),
}
_HOPELESS_TRIES, _HOPELESS_SECONDS = 40, 60
_COVER_SECONDS = 2  # The longest that an opening waits for an earlier stop to be answered.
_TURN_SECONDS = 1  # A repeat of the present leverage is an exit, so it cannot wait for long.


@dataclass(slots=True)
class _BackOff:
    pauses: Iterator[float]
    tries: int = 0
    due_at: float = 0
    job: asyncio.Task[None] | None = None


class Keeper:
    def __init__(
        self, submit: Submit, live: LiveAccount, sync: AccountSync, supervisor: Supervisor
    ) -> None:
        self._submit, self._live, self._sync, self._supervisor = submit, live, sync, supervisor
        self._back_offs: dict[tuple[type, object], _BackOff] = {}  # By what the chore is about.
        self._unwritten: set[Key] = set()  # The sides whose stop has not left this computer yet.
        self._stop_moved = asyncio.Event()
        self._leverage_turns: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def run(self) -> None:
        while True:
            self._live.has_news.clear()
            self.start_due()
            with suppress(TimeoutError):
                async with asyncio.timeout(TICK_SECONDS / 2 if self._back_offs else TICK_SECONDS):
                    await self._live.has_news.wait()

    def hurry(self) -> None:
        """Tries every chore again at once."""
        self._back_offs = {key: each for key, each in self._back_offs.items() if each.job}
        self.start_due()

    async def lower_leverage(self, most_by_coin: Mapping[str, int]) -> None:
        """Waits for the venue's answer, unless the same change failed a moment ago."""
        for coin, most in most_by_coin.items():
            self._live.apply(events.WantsLeverage(coin, most))
        self.start_due()
        back_offs = (self._back_offs.get((LowerLeverage, coin)) for coin in most_by_coin)
        if jobs := [each.job for each in back_offs if each and each.job]:
            await asyncio.wait(jobs, timeout=LEVERAGE_WAIT_SECONDS)

    async def until_covered(self) -> bool:
        """Whether every stop that the counted openings need has left for the venue."""
        if self._live.account.settings.limits().close_out_usd is None:
            return True
        with suppress(TimeoutError):
            async with asyncio.timeout(_COVER_SECONDS):
                while True:
                    self.start_due()
                    backstop = self._live.account.backstop
                    if backstop.failures or backstop.review.going:
                        break
                    if backstop.review.is_done and not self._unwritten:
                        return True
                    await self._stop_moved.wait()
        return False

    @asynccontextmanager
    async def turn_of(self, request: Request) -> AsyncIterator[None]:
        """Keeps a client's change of leverage apart from ours, which could undo it."""
        action, catalog = request.build(), self._live.account.catalog
        async with AsyncExitStack() as stack:
            is_change = isinstance(action, UpdateLeverage) and request.client != GUARDIAN
            if is_change and catalog and (asset := assets_of(action)[0]) in catalog.perps:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_TURN_SECONDS):
                        await stack.enter_async_context(self._leverage_turns[asset])
            yield

    def start_due(self) -> None:
        account = self._live.current()
        self._live.apply(events.ReviewStops())
        chores = {(type(chore), chore.subject): chore for chore in plan(account)}
        now = self._live.elapsed()
        self._back_offs = {
            key: each
            for key, each in self._back_offs.items()
            if key in chores or each.job or now < each.due_at
        }
        batches: defaultdict[tuple[str, bool], list[CancelOrder]] = defaultdict(list)
        moves: list[KeepStop] = []
        for key, chore in chores.items():
            back_off = self._back_offs.setdefault(key, _back_off(chore))
            if back_off.job or now < back_off.due_at:
                continue
            if isinstance(chore, CancelOrder):
                batches[chore.reason, chore.order.oid is None].append(chore)
            elif not isinstance(chore, KeepStop):
                self._start([chore], partial(self._do, chore, back_off.tries))
            elif chore.replaces is None or back_off.tries:  # After a failure the old may be gone.
                place = Place((chore.order,), "positionTpsl")
                self._start([chore], partial(self._keep_stops, [chore], place))
            else:
                moves.append(chore)
        if moves := moves[:MAX_BATCH]:
            changes = tuple(Change(chore.replaces or 0, chore.order) for chore in moves)
            self._start([*moves], partial(self._keep_stops, moves, BatchModify(changes, True)))
        for cancels in batches.values():
            for start in range(0, len(cancels), MAX_BATCH):
                batch = cancels[start : start + MAX_BATCH]
                self._start([*batch], partial(self._cancel, batch))

    def _start(self, chores: list[Chore], work: Callable[[], Awaitable[bool]]) -> None:
        """Each job runs by itself, so none holds up another. `work` says if it got anywhere."""

        async def run() -> None:
            has_progress = False
            try:
                has_progress = await work()
            finally:
                for chore in chores:
                    self._rest(chore, has_progress)

        job = self._supervisor.start("acting unasked", run, once=True)
        for chore in chores:
            self._back_offs[type(chore), chore.subject].job = job

    def _rest(self, chore: Chore, has_progress: bool) -> None:
        if has_progress:
            self._back_offs[type(chore), chore.subject] = _back_off(chore)
            return
        back_off = self._back_offs[type(chore), chore.subject]
        pause = next(back_off.pauses) if back_off.tries < _HOPELESS_TRIES else _HOPELESS_SECONDS
        back_off.job, back_off.tries = None, back_off.tries + 1
        back_off.due_at = self._live.elapsed() + pause

    async def _do(self, chore: ClosePosition | LowerLeverage | ReadBack, tries: int) -> bool:
        if isinstance(chore, ClosePosition):
            return await self._close(chore, tries)
        if isinstance(chore, LowerLeverage):
            return await self._lower(chore)
        await self._sync.fetch(chore.readings)
        if chore.coins:
            await self._sync.refresh_missing(chore.coins)
        return False

    async def _cancel(self, batch: list[CancelOrder]) -> bool:
        log.info("cancelling %d orders: %s", len(batch), batch[0].reason)
        oids = tuple(ByOid(c.perp.asset, c.order.oid) for c in batch if c.order.oid is not None)
        cloids = tuple(ByCloid(c.perp.asset, c.order.cloid or "") for c in batch)
        action = Cancel(oids) if len(oids) == len(batch) else CancelByCloid(cloids)
        await self._act(
            action, batch[0].reason, BACKSTOP if batch[0].reason == BACKSTOP else GUARDIAN
        )
        return False

    async def _close(self, chore: ClosePosition, tries: int) -> bool:
        [status] = statuses_of(await self._act(chore.action(tries), chore.reason), 1)
        error, coin = status.text if status.kind == "error" else None, chore.perp.name
        self._live.apply(events.Closed(coin, error))
        await self._sync.fetch([(Kind.POSITIONS, dex_of(coin))])
        return error is None

    async def _keep_stops(self, batch: list[KeepStop], action: Action) -> bool:
        sides = [chore.subject for chore in batch]
        self._unwritten.update(sides)
        try:
            is_optional = not any(chore.is_needed for chore in batch)
            request = self._request(action, BACKSTOP, BACKSTOP)
            on_written = partial(self._note_written, sides)
            answer = await self._send(
                replace(request, on_written=on_written, is_optional=is_optional)
            )
            statuses = statuses_of(answer, len(batch))
            for side, status in zip(sides, statuses, strict=True):
                is_taken = status.kind not in ("error", "unknown")
                error = None if is_taken else status.text or "the venue's answer was not understood"
                self._live.apply(events.StopAnswered(side, error))
            return all(status.kind not in ("error", "unknown") for status in statuses)
        finally:  # An opening, or the next stop, may have waited for this one.
            self._note_written(sides)
            self._live.has_news.set()

    def _note_written(self, sides: list[Key]) -> None:
        self._unwritten.difference_update(sides)
        self._stop_moved.set()
        self._stop_moved.clear()

    async def _lower(self, chore: LowerLeverage) -> bool:
        async with self._leverage_turns[chore.action.asset]:
            if chore not in plan(self._live.account):  # A client has changed it meanwhile.
                return True
            answer = await self._act(chore.action, "set-leverage")
        change = f"the leverage of {printable(chore.subject)} to {chore.action.leverage}x"
        if answer.status == "ok":
            log.info("lowered %s", change)
        else:
            log.warning("could not lower %s: %s", change, printable(str(answer.response)))
            await self._sync.fetch([(Kind.LEVERAGE, chore.subject)])  # It may be done all the same.
        return answer.status == "ok"

    def _request(self, action: Action, reason: str, sender: str = GUARDIAN) -> Request:
        return Request(
            client=sender,
            asked=msgspec.json.encode({"reason": reason}),
            build=lambda: action,
            vault_address=self._live.account.settings.terms.account,
        )

    async def _send(self, request: Request) -> Answer:
        try:
            return (await self._submit(request)).reply()
        except MandateError as error:
            return refusal(error)

    async def _act(self, action: Action, reason: str, sender: str = GUARDIAN) -> Answer:
        return await self._send(self._request(action, reason, sender))


def _back_off(chore: Chore) -> _BackOff:
    return _BackOff(pauses(*PAUSE_SECONDS[type(chore)], factor=1.5))
