"""What the venue last said about the account, and how long each reading stays fresh."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

from account.catalog import Catalog, Perp
from account.clock import MAX_LAG_MS, NEVER, VenueClock
from account.counted_order import ZERO
from account.events import Kind
from account.fills import FillHistory
from account.open_orders import OpenOrders
from account.profit import Profit
from account.shapes import AccountState, AssetContext, Book, Fill, LeverageSetting, Position
from mandate.errors import printable
from mandate.markets import Markets, dex_of
from mandate.situation import Leverage
from mandate.terms import DAY_MS, iso_time, plain

MAX_AGE_SECONDS = {
    Kind.MARK: 15,
    Kind.CONTEXT: 60,
    Kind.LEVERAGE: 120,
    Kind.POSITIONS: 15,
    Kind.ORDERS: 60,
    Kind.FILLS: 60,
    Kind.TWAP_FILLS: 60,
    Kind.FUNDING: 60,  # This applies only until a read has included the present hour's payment.
    Kind.DEXES: 10**9,  # Read once. After that, a fill shows each new one.
    Kind.CATALOG: 3600,
    Kind.AGENTS: 60,
    Kind.ALLOWANCE: 120,
    Kind.TIME: 3600,
    Kind.BALANCE: 15,
}
_STALL_SECONDS = 10  # Positions are pushed every 5 s, or else asked for every 7 s.
_CONFIRMED_SECONDS = 0.5
FOR_THE_LOSS = (Kind.FILLS, Kind.TWAP_FILLS, Kind.DEXES)


class Note(NamedTuple):
    """Something that happened to the account, and belongs in the journal."""

    event: str
    detail: str


class State:
    def __init__(self, address: str, clock: VenueClock) -> None:
        self.address, self.clock, self.started_at = address, clock, clock.elapsed
        self.orders, self.fills, self.profit = OpenOrders(self.clock), FillHistory(), Profit()
        self.catalog: Catalog | None = None
        self.catalog_dexes: frozenset[str] = frozenset()  # Those that this run has asked for.
        self.leverages: dict[str, Leverage] = {}
        self.positions: dict[str, dict[str, Position]] = {}  # By dex, then by market.
        self.positions_ms: dict[str, int] = {}  # The venue's time on them, by dex.
        self.positions_asked_at: dict[str, float] = {}  # When their last answer was asked for.
        self.last_fills: dict[str, Fill] = {}  # By market.
        self.equity_usd: dict[str, Decimal] = {}  # By dex.
        self.unified_usd: Decimal | None = None  # If set, it takes the place of them all.
        self.unlisted_key: str | None = None  # Ours, if the venue's last list of agents lacked it.
        # For whoever keeps the account: what to journal, and whether to store it without delay.
        self.notes: list[Note] = []
        self.is_unsaved = False
        self._marks: dict[str, Decimal] = {}
        self._arrived_marks: dict[str, tuple[Decimal, float]] = {}
        self._dated_prices: dict[str, tuple[Decimal, int, float]] = {}
        self._contexts: dict[str, AssetContext] = {}
        self._leverages_sent: dict[str, tuple[Leverage, float]] = {}
        self._confirmed_at: dict[str, float] = {}  # When the venue last took a leverage of ours.
        self._advanced_at: dict[str, float] = {}  # When newer positions last arrived, by dex.
        self._read_at: dict[tuple[Kind, str], float] = {}

    def note(self, event: str, detail: str) -> None:
        self.notes.append(Note(event, detail))
        self.is_unsaved = True

    def stamp(self, kind: Kind, of: str, at: float) -> None:
        self._read_at[kind, of] = at

    def age(self, kind: Kind, of: str = "") -> float:
        if kind is Kind.FUNDING:
            return self.profit.funding_age_seconds(self.clock.now_ms())
        return self.clock.elapsed - self._read_at.get((kind, of), NEVER)

    def is_fresh(self, kind: Kind, of: str = "") -> bool:
        if kind is Kind.POSITIONS:  # These carry the venue's time, which is what counts.
            age_ms = self.clock.now_ms() + self.clock.doubt_ms() - self.positions_ms.get(of, 0)
            return age_ms <= MAX_AGE_SECONDS[kind] * 1000
        return self.age(kind, of) <= MAX_AGE_SECONDS[kind]

    def is_stalled(self, dex: str) -> bool:
        """Whether newer positions have stopped arriving. Those that only lag keep arriving."""
        return self.clock.elapsed - self._advanced_at.get(dex, self.started_at) > _STALL_SECONDS

    def was_just_read(self, dex: str) -> bool:
        is_checked = self.positions_ms.get(dex, -1) == self.fills.last_reading_ms.get(dex)
        return is_checked and not self.is_stalled(dex)

    def take_time(self, venue_ms: int) -> None:
        if self.clock.confirm(venue_ms):
            self.stamp(Kind.TIME, "", self.clock.elapsed)

    def _forget_the_future(self) -> None:
        """A reading with a wrong date would hide each true one until that date came."""
        now_ms, read_ms = self.clock.now_ms(), max(self.fills.last_reading_ms.values(), default=0)
        if self.is_fresh(Kind.TIME) and read_ms > max(now_ms, self.clock.wall_ms) + MAX_LAG_MS:
            self.positions_ms = dict.fromkeys(self.positions_ms, 0)
            self.fills.go_back_to(now_ms - MAX_LAG_MS)
            self.profit.go_back_to(now_ms)

    def take_mark(self, coin: str, mark: Decimal | None, at: float) -> None:
        if mark is not None and mark > 0:
            self._arrived_marks[coin] = mark, self.clock.elapsed
            if self._is_news(Kind.MARK, coin, at):
                self._marks[coin] = mark

    def stand_in_mark(self, coin: str) -> Decimal | None:
        """While the positions do not arrive, the mark that arrived last, however it lags."""
        mark, at = self._arrived_marks.get(coin, (None, NEVER))
        is_recent = self.clock.elapsed - at <= _STALL_SECONDS
        return mark if is_recent and self.is_stalled(dex_of(coin)) else None

    def take_book(self, coin: str, book: Book) -> None:
        if all(book.levels):
            middle = (book.levels[0][0].px + book.levels[1][0].px) / 2
            self._dated_prices[coin] = middle, book.time, self.clock.elapsed

    def dated_price(self, coin: str, since_ms: int) -> Decimal | None:
        """The middle of a book that has just arrived, unless it is from before this time."""
        price, at_ms, at = self._dated_prices.get(coin, (None, 0, NEVER))
        return price if at_ms >= since_ms and self.clock.elapsed - at <= _STALL_SECONDS else None

    def take_context(self, coin: str, context: AssetContext, at: float) -> None:
        self.take_mark(coin, context.mark_px, at)
        if self._is_news(Kind.CONTEXT, coin, at):
            self._contexts[coin] = context

    def context(self, coin: str) -> AssetContext | None:
        return self._contexts[coin] if self.is_fresh(Kind.CONTEXT, coin) else None

    def funding_rate(self, coin: str) -> Decimal:
        """The last that was seen, however old."""
        return (self._contexts[coin].funding or ZERO) if coin in self._contexts else ZERO

    def take_leverage(self, coin: str, setting: LeverageSetting, at: float) -> None:
        # The opening that waited for a change must not meet a reading that lags behind it.
        is_too_soon = self.clock.elapsed - self._confirmed_at.get(coin, NEVER) < _CONFIRMED_SECONDS
        is_higher = coin in self.leverages and setting.value > self.leverages[coin].value
        if not (is_too_soon and is_higher) and self._is_news(Kind.LEVERAGE, coin, at):
            self.leverages[coin] = Leverage(setting.value, setting.type == "cross")

    def sent_leverage(self, coin: str, leverage: Leverage, *, confirmed: bool) -> None:
        """A reading may lag behind our own change, so for a while the higher of the two counts."""
        now, earlier = self.clock.elapsed, self.leverage_in_doubt(coin)
        if confirmed:
            self.leverages[coin] = leverage
            self.stamp(Kind.LEVERAGE, coin, now)
            self._confirmed_at[coin] = now
        elif earlier and earlier.value > leverage.value:
            leverage = earlier
        self._leverages_sent[coin] = leverage, now + 2 * MAX_LAG_MS / 1000

    def leverage_in_doubt(self, coin: str) -> Leverage | None:
        sent, until = self._leverages_sent.get(coin, (None, NEVER))
        return sent if self.clock.elapsed < until else None

    def take_state(self, dex: str, state: AccountState, state_ms: int) -> None:
        self._forget_the_future()
        is_believed = self.clock.report(state_ms)
        if not is_believed or self.clock.is_ahead_of(state_ms):
            self.stamp(Kind.TIME, "", NEVER)  # Either this reading or our clock is wrong.
        if not is_believed or state_ms < self.positions_ms.get(dex, 0):
            return
        at = self.clock.elapsed - (self.clock.now_ms() - state_ms) / 1000
        if state_ms > self.positions_ms.get(dex, 0):
            self._advanced_at[dex] = self.clock.elapsed
        self.positions[dex], self.positions_ms[dex] = state.positions, state_ms
        self.equity_usd[dex] = state.margin_summary.account_value
        self.stamp(Kind.POSITIONS, dex, at)
        for coin, held in self.positions[dex].items():
            # Dated a second earlier, so that a confirmed change of leverage wins over it.
            self.take_leverage(coin, held.leverage, at - 1)
        self._explain(dex)

    def balance_usd(self, dex: str) -> Decimal:
        """What backs an order there. In a standard account each dex has a balance of its own."""
        return self.equity_usd.get(dex, ZERO) if self.unified_usd is None else self.unified_usd

    def take_fills(self, fills: Sequence[Fill]) -> list[Fill]:
        """Returns those that are new."""
        self.orders.take_fills(new := self.fills.take(fills))
        for fill in fills:
            self.last_fills[fill.coin] = max(fill, self.last_fills.get(fill.coin, fill), key=_turn)
        for dex in self.positions:
            self._explain(dex)
        return new

    def listed(self, dexes: Iterable[str]) -> list[str]:
        """Those of these dexes that the venue has. Only the first is known without its list."""
        return sorted(set(dexes).intersection(self.catalog.dexes if self.catalog else [""]))

    def is_read(self, dexes: Iterable[str]) -> bool:
        """Whether the positions and the open orders of each of these dexes are fresh."""
        known = self.listed(dexes) if self.catalog else dexes
        return all(self.is_fresh(k, dex) for dex in known for k in (Kind.POSITIONS, Kind.ORDERS))

    def has_positions_since(self, dex: str, since: float) -> bool:
        """Whether the positions are fresh, and were asked for or made after this `elapsed`."""
        dated_at = self.clock.elapsed - self.age(Kind.POSITIONS, dex)
        is_newer = max(self.positions_asked_at.get(dex, NEVER), dated_at) >= since
        return is_newer and self.is_fresh(Kind.POSITIONS, dex)

    def dexes_in_use(self) -> set[str]:
        """Those where the account has a position, or a fill that no reading includes yet."""
        held = (dex for dex, positions in self.positions.items() if positions)
        return {"", *held, *map(dex_of, self.fills.markets)}

    def perps_in(self, markets: Markets) -> list[Perp]:
        perps = self.catalog.perps.values() if self.catalog else ()
        return [perp for perp in perps if perp.name in markets and not perp.delisted]

    def position(self, coin: str) -> Position | None:
        return self.positions.get(dex_of(coin), {}).get(coin)

    def likely_size(self, coin: str) -> Decimal:
        """For closing a position: the reading, with the fills that it may not include yet."""
        held, reading_ms = self.position(coin), self.positions_ms.get(dex_of(coin), 0)
        later = (f for f in self.fills.later_fills() if f.coin == coin and f.time >= reading_ms)
        size = (held.szi if held else ZERO) + sum(fill.change for fill in later)
        # After a restart, a lagging reading can be older than the last one that the ledger holds.
        if reading_ms < self.fills.last_reading_ms.get(dex_of(coin), 0):
            size = self.fills.size_by_fills(coin) or size
        ours = (o for o in self.orders.counted if o.coin == coin and not o.reduce_only)
        more = sum(o.only_answered * (1 if o.is_buy else -1) for o in ours)
        # The venue reduces a close that is larger than the position.
        return size + more if size * more >= 0 else size

    def most_held(self, coin: str, is_long: bool) -> Decimal:
        """The size on this side, if every opening that no reading includes has filled."""
        orders = (o for o in self.orders.counted if o.coin == coin and o.is_buy == is_long)
        likely = max(self.likely_size(coin) * (1 if is_long else -1), ZERO)
        return likely + sum(order.most - order.shown for order in orders if order.is_unshown)

    def unshown_exits(self, coin: str, is_buy: bool) -> Decimal:
        """What exits are known to have closed, which `likely_size` may still include."""
        exits = (o for o in self.orders.counted if o.coin == coin and o.reduce_only)
        return sum((o.only_answered for o in exits if o.is_buy == is_buy), ZERO)

    def leverage(self, coin: str) -> Leverage | None:
        """The last that was read, however old, or a higher one that was sent since."""
        read, sent = self.leverages.get(coin), self.leverage_in_doubt(coin)
        return sent if read and sent and sent.value > read.value else read

    def mark(self, coin: str) -> Decimal | None:
        return self._marks[coin] if self.is_fresh(Kind.MARK, coin) else None

    def exit_mark(self, coin: str) -> Decimal | None:
        """For an exit's price. A mark carries no time, so a fresh position must bear it out."""
        mark, held = self.mark(coin), self.position(coin)
        if not (mark and self.is_fresh(Kind.POSITIONS, dex_of(coin))):
            return None
        more_lenient = min if held and held.szi > 0 else max
        return more_lenient(mark, held.mark) if held and held.mark else mark

    def last_mark(self, coin: str) -> Decimal | None:
        """The newest mark, however old. An exit has to go out even if none is fresh."""
        held, is_newer = (
            self.position(coin),
            self.age(Kind.POSITIONS, dex_of(coin)) < self.age(Kind.MARK, coin),
        )
        newest = self.mark(coin) or (held.mark if held and is_newer else self._marks.get(coin))
        stored = self.fills.markets.get(coin)  # An earlier run's, just after a start.
        return newest or (stored.mark if stored else None)

    def is_whole(self, markets: Markets | None = None) -> bool:
        """Whether the readings are fresh, and the fills explain the positions in these markets."""
        dexes = self.dexes_in_use() & ({"", *markets.dexes()} if markets else self.dexes_in_use())
        checked_ms = self.fills.last_reading_ms
        return (
            all(self.is_fresh(kind) for kind in FOR_THE_LOSS)
            and all(self.is_fresh(Kind.POSITIONS, dex) for dex in dexes)
            and all(checked_ms.get(dex) == at_ms for dex, at_ms in self.positions_ms.items())
            and not self.misses_fills(markets)
        )

    def misses_fills(self, markets: Markets | None = None) -> bool:
        checked_from_ms = self.fills.first_reading_ms.get("", 0)
        return not self.fills.is_whole(markets) or self.orders.awaits_fills(checked_from_ms)

    def coins_held(self, markets: Markets) -> list[str]:
        """Those of `markets` with a position, an order that counts, or a recent fill."""
        coins = {coin for positions in self.positions.values() for coin in positions}
        coins |= {*self.fills.markets, *(order.coin for order in self.orders.counted)}
        return sorted(coin for coin in coins if coin in markets)

    def loss_usd(self, *, at_reading: bool = False) -> Decimal | None:
        """Of the whole account: today's fees, less its closed PnL, plus open positions' losses.

        `at_reading` leaves out the fills that are newer than the positions.
        """
        if not self.is_whole():
            return None
        day = self.clock.now_ms() // DAY_MS
        loss = self.fills.loss_by_day.get(day, ZERO)
        if at_reading:
            loss -= sum(f.loss_usd for f in self.fills.later_fills() if f.time // DAY_MS == day)
        for held in (position for dex in self.positions.values() for position in dex.values()):
            # What a newer fill has closed is in the closed PnL, and must not count twice.
            size = held.szi if at_reading else self.fills.size_by_fills(held.coin) or ZERO
            loss -= min(held.unrealized_pnl, ZERO) * min(max(size / held.szi, ZERO), Decimal(1))
        return loss

    def _explain(self, dex: str) -> None:
        at_ms, positions = self.positions_ms[dex], self.positions[dex]
        # After a start, a reading can be older than the last one that the ledger holds.
        is_checked = at_ms >= self.fills.last_reading_ms.get(dex, 0)
        if is_checked:
            self.fills.explain(dex, positions, at_ms, self._trade_prices(dex))
            self._book_gaps(dex)
        ordered = {order.coin for order in self.orders.counted} if is_checked else ()
        self.orders.take_reading(dex, at_ms, set(filter(self.fills.explains, ordered)))

    def _trade_prices(self, dex: str) -> dict[str, list[Decimal]]:
        """By market: besides its position's marks, where a missing fill may have been made."""
        orders, is_listed = self.orders, self.is_fresh(Kind.ORDERS, dex)
        suspects = {o for o in orders.counted if o.filled > o.heard or o in orders.doubted}
        suspected = {order.coin for order in suspects}
        coins = {
            coin for coin in (*self.fills.markets, *self.positions[dex]) if dex_of(coin) == dex
        }
        prices = {coin: [mark] if (mark := self.mark(coin)) else [] for coin in coins}
        for order in (order for order in orders.counted if order.coin in coins):
            if order in suspects or not (is_listed or order.coin in suspected):
                prices[order.coin].append(order.trade_price)
        return prices

    def _book_gaps(self, dex: str) -> None:
        # A gap is booked only while the venue is answering requests for the missing fills.
        if self.is_fresh(Kind.FILLS) and self.is_fresh(Kind.TWAP_FILLS):
            for coin in [coin for coin in self.fills.overdue() if dex_of(coin) == dex]:
                gap = self.fills.close_gap(coin, self.position(coin))
                self.note(
                    "fills-missing",
                    f"the venue lists no fills that explain the position in {printable(coin, 40)}"
                    f" at {iso_time(gap.to_ms)}; a change of {plain(gap.size)} is booked as a loss"
                    f" of {gap.loss_usd:.2f} USD",
                )

    def _is_news(self, kind: Kind, of: str, at: float) -> bool:
        """A slow answer must not undo what was learned since it was asked for."""
        if at < self._read_at.get((kind, of), NEVER):
            return False
        self.stamp(kind, of, at)
        return True


def _turn(fill: Fill) -> tuple[int, Decimal]:
    """Of one order's fills in the same millisecond, each starts where the one before ended."""
    return fill.time, (fill.start_position or ZERO) * (1 if fill.side == "B" else -1)
