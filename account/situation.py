"""Gathers what the verdict reads."""

from collections.abc import Mapping
from decimal import Decimal

import msgspec
from msgspec.structs import replace

from account.account import Account
from account.events import Kind
from account.exposure import market_reading, positions_usd
from account.losses import Losses
from account.open_orders import filled_or_open_usd
from account.ownership import backstops, foreign_orders, own_markets
from mandate.actions import Action, assets_of, changes_of, orders_of
from mandate.cover import Cover, StopRoom
from mandate.markets import Markets, dex_of
from mandate.senders import BACKSTOP, GUARDIAN
from mandate.situation import NO_USAGE, MarketReading, Situation, account_usage
from mandate.terms import DAY_MS


class Question(msgspec.Struct, frozen=True, kw_only=True):
    """A request, with what the journal and the venue have said of the orders that it names."""

    client: str
    action: Action  # Every order has a cloid.
    nonce: int | None = None
    expires_ms: int | None = None
    generated: frozenset[str] = frozenset()  # The cloids that the guardian gave it.
    senders: Mapping[str, str] = {}  # Who last sent each of its cloids, if anyone did.
    freed: frozenset[str] = frozenset()  # Of those, the ones whose last order ended unfilled.
    looked_up: frozenset[int | str] = frozenset()  # The targets that the venue was asked about.
    since_ms: int = 0  # When it came, by the venue's clock.
    is_disputed: bool = False  # Someone else may have changed a position just now.

    @property
    def opens(self) -> bool:
        return not all(order.reduce_only for order in orders_of(self.action))


def situation_of_client(account: Account, client: str, *, opens: bool = True) -> Situation:
    """What holds for any request of this client. An exit needs no count of losses or fills."""
    settings, journaled, now_ms = account.settings, account.journaled, account.clock.now_ms()
    each, terms = settings.limits(client).each, settings.terms
    is_limited = opens and (each["max_daily_loss_usd"] or each["max_loss_usd"])
    losses = account.losses.to_refuse() if is_limited else Losses(None, None)
    filled, client_filled = (
        _filled_or_open_usd(account, client) if opens and terms.format >= 2 else (None, None)
    )
    return Situation(
        now_ms=now_ms,
        frozen=settings.frozen,
        frozen_because=journaled.outside_trade if opens else None,
        client_frozen=client in settings.frozen_clients,
        unreadable=settings.problem or journaled.problem,
        policy=settings.policy.account,
        walls=settings.policy.walls_of(client),
        client_policy=settings.policy.of_client(client),
        usage=account_usage(journaled.usage, terms, now_ms, journaled.lost_ms),
        client_usage=journaled.usage.get(client, NO_USAGE),
        loss_usd=losses.today_usd if each["max_daily_loss_usd"] else None,
        term_loss_usd=losses.term_usd if each["max_loss_usd"] else None,
        count_is_lost=bool(each["max_loss_usd"]) and account.losses.is_lost(),
        is_stopped_out=bool(each["max_loss_usd"]) and account.losses.is_stopped_out(),
        is_backstop=client == BACKSTOP,
        filled_or_open_usd=filled,
        client_filled_or_open_usd=client_filled,
        taken_cloids=frozenset(),
        exit_markets=account.exit_markets,
        markets={},
        clock_error_ms=account.clock.error_ms(),
        request_nonce=None,
        request_expires_ms=None,
        own_cloids=frozenset(),
        foreign_orders=(),
        own_markets=Markets(),
    )


