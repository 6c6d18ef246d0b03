"""Where the account stands. `status`, the API and the alerts all show this one value."""

from decimal import Decimal
from typing import Literal

import msgspec
from msgspec.structs import replace

from account.account import Account
from account.counted_order import ZERO, CountedOrder
from account.events import Kind
from account.exposure import exposure, held_mark, market_reading
from account.situation import situation_of_client
from mandate.permission import ACCOUNT
from mandate.refusal import Rule
from mandate.situation import MarketReading, Situation
from mandate.terms import DAY_MS
from mandate.use import Use, uses


class HeldPosition(msgspec.Struct, frozen=True, kw_only=True):
    market: str
    size: Decimal  # Negative for a short.
    mark: Decimal
    value_usd: Decimal
    entry_price: Decimal | None
    unrealised_usd: Decimal
    liquidation_price: Decimal | None
    is_counted: bool  # Whether it is in one of the agent's markets.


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


class Standing(msgspec.Struct, frozen=True, kw_only=True):
    at_ms: int
    uses: dict[str, Use]  # By the name of each limit that is in force and can be measured.
    # While this is False, the profit and the losses are those of the last reading that counted.
    is_loss_known: bool
    profit_usd: Decimal
    day_profit_usd: Decimal
    close_out: Literal["under-way", "done"] | None
    counted_markets: list[str]
    positions: list[HeldPosition]
    orders: list[OpenOrder]
    stoppages: dict[str, str]  # Each reason why no opening could pass now, by its code.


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
        markets=_held_markets(account),
        other_positions_usd=ZERO if account.positions and account.catalog else None,
    )
    used, counted = uses(limits, measured), account.losses.markets
    profit_usd, is_today = account.losses.profit_usd(), profit.day >= now.now_ms // DAY_MS
    return Standing(
        at_ms=now.now_ms,
        uses=used,
        is_loss_known=is_loss_known and profit_usd is not None,
        profit_usd=profit.profit_usd if profit_usd is None else profit_usd,
        day_profit_usd=profit.day_profit_usd if is_today else ZERO,
        close_out=profit.close_out,
        counted_markets=counted.items(),
        positions=[
            HeldPosition(
                market=held.coin,
                size=held.szi,
                mark=held.mark,
                value_usd=held.position_value,
                entry_price=held.entry_px,
                unrealised_usd=held.unrealized_pnl,
                liquidation_price=held.liquidation_px,
                is_counted=held.coin in counted,
            )
            for dex in account.positions.values()
            for held in dex.values()
        ],
        orders=[open_order(order) for order in account.orders.unended()],
        stoppages=_stoppages(account, now, used, is_loss_known),
    )


def open_order(order: CountedOrder) -> OpenOrder:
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
    )


def _held_markets(account: Account) -> dict[int, MarketReading | None]:
    """As the verdict would read them, but by the last readings, however old those are."""
    perps = account.catalog.by_name if account.catalog else {}
    markets: dict[int, MarketReading | None] = {}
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
    is_unlisted = fresh(Kind.AGENTS) and mandate.terms.agent.lower() not in account.agents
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
