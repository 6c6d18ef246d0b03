"""Turns what the venue's websocket pushes about the account into events."""

from collections.abc import Callable

import msgspec

from account import events
from account.clock import NEVER
from account.events import Kind
from account.shapes import (
    AccountState,
    AssetContext,
    AssetData,
    Fill,
    LedgerUpdate,
    OrderUpdate,
    TwapSlice,
    VenueOrder,
)
from guardian.live import LiveAccount
from venue.client import Venue
from venue.feed import Feed

_PUSH_PAUSE_SECONDS = 6  # The venue pushes the positions about every 5 s.
# A pushed list may be older than an order, which then has to be looked up. So few are taken.
_LIST_SECONDS = 30
_EVENTS = ("orderUpdates", "userFills", "userTwapSliceFills", "allDexsClearinghouseState")
TRANSFERS = "userNonFundingLedgerUpdates"


class _Push(msgspec.Struct, rename="camel"):
    coin: str = ""
    dex: str = ""
    user: str = ""
    ctx: AssetContext | None = None
    fills: list[Fill] = []
    twap_slice_fills: list[TwapSlice] = []
    clearinghouse_states: list[tuple[str, AccountState]] = []
    orders: list[VenueOrder] | None = None
    non_funding_ledger_updates: list[LedgerUpdate] = []


class AccountFeeds(Feed):
    def __init__(self, venue: Venue, live: LiveAccount) -> None:
        super().__init__(venue, self._take_push, self._reconnected)
        self._live = live
        self._pushed_ms: int | None = None  # The venue's time on the newest push that has one.
        self.connections = 0
        self.on_transfers: Callable[[str, list[LedgerUpdate]], None] = lambda user, rows: None
        for kind in _EVENTS:
            self.subscribe(kind, user=live.address)

    def _reconnected(self) -> None:
        """The venue does not replay missed order updates, so the open orders are read again."""
        if self.connections:
            for dex in self._live.account.positions:
                self._live.apply(events.Dated(Kind.ORDERS, dex, NEVER))
        self.connections += 1

    def _take_push(self, channel: str, data: msgspec.Raw) -> None:
        apply, at = self._live.apply, self._live.elapsed() - self._lag_seconds()
        if channel == "orderUpdates":
            for update in msgspec.json.decode(data, type=list[OrderUpdate]):
                apply(events.OrderChanged(update))
        elif channel == "activeAssetData":
            apply(events.LeverageRead(msgspec.json.decode(data, type=AssetData), at))
        elif channel == TRANSFERS:
            push = msgspec.json.decode(data, type=_Push)
            self.on_transfers(push.user.lower(), push.non_funding_ledger_updates)
        elif channel in (*_EVENTS, "activeAssetCtx", "openOrders"):
            push = msgspec.json.decode(data, type=_Push)
            if push.ctx:
                apply(events.Marks({push.coin: push.ctx}, at))
            if fills := push.fills + [piece.fill for piece in push.twap_slice_fills]:
                apply(events.Filled(fills))
            if push.clearinghouse_states:
                self._take_states(push.clearinghouse_states)
            is_due = self._live.account.age(Kind.ORDERS, push.dex) > _LIST_SECONDS
            if push.orders is not None and is_due:
                apply(events.OrdersListed(push.dex, push.orders, at))

    def _take_states(self, states: list[tuple[str, AccountState]]) -> None:
        """Of a venue's hundreds of dexes, only those that are counted, read or in use are kept."""
        account = self._live.account
        kept = account.settings.markets.dexes().union(account.positions)
        for dex, state in states:
            if state.time is None:  # It could be older than a fill, so HTTP must be asked.
                return
            if dex in kept or state.asset_positions:
                self._live.apply(events.Positions(dex, state, state.time))
            self._pushed_ms = min(max(state.time, self._pushed_ms or 0), account.clock.now_ms())
        self._live.apply(events.Dated(Kind.DEXES, "", self._live.elapsed()))

    def _lag_seconds(self) -> float:
        """Marks and leverage have no timestamp, so assume that they lag like pushes that do."""
        if self._pushed_ms is None:
            return 0
        age_ms = self._live.account.clock.now_ms() - self._pushed_ms
        return max(age_ms / 1000 - _PUSH_PAUSE_SECONDS, 0)
