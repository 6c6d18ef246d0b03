"""Takes what the venue's websocket pushes about the account."""

import msgspec

from account.clock import NEVER
from account.shapes import AccountState, AssetContext, AssetData, Fill, OrderUpdate, TwapSlice
from account.state import Account, Kind
from venue.client import Venue
from venue.feed import Feed

_PUSH_PAUSE_SECONDS = 6  # The venue pushes the positions about every 5 s.
_EVENTS = ("orderUpdates", "userFills", "userTwapSliceFills", "allDexsClearinghouseState")


class _Push(msgspec.Struct, rename="camel"):
    coin: str = ""
    ctx: AssetContext | None = None
    fills: list[Fill] = []
    twap_slice_fills: list[TwapSlice] = []
    clearinghouse_states: list[tuple[str, AccountState]] = []


class AccountFeeds(Feed):
    def __init__(self, venue: Venue, account: Account) -> None:
        super().__init__(venue, self._take_push, self._reconnected)
        self._account, self._clock = account, account.clock
        self._pushed_ms: int | None = None  # The venue's time on the newest push that has one.
        self._was_connected = False
        for kind in _EVENTS:
            self.subscribe(kind, user=account.address)

    def _reconnected(self) -> None:
        """The venue does not replay missed order updates, so the open orders are read again."""
        if self._was_connected:
            for dex in self._account.positions:
                self._account.stamp(Kind.ORDERS, dex, NEVER)
        self._was_connected = True

    def _take_push(self, channel: str, data: msgspec.Raw) -> None:
        account, at = self._account, self._clock.elapsed() - self._lag_seconds()
        if channel == "orderUpdates":
            for update in msgspec.json.decode(data, type=list[OrderUpdate]):
                account.orders.take_update(update)
        elif channel == "activeAssetData":
            asset = msgspec.json.decode(data, type=AssetData)
            account.take_leverage(asset.coin, asset.leverage, at)
            account.take_mark(asset.coin, asset.mark_px, at)
        elif channel in (*_EVENTS, "activeAssetCtx"):
            push = msgspec.json.decode(data, type=_Push)
            if push.ctx:
                account.take_context(push.coin, push.ctx, at)
            if fills := push.fills + [piece.fill for piece in push.twap_slice_fills]:
                account.take_fills(fills)
            if push.clearinghouse_states:
                self._take_states(push.clearinghouse_states)

    def _take_states(self, states: list[tuple[str, AccountState]]) -> None:
        """Of a venue's hundreds of dexes, only those that are read or in use are kept."""
        account = self._account
        for dex, state in states:
            if state.time is None:  # It could be older than a fill, so HTTP must be asked.
                return
            if dex in account.positions or state.asset_positions:
                account.take_state(dex, state, state.time)
            self._pushed_ms = min(max(state.time, self._pushed_ms or 0), self._clock.now_ms())
        account.stamp(Kind.DEXES, "", self._clock.elapsed())

    def _lag_seconds(self) -> float:
        """Marks and leverage have no timestamp, so assume that they lag like pushes that do."""
        if self._pushed_ms is None:
            return 0
        return max((self._clock.now_ms() - self._pushed_ms) / 1000 - _PUSH_PAUSE_SECONDS, 0)
