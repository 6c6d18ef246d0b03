"""Where the account stands. `status`, the API and the alerts all show this one value."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Literal

import msgspec
from msgspec.structs import replace

from account.account import Account
from account.counted_order import ZERO, CountedOrder
from account.events import Kind
from account.exposure import exposure, held_mark, market_reading
from account.protection import StopLoss, protection
from account.shapes import Position
from account.situation import situation_of_client
from mandate.cover import Cover
from mandate.permission import ACCOUNT
from mandate.refusal import Rule
from mandate.senders import BACKSTOP
from mandate.situation import MarketReading, Situation
from mandate.terms import DAY_MS
from mandate.use import Use, sides_of, uses


class HeldPosition(msgspec.Struct, frozen=True, kw_only=True):
    market: str
    size: Decimal  # Negative for a short.
    mark: Decimal
    value_usd: Decimal
    entry_price: Decimal | None
    unrealised_usd: Decimal
    liquidation_price: Decimal | None
    backstop_price: Decimal | None  # Where the stop that the guardian keeps for it fires.
    is_counted: bool  # Whether it is in one of the agent's markets.
    # By the stop-losses that the venue shows, apart from the backstop. See `Protection`.
    stop_price: Decimal | None = None
    loss_at_stop_usd: Decimal | None = None
    uncovered_size: Decimal = ZERO
    stop_fell_short: bool = False  # A stop-loss has fired, and what it left open has no stop.


class BackstopAt(msgspec.Struct, frozen=True):
    market: str
    is_long: bool  # The side that it closes, which may so far be only resting openings.
    price: Decimal


class OpenOrder(msgspec.Struct, frozen=True, kw_only=True):
    market: str
    is_buy: bool
    size: Decimal  # What is left of it. An exit of size 0 follows the whole position.
    price: Decimal
    trigger_price: Decimal | None
    tpsl: Literal["tp", "sl"] | None
    reduce_only: bool
    client: str | None  # None if it did not go through this guardian.
    oid: int | None  # None until the venue has named it.
    cloid: str | None
    status: str | None = None  # The venue's word, once it has given one.
    filled: Decimal = ZERO
    filled_usd: Decimal | None = None  # None until all its fills have arrived.
    since_ms: int = 0
    place: tuple[int, int] | None = None  # Its journal entry, and its index there.
    whole_position: bool = False
    awaits_fill: bool = False  # The venue holds it back until its opening has filled in full.
    is_described: bool = True  # The feed does not say whether another's order is a stop.


class Standing(msgspec.Struct, frozen=True, kw_only=True):
    at_ms: int
    expires_ms: int
    uses: dict[str, Use]  # By the name of each limit that is in force and can be measured.
    # While this is False, the profit and the losses are those of the last reading that counted.
    is_loss_known: bool
    is_count_lost: bool  # Then the loss limit counts as reached.
    profit_usd: Decimal
    day_profit_usd: Decimal
    closes_out: bool  # Whether the loss limit closes the positions.
    close_out: Literal["under-way", "done"] | None
    counted_markets: list[str]
    positions: list[HeldPosition]
    orders: list[OpenOrder]
    backstops: list[BackstopAt]  # All that the venue holds.
    # These are None unless a limit closes out. The first is also None while a position has no stop,
    # and the second is 0 whenever the loss limit counts as reached.
    backstop_loss_usd: Decimal | None  # The loss that the limit would count if every stop fired.
    opening_room_usd: Decimal | None  # The largest opening at the mark that stops could cover.
    has_backstop_fired: bool  # Under the mandate in force.
    backstop_missing: list[str]  # The markets in which a stop has been lacking for 10 s.
    stoppages: dict[str, str]  # Each reason why no opening could pass now, by its code.
    equity_usd: dict[str, Decimal] = {}  # By dex. A unified account has the same in each.
    # By market: the short side and the long side, as the limits on positions count them.
    sides_usd: dict[str, tuple[Decimal, Decimal]] = {}


def standing(account: Account, client: str = ACCOUNT) -> Standing:
    """By this client's limits, or by those of the whole account."""
    limits, profit = account.settings.limits(client), account.profit
    now, last = situation_of_client(account, client), account.losses.to_act()
    losses = {"max_daily_loss_usd": now.loss_usd, "max_loss_usd": now.term_loss_usd}
    is_loss_known = all(usd is not None for name, usd in losses.items() if limits.each[name])
    measured = replace(
        now,
        loss_usd=last.today_usd if now.loss_usd is None else now.loss_usd,
        term_loss_usd=last.term_usd if now.term_loss_usd is None else now.term_loss_usd,
        markets={**(held := _held_markets(account))},
        other_positions_usd=ZERO if account.positions and account.catalog else None,
    )
    used, counted = uses(limits, measured), account.losses.markets
    profit_usd, is_today = account.losses.profit_usd(), profit.day >= now.now_ms // DAY_MS
    orders = open_orders(account)
    stops, at_stops_usd, room_usd = account.backstop.prices(), None, None
    if (limit_usd := limits.close_out_usd) is not None:
        stake = account.backstop.stake()
        at_stops_usd = usd if (usd := stake.loss_usd(stops)).is_finite() else None
        # A short is the side that can take less, since closing it costs more.
        spare_usd, at_mark = limit_usd - stake.least_loss_usd(), Decimal(1)
        room_usd = Cover(is_long=False, mark=at_mark).largest_opening(at_mark, spare_usd)
    if "max_loss_usd" in used and not used["max_loss_usd"].left:
        room_usd = ZERO
    return Standing(
        at_ms=now.now_ms,
        expires_ms=account.settings.terms.expires_ms,
        uses=used,
        is_loss_known=is_loss_known and profit_usd is not None,
        is_count_lost=now.count_is_lost,
        profit_usd=profit.profit_usd if profit_usd is None else profit_usd,
        day_profit_usd=profit.day_profit_usd if is_today else ZERO,
        closes_out=limits.close_out_usd is not None,
        close_out=profit.close_out,
        counted_markets=counted.items(),
        positions=[
            _position(account, position, orders)
            for dex in account.positions.values()
            for position in dex.values()
        ],
        orders=orders,
        backstops=[BackstopAt(*side, price) for side, price in sorted(stops.items())],
        backstop_loss_usd=at_stops_usd,
        opening_room_usd=room_usd,
        has_backstop_fired=account.settings.terms.nonce <= profit.fired_ms,
        backstop_missing=account.backstop.missing(),
        stoppages=_stoppages(account, now, used, is_loss_known),
        equity_usd={dex: account.balance_usd(dex) for dex in account.equity_usd},
        sides_usd={held[a].name: (usd[False], usd[True]) for a, usd in sides_of(held).items()},
    )


