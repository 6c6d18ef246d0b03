"""What the venue last said about the account, and for how long that is believed."""

from collections.abc import Iterable
from decimal import Decimal
from enum import StrEnum

from guardian.account.open_orders import OpenOrders
from guardian.clock import VenueClock
from mandate.markets import Markets, dex_of
from mandate.situation import Exposure, Leverage, MarketReading, RestingOrder
from mandate.terms import DAY_MS
from venue.catalog import Catalog, Perp
from venue.shapes import AccountState, Fill, LeverageSetting, Position

NEVER = float("-inf")
MAX_LAG_MS = 60_000  # No node of the venue is taken to lag further.


class Kind(StrEnum):
    MARK = "mark"  # Of a market.
    LEVERAGE = "leverage"  # Of a market.
    POSITIONS = "positions"  # Of a dex.
    ORDERS = "open orders"  # Of a dex.
    FILLS = "fills"
    CATALOG = "markets"
    AGENTS = "agents"


MAX_AGE_SECONDS = {
    Kind.MARK: 15,
    Kind.LEVERAGE: 120,
    Kind.POSITIONS: 15,
    Kind.ORDERS: 60,
    Kind.FILLS: 60,
    Kind.CATALOG: 3600,
    Kind.AGENTS: 60,
}


class Account:
    def __init__(self, address: str, clock: VenueClock) -> None:
        self.address = address
        self.clock = clock
        self.orders = OpenOrders(clock.elapsed)
        self.catalog: Catalog | None = None
        self.leverages: dict[str, Leverage] = {}
        self.leverage_changed: dict[str, bool] = {}  # By us, and not read over HTTP since.
        self.positions: dict[str, dict[str, Position]] = {}  # By dex, then by market.
        self.equity_usd: dict[str, Decimal] = {}  # By dex.
        self.agents: set[str] = set()
        self.fills_read_to_ms = 0
        self.last_marks: dict[str, Decimal] = {}
        self._positions_ms: dict[str, int] = {}
        self._realised_loss_usd: dict[int, Decimal] = {}  # By day.
        self._counted_fills: set[tuple[int, int, int | None]] = set()
        self._read_at: dict[tuple[Kind, str], float] = {}

    def stamp(self, kind: Kind, of: str, at: float) -> None:
        self._read_at[kind, of] = at

    def age(self, kind: Kind, of: str = "") -> float:
        return self.clock.elapsed() - self._read_at.get((kind, of), NEVER)

    def is_fresh(self, kind: Kind, of: str = "") -> bool:
        return self.age(kind, of) <= MAX_AGE_SECONDS[kind]

    def take_mark(self, coin: str, mark: Decimal | None, at: float) -> None:
        if mark is not None and mark > 0 and self._is_news(Kind.MARK, coin, at):
            self.last_marks[coin] = mark

    def take_leverage(self, coin: str, setting: LeverageSetting, at: float) -> None:
        if self._is_news(Kind.LEVERAGE, coin, at):
            self.leverages[coin] = Leverage(setting.value, setting.type == "cross")

    def confirm_leverage(self, coin: str, leverage: Leverage) -> None:
        self.leverages[coin], self.leverage_changed[coin] = leverage, True
        self.stamp(Kind.LEVERAGE, coin, self.clock.elapsed())

    def take_state(self, dex: str, state: AccountState, state_ms: int) -> bool:
        """Its age goes by the venue's own time on it. Returns whether a position changed."""
        if state_ms < self._positions_ms.get(dex, 0):
            return False
        at = self.clock.elapsed() - max(self.clock.now_ms() - state_ms, 0) / 1000
        before = {coin: held.szi for coin, held in self.positions.get(dex, {}).items()}
        now = self.positions[dex] = {p.position.coin: p.position for p in state.asset_positions}
        self._positions_ms[dex], self.equity_usd[dex] = state_ms, state.margin_summary.account_value
        self.stamp(Kind.POSITIONS, dex, at)
        for coin, held in now.items():
            self.take_leverage(coin, held.leverage, at - 1)  # A confirmed change outranks it.
        return before != {coin: held.szi for coin, held in now.items()}

    def take_fills(self, fills: Iterable[Fill]) -> None:
        for fill in fills:
            key = (fill.time, fill.oid, fill.tid)
            if fill.time >= self.fills_read_to_ms and key not in self._counted_fills:
                self._counted_fills.add(key)
                # A spot buy pays its fee in the token bought.
                in_base = fill.coin.startswith("@") or "/" in fill.coin
                paid_in_kind = in_base and fill.side == "B" and fill.fee_token != "USDC"
                loss = (fill.fee * fill.px if paid_in_kind else fill.fee) - fill.closed_pnl
                day = fill.time // DAY_MS
                self._realised_loss_usd[day] = self._realised_loss_usd.get(day, 0) + loss

    def close_fills_before(self, time_ms: int) -> None:
        """All fills before `time_ms` are counted, so they need not be told apart any more."""
        self.fills_read_to_ms = max(self.fills_read_to_ms, time_ms)
        self._counted_fills = {key for key in self._counted_fills if key[0] >= time_ms}

    def perps_in(self, markets: Markets) -> list[Perp]:
        perps = self.catalog.perps.values() if self.catalog else ()
        return [perp for perp in perps if perp.name in markets and not perp.delisted]

    def mark(self, coin: str) -> Decimal | None:
        return self.last_marks[coin] if self.is_fresh(Kind.MARK, coin) else None

    def loss_usd(self) -> Decimal | None:
        """Of the whole account: today's fees, less its closed PnL, plus open positions' losses."""
        if self.catalog is None or not self.is_fresh(Kind.FILLS):
            return None
        if not all(self.is_fresh(Kind.POSITIONS, dex) for dex in self.catalog.dexes):
            return None
        held = (position for dex in self.positions.values() for position in dex.values())
        realised = self._realised_loss_usd.get(self.clock.now_ms() // DAY_MS, Decimal(0))
        return realised - sum(min(position.unrealized_pnl, Decimal(0)) for position in held)

    def market(self, perp: Perp, targets: Iterable[int | str] = ()) -> MarketReading:
        """What the verdict reads. `targets` name the orders that the request would modify."""
        coin, mark = perp.name, self.mark(perp.name)
        leverage = self.leverages.get(coin)
        fresh = self.is_fresh(Kind.LEVERAGE, coin)
        modified = tuple(
            RestingOrder(
                oid=old.oid,
                cloid=old.cloid,
                is_buy=old.is_buy,
                counted_usd=old.value_usd(mark or Decimal(0)),
            )
            for old in map(self.orders.find, targets)
            if old and old.oid is not None and old.coin == coin
        )
        return MarketReading(
            name=coin,
            usdc_collateral=perp.usdc_collateral,
            mark=mark,
            leverage=leverage if fresh else None,
            last_known_leverage=None if fresh else leverage,
            exposure=None if mark is None else self._exposure(coin, mark),
            modified=modified,
        )

    def _exposure(self, coin: str, mark: Decimal) -> Exposure | None:
        dex = dex_of(coin)
        fresh = self.is_fresh
        if not (fresh(Kind.POSITIONS, dex) and fresh(Kind.ORDERS, dex) and fresh(Kind.CATALOG)):
            return None
        held, sides = self.positions[dex].get(coin), self.orders.open_usd(coin, mark)
        return Exposure(
            position_size=held.szi if held else Decimal(0),
            open_buys_usd=sides[True],
            open_sells_usd=sides[False],
        )

    def _is_news(self, kind: Kind, of: str, at: float) -> bool:
        """A slow answer must not undo what was learned since it was asked for."""
        if at < self._read_at.get((kind, of), NEVER):
            return False
        self.stamp(kind, of, at)
        return True
