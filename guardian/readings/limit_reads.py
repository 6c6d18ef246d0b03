"""The reads that a close-out depends on. They go on when the share of the budget is spent."""

import asyncio
from collections.abc import Collection
from decimal import Decimal

from account.clock import NEVER
from account.state import Kind
from account.unread import needs_dated_price, unread_coins
from account.valuation import held_coins
from agentkey.clients import GUARDIAN
from guardian.readings.reader import Reader
from guardian.settings import OwnerSettings
from mandate.markets import dex_of

# While a move of this size would reach the limit that closes out, positions are read more often.
_NEAR_PERCENT = 3
_DOUBT_PERCENT = 20  # How much worse than its best a missing fill may well have been.
# The pause between two reads of one kind. Several dexes or markets take turns.
_NEAR_SECONDS, _STALLED_SECONDS, _MISSING_FILLS_SECONDS = 1.5, 2.5, 10


class LimitReads:
    def __init__(self, reader: Reader, settings: OwnerSettings) -> None:
        self._reader, self._account, self._settings = reader, reader.account, settings
        self._started_at: dict[tuple[Kind, str], float] = {}

    def start_due(self) -> list[asyncio.Task[None]]:
        account, reader = self._account, self._reader
        limit_usd = self._settings.limits(GUARDIAN).close_out_usd
        if limit_usd is None or account.profit.close_out == "done":
            return []
        held = [position for position in map(account.position, held_coins(account)) if position]
        move_usd = sum((each.position_value for each in held), Decimal(0)) * _NEAR_PERCENT / 100
        room_usd = limit_usd + account.profit.profit_usd
        is_near, unread = room_usd < move_usd, unread_coins(account)
        stalled = set(map(dex_of, unread))
        watched = stalled | {dex_of(position.coin) for position in held if is_near}
        dexes = self._due(Kind.POSITIONS, watched, _STALLED_SECONDS if stalled else _NEAR_SECONDS)
        # A position may have been opened where the last reading showed none.
        unseen = {dex for dex in self._counted_dexes() - watched if account.is_stalled(dex)}
        dexes += self._due(Kind.POSITIONS, unseen, _STALLED_SECONDS)
        undated = [coin for coin in unread if needs_dated_price(account, coin)]
        books = self._due(Kind.BOOK, undated, _NEAR_SECONDS)
        reads = [reader.read_positions_for_exit(dex, is_paced=True) for dex in dexes]
        reads += map(reader.read_book_for_exit, books)
        # A missing fill counts at its best, which may be all that keeps the loss under the limit.
        is_missing = not account.fills.is_whole(account.profit.markets)
        may_be_reached = room_usd < move_usd + self._unexplained_usd() * _DOUBT_PERCENT / 100
        if is_missing and may_be_reached and self._due(Kind.FILLS, [""], _MISSING_FILLS_SECONDS):
            reads.append(reader.read_fills_for_exit())
        return reads

    def _unexplained_usd(self) -> Decimal:
        """The value of the positions that have changed by fills that are missing."""
        markets = (self._account.fills.markets[coin] for coin in held_coins(self._account))
        return sum((abs(each.cost_usd) for each in markets if each.doubted_ms), Decimal(0))

    def _counted_dexes(self) -> frozenset[str]:
        account, signed = self._account, self._settings.mandate.terms.limits.markets
        listed = account.catalog.dexes if account.catalog else [""]
        return (account.profit.markets.dexes() | signed.dexes()).intersection(listed)

    def _due(self, kind: Kind, names: Collection[str], seconds_each: float) -> list[str]:
        now = self._account.clock.elapsed()
        until = now - seconds_each * len(names)
        due = [name for name in sorted(names) if self._started_at.get((kind, name), NEVER) <= until]
        self._started_at |= {(kind, name): now for name in due}
        return due