def open_orders(account: Account) -> list[OpenOrder]:
    waiting = account.orders.waiting_stops()
    return [open_order(account, o, o.cloid in waiting) for o in account.orders.unended()]


def open_order(account: Account, order: CountedOrder, awaits_fill: bool = False) -> OpenOrder:
    return OpenOrder(
        market=order.coin,
        is_buy=order.is_buy,
        size=order.left,
        price=order.price,
        trigger_price=order.trigger_price,
        tpsl=order.tpsl,
        reduce_only=order.reduce_only,
        client=order.client,
        oid=order.oid,
        cloid=order.cloid,
        status=order.status,
        filled=order.filled,
        filled_usd=order.heard_usd if order.heard == order.filled else None,
        since_ms=order.since_ms,
        place=order.place,
        whole_position=order.reduce_only and not order.size,
        awaits_fill=awaits_fill,
        is_described=account.orders.is_described(order),
    )


def stop_losses(orders: Iterable[OpenOrder], market: str, is_long: bool) -> list[StopLoss]:
    """Those among the orders that can close this side now. The backstop is not one of them."""
    exits = (
        o for o in orders if (o.market, o.is_buy, o.reduce_only) == (market, not is_long, True)
    )
    armed = (o for o in exits if o.tpsl == "sl" and o.status != "triggered" and not o.awaits_fill)
    return [
        StopLoss(o.trigger_price, o.size) for o in armed if o.trigger_price and o.client != BACKSTOP
    ]


def _position(account: Account, held: Position, orders: list[OpenOrder]) -> HeldPosition:
    shown = (order for order in orders if order.oid is not None)
    stops = protection(held.szi, held.entry_px, stop_losses(shown, held.coin, held.szi > 0))
    fill = account.stop_fill(held.coin)
    # A reading from before the fill still shows a position that the stop may have closed.
    is_left = fill and fill.start_position and fill.start_position + fill.change == held.szi
    return HeldPosition(
        market=held.coin,
        size=held.szi,
        mark=held.mark,
        value_usd=held.position_value,
        entry_price=held.entry_px,
        unrealised_usd=held.unrealized_pnl,
        liquidation_price=held.liquidation_px,
        backstop_price=account.backstop.prices().get((held.coin, held.szi > 0)),
        is_counted=held.coin in account.losses.markets,
        stop_price=stops.stop_price,
        loss_at_stop_usd=stops.loss_usd,
        uncovered_size=stops.uncovered,
        stop_fell_short=bool(is_left and stops.uncovered),
    )


def _held_markets(account: Account) -> dict[int, MarketReading]:
    """As the verdict would read them, but by the last readings, however old those are."""
    perps = account.catalog.by_name if account.catalog else {}
    markets = {}
    for coin in (coin for coin in account.coins_held(account.settings.markets) if coin in perps):
        prices = (order.price for order in account.orders.counted if order.coin == coin)
        mark = held_mark(account, coin) or account.last_mark(coin) or next(prices, ZERO)
        reading = market_reading(account, perps[coin])
        held, leverage = exposure(account, coin, mark), account.leverage(coin)
        markets[perps[coin].asset] = replace(reading, mark=mark, exposure=held, leverage=leverage)
    return markets


def _stoppages(
    account: Account, now: Situation, used: dict[str, Use], is_loss_known: bool
) -> dict[str, str]:
    mandate, fresh = account.settings.mandate, account.is_fresh
    spent = {name for name, use in used.items() if not use.left}
    is_unlisted = account.unlisted_key == mandate.terms.agent
    is_stale = not (is_loss_known and fresh(Kind.POSITIONS) and fresh(Kind.CATALOG))
    found = {
        Rule.MANDATE_EXPIRED: not mandate.in_force(now.now_ms) and "the mandate is not in force",
        Rule.FROZEN: (now.frozen and (now.frozen_because or "the owner has frozen trading"))
        or (now.client_frozen and "this client is frozen until the owner lifts that"),
        Rule.LOSS_LIMIT_REACHED: "max_loss_usd" in spent and "the loss limit is reached",
        "key-not-listed": is_unlisted and "the venue does not list this guardian's key",
        Rule.DAILY_ORDERS_SPENT: "max_daily_orders" in spent and "today's orders are spent",
        Rule.DAILY_NOTIONAL_SPENT: "max_daily_notional_usd" in spent and "today's total is spent",
        Rule.DAILY_LOSS_REACHED: "max_daily_loss_usd" in spent
        and "the daily loss limit is reached",
        Rule.STALE_DATA: is_stale and "no fresh readings from the venue",
        Rule.STATE_UNREADABLE: now.unreadable,
    }
    return {str(code): why for code, why in found.items() if isinstance(why, str)}