def situation_of(account: Account, asked: Question) -> Situation:
    client, action, settings = asked.client, asked.action, account.settings
    situation = situation_of_client(account, client, opens=asked.opens)
    given = [o for o in orders_of(action) if o.cloid and o.cloid not in asked.generated]
    known = {
        cloid: account.orders.is_taken(cloid)
        for cloid in (order.cloid or "" for order in given)
        if cloid in asked.senders or account.orders.is_taken(cloid)
    }
    opened = (order.cloid for order in given if order.cloid in known and not order.reduce_only)
    elsewhere_usd = None
    if asked.opens and settings.limits(client).each["max_position_total_usd"]:
        coins = [perp.name for perp in account.perps_of(action)]
        elsewhere_usd = positions_usd(account, settings.markets, without=coins)
    if situation.walls.own_exits and account.catalog:  # Without that, the verdict refuses it.
        situation = replace(
            situation,
            foreign_orders=foreign_orders(account, client, action, asked.senders, asked.looked_up),
            own_markets=own_markets(account, client, action),
        )
    elif client != GUARDIAN:
        situation = replace(situation, foreign_orders=backstops(account, action, asked.looked_up))
    markets = _markets(account, asked)
    read_ms = [account.positions_ms.get(dex, 0) for dex in closed_out_dexes(account, asked)]
    if asked.opens and situation.term_loss_usd is not None:
        situation = replace(situation, stop_room=stop_room(account, markets))
    return replace(
        situation,
        taken_cloids=frozenset(c for c in opened if c and (known[c] or c not in asked.freed)),
        markets=markets,
        is_closed_out=bool(read_ms) and min(read_ms) >= asked.since_ms,
        other_positions_usd=elsewhere_usd,
        request_nonce=asked.nonce,
        request_expires_ms=asked.expires_ms,
        # ccxt's modify resends the cloid of the live order.
        own_cloids=asked.generated.union(known if changes_of(action) else ()),
    )


def closed_out_dexes(account: Account, asked: Question) -> list[str]:
    """For stops after a close-out. Only a reading newer than the request shows them needless."""
    orders = orders_of(asked.action)
    is_stop = orders and all(order.reduce_only and order.kind.trigger for order in orders)
    if not is_stop or account.profit.close_out != "done":
        return []
    coins = [perp.name for perp in account.perps_of(asked.action)]
    return [] if any(map(account.likely_size, coins)) else sorted(set(map(dex_of, coins)))


def stop_room(account: Account, markets: Mapping[int, MarketReading | None]) -> StopRoom | None:
    """For openings in these markets, by the profit's worse end. None if no limit closes out."""
    if (limit_usd := account.settings.limits().close_out_usd) is None:
        return None
    stake = account.backstop.stake()

    def cover(coin: str, is_long: bool, mark: Decimal) -> Cover:
        side = stake.sides.get((coin, is_long))
        return side.nearest_cover if side else Cover(is_long, mark)

    covers = {
        asset: (cover(market.name, False, market.mark), cover(market.name, True, market.mark))
        for asset, market in markets.items()
        if market and market.mark
    }
    own_usd = sum(each.least_loss_usd() for two in covers.values() for each in two)
    return StopRoom(
        room_usd=limit_usd - stake.least_loss_usd() + own_usd - stake.doubt_usd,
        covers=covers,
        missing=tuple(sorted({coin for coin, _ in account.backstop.failures})),
    )


def _filled_or_open_usd(account: Account, client: str) -> tuple[Decimal, Decimal]:
    """Of the account, and of this client. The day on which a ledger was lost is spent."""
    orders, day = account.orders, account.clock.now_ms() // DAY_MS
    marks = {coin: account.last_mark(coin) for coin in {order.coin for order in orders.counted}}
    by_client = filled_or_open_usd(orders.counted, orders.filled_usd, day, marks)
    total = sum(by_client.values(), Decimal(0))
    if day <= account.journaled.lost_ms // DAY_MS:
        total = account.settings.terms.limits.max_daily_notional_usd
    return total, by_client.get(client, Decimal(0))


def _markets(account: Account, asked: Question) -> dict[int, MarketReading | None]:
    if account.catalog is None:
        return dict.fromkeys(assets_of(asked.action))
    targets, markets = [change.oid for change in changes_of(asked.action)], {}
    for perp in account.perps_of(asked.action):
        reading = market_reading(account, perp, targets)
        if not asked.opens:
            reading = replace(reading, mark=_exit_mark(account, perp.name))
        markets[perp.asset] = replace(reading, exposure=None) if asked.is_disputed else reading
    return {**markets}


def _exit_mark(account: Account, coin: str) -> Decimal | None:
    """A fresh position's value implies a mark, also in a market that has been quiet."""
    held, is_fresh = account.position(coin), account.is_fresh(Kind.POSITIONS, dex_of(coin))
    return account.exit_mark(coin) or (held.mark or None if held and is_fresh else None)
