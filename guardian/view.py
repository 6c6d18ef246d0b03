"""What an HTTP handler may know of the account. Each answer is a frozen value, as of the call."""

from collections.abc import Callable, Mapping
from decimal import Decimal
from types import MappingProxyType
from typing import NamedTuple

from account.account import Account
from account.catalog import Perp
from account.clock import NEVER
from account.counted_order import CountedOrder
from account.events import Kind
from account.shapes import AssetContext, Fill, VenueOrder
from account.standing import OpenOrder, open_order, open_orders
from mandate.markets import dex_of
from mandate.narrowing import Layers
from mandate.senders import BACKSTOP
from mandate.situation import Leverage
from mandate.terms import Terms


class Now(NamedTuple):
    ms: int  # By the venue's clock.
    elapsed: float
    lag_ms: int
    error_ms: int | None  # None until the venue has given its time.


class Quote(NamedTuple):
    mark: Decimal | None  # None unless it is fresh.
    exit_mark: Decimal | None
    last_mark: Decimal | None  # However old.
    context: AssetContext | None
    leverage: Leverage | None  # However old.


class Holding(NamedTuple):
    """A position for an exit to go by. Sizes are negative for a short."""

    size: Decimal  # The reading, with the fills that it may not include yet.
    entry_price: Decimal | None  # None unless the reading shows that very size.
    liquidation_price: Decimal | None
    owners_size: Decimal | None  # None unless the market is shared.
    most_sizes: tuple[Decimal, Decimal]  # The long and the short, if every opening has filled.
    closed_unshown: Decimal  # What exits are known to have closed, and `size` may still include.
    is_explained: bool


class View:
    def __init__(self, account: Callable[[], Account]) -> None:
        self.__account, self.address = account, account().address

    def now(self) -> Now:
        clock = self.__account().clock
        return Now(clock.now_ms(), clock.elapsed, clock.lag_ms(), clock.error_ms())

    def terms(self) -> Terms:
        return self.__account().settings.terms

    def limits(self, client: str) -> Layers:
        return self.__account().settings.limits(client)

    def perps(self) -> Mapping[str, Perp]:
        """By name. It is empty until the venue has listed its markets."""
        catalog = self.__account().catalog
        return MappingProxyType(catalog.by_name if catalog else {})

    def is_fresh(self, kind: Kind, of: str = "") -> bool:
        return self.__account().is_fresh(kind, of)

    def age(self, kind: Kind, of: str = "") -> float:
        return self.__account().age(kind, of)

    def quote(self, market: str) -> Quote:
        account = self.__account()
        marks = account.mark(market), account.exit_mark(market), account.last_mark(market)
        return Quote(*marks, account.context(market), account.leverages.get(market))

    def balance_usd(self, market: str) -> Decimal:
        return self.__account().balance_usd(dex_of(market))

    def close_out_room_usd(self) -> Decimal | None:
        """How much more may be lost before the close-out. None with no such limit or no reading."""
        account = self.__account()
        limit, profit = account.settings.limits().close_out_usd, account.losses.profit_usd()
        return None if limit is None or profit is None else max(limit + profit, Decimal(0))

    def holding(self, market: str) -> Holding:
        account = self.__account()
        size, read = account.likely_size(market), account.position(market)
        read = read if read and read.szi == size else None
        return Holding(
            size=size,
            entry_price=read.entry_px if read else None,
            liquidation_price=read.liquidation_px if read else None,
            owners_size=account.owners_size(market),
            most_sizes=(account.most_held(market, True), -account.most_held(market, False)),
            closed_unshown=account.unshown_exits(market, size < 0),
            is_explained=account.fills.explains(market),
        )

    def held_markets(self) -> frozenset[str]:
        return frozenset(coin for dex in self.__account().positions.values() for coin in dex)

    def is_traded(self, market: object) -> bool:
        """Whether an order or a fill may stand for a position that no reading shows yet."""
        account = self.__account()
        return market in (*account.fills.markets, *(o.coin for o in account.orders.counted))

    def moved_at(self, dex: str) -> float:
        """When an order there last filled or may have, by `elapsed`."""
        return self.__account().orders.moved_at.get(dex, NEVER)

    def still_since_ms(self) -> int | None:
        """The time of the last fill, or None while an opening may fill."""
        account = self.__account()
        is_still = all(order.reduce_only for order in account.orders.counted)
        return max(account.fills.counted.values(), default=0) if is_still else None

    def last_fills(self) -> tuple[Fill, ...]:
        """The newest in each market."""
        return tuple(self.__account().last_fills.values())

    def orders(self) -> tuple[OpenOrder, ...]:
        """Those that rest, or are on their way."""
        return tuple(open_orders(self.__account()))

    def order(self, oid: int) -> OpenOrder | None:
        """It may have ended lately."""
        order = (account := self.__account()).orders.named(oid)
        return open_order(account, order) if order else None

    def doubted_markets(self) -> tuple[str, ...]:
        """Those with an order that the venue has yet to be asked about."""
        return tuple(order.coin for order in self.__account().orders.doubted)

    def client_of(self, name: int | str) -> str | None:
        """Who placed this open or recent order, if it went through this guardian."""
        return self.__account().orders.client_of(name)

    def is_backstop(self, row: VenueOrder) -> bool:
        """An old one without a cloid is known only by its oid."""
        account = self.__account()
        return account.backstop.is_one(row) or account.orders.client_of(row.oid) == BACKSTOP

    def as_listed(self, rows: list[VenueOrder]) -> tuple[OpenOrder, ...]:
        """Orders as the venue has just given them, whatever the account knows of them."""
        account, found = self.__account(), []
        waiting = account.orders.waiting_stops()
        for row in rows:
            order = CountedOrder.seen(row)
            order.left, order.oid = row.sz, row.oid
            found.append(open_order(account, order, row.cloid in waiting))
        return tuple(found)
