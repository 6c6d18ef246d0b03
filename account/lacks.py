"""Which readings the account lacks: to stay fresh, to close out in time, and for a request."""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import NamedTuple

from account.account import Account
from account.counted_order import CountedOrder
from account.events import Kind
from account.ownership import may_lack_old_orders
from account.settings import STOPPING
from account.situation import Question
from account.state import FOR_THE_LOSS, MAX_AGE_SECONDS
from account.unread import needs_dated_price, unread_coins
from account.valuation import held_coins
from mandate.actions import UpdateLeverage, assets_of, orders_of, targets_of
from mandate.markets import dex_of
from mandate.terms import DAY_MS

Reading = tuple[Kind, str]  # With its market or dex, as `Kind` says.
_ACTIVE_SECONDS = 60  # A market's mark and leverage are kept fresh this long after a request.
# Other readings are renewed when three quarters of their life has passed.
_RENEWED_AT_SECONDS = {Kind.POSITIONS: 6, Kind.CATALOG: 600}
_NAMED_MS = 3000
_FIRST_PUSH_SECONDS = 3  # The feed brings the open orders of the other dexes this soon.
# While a move of this size would reach the limit that closes out, positions are read more often.
_NEAR_PERCENT = 3
_DOUBT_PERCENT = 20  # How much worse than its best a missing fill may well have been.
# The pause between two urgent reads of one kind. Several dexes or markets take turns.
_NEAR_SECONDS, _STALLED_SECONDS, _MISSING_FILLS_SECONDS = 1.5, 2.5, 10


class Due(NamedTuple):
    kind: Kind
    of: str
    rest_seconds: float  # A read that fails, or brings an old answer, is not repeated sooner.


class Lacks(NamedTuple):
    """What could change a refusal."""

    coins: list[str]  # The markets whose readings may be stale, or may count too much.
    targets: list[int | str]  # Orders to cancel or modify, whose sender is not known.
    cloids: list[str]  # These were sent before, and only the venue knows how their orders ended.


def due(account: Account) -> list[Due]:
    """So that orders seldom wait for a reading."""
    settings, now = account.settings, account.clock.elapsed
    active = [coin for coin, at in account.used_at.items() if now - at < _ACTIVE_SECONDS]
    # The dexes of earlier mandates are read once, since an order of ours may still rest there.
    dexes = {d for d in settings.exit_markets.dexes() if account.age(Kind.ORDERS, d) > 10**9}
    dexes |= settings.markets.dexes() | account.profit.markets.dexes()
    dexes |= {dex_of(order.coin) for order in account.orders.counted if order.client}
    needed = [*_needed(account, active, dexes), (Kind.ALLOWANCE, "")]
    if settings.has_loss_limit:  # Without its positions, a market's loss goes by its mark.
        needed += [(Kind.MARK, c) for c in unread_coins(account) if not account.stand_in_mark(c)]
    if now - account.started_at < _FIRST_PUSH_SECONDS:
        needed = [(kind, of) for kind, of in needed if kind is not Kind.ORDERS or not of]
    old = [
        Due(kind, of, 3)
        for kind, of in needed
        if account.age(kind, of) > _RENEWED_AT_SECONDS.get(kind, MAX_AGE_SECONDS[kind] * 0.75)
    ]
    # The profit needs the positions of all dexes from the same moment.
    if any(each.kind is Kind.POSITIONS for each in old):
        old += [Due(kind, of, 3) for kind, of in needed if kind is Kind.POSITIONS]
    # A stop's answer has no oid, and the venue may drop its cloid. Then only the list names it.
    stops, since_ms = account.backstop.in_place().values(), account.clock.now_ms() - _NAMED_MS
    unnamed = {dex_of(stop.coin) for stop in stops if stop.oid is None and stop.since_ms < since_ms}
    old += [Due(Kind.ORDERS, dex, 20) for dex in sorted(unnamed)]
    if lacks_markets(account):
        old.append(Due(Kind.CATALOG, "", 5))
    if account.misses_fills() and settings.has_loss_limit:
        old += [Due(Kind.FILLS, "", 20), Due(Kind.TWAP_FILLS, "", 20)]
    return [*old, *_midnight_prices(account)]


def urgent(account: Account) -> list[Due]:
    """The reads that a close-out depends on. They go on when the share of the budget is spent."""
    limit_usd = account.settings.limits().close_out_usd
    if limit_usd is None or account.profit.close_out == "done":
        return []
    coins, unread = held_coins(account), unread_coins(account)
    held = [position for position in map(account.position, coins) if position]
    move_usd = sum((each.position_value for each in held), Decimal(0)) * _NEAR_PERCENT / 100
    room_usd = limit_usd + account.profit.profit_usd
    stalled = set(map(dex_of, unread))
    watched = stalled | {dex_of(position.coin) for position in held if room_usd < move_usd}
    # A position may have been opened where the last reading showed none.
    counted = account.listed(account.profit.markets.dexes() | account.settings.markets.dexes())
    unseen = [dex for dex in counted if dex not in watched and account.is_stalled(dex)]
    reads = [
        *_in_turn(Kind.POSITIONS, watched, _STALLED_SECONDS if stalled else _NEAR_SECONDS),
        *_in_turn(Kind.POSITIONS, unseen, _STALLED_SECONDS),
        *_in_turn(Kind.BOOK, (c for c in unread if needs_dated_price(account, c)), _NEAR_SECONDS),
    ]
    # A missing fill counts at its best, which may be all that keeps the loss under the limit.
    markets = (account.fills.markets[coin] for coin in coins)
    doubted_usd = [abs(each.cost_usd) for each in markets if each.doubted_ms]
    room_usd = min(room_usd, limit_usd)  # Any more may be a gain that such a fill never made.
    if doubted_usd and room_usd < move_usd + sum(doubted_usd, Decimal(0)) * _DOUBT_PERCENT / 100:
        reads.append(Due(Kind.FILLS, "", _MISSING_FILLS_SECONDS))
    return reads


def lacks_markets(account: Account) -> bool:
    return not account.settings.exit_markets.dexes() <= account.catalog_dexes


def lacks_for(account: Account, asked: Question) -> Lacks:
    action, orders, settings = asked.action, account.orders, account.settings
    coins = [p.name for p in account.perps_of(action) if p.name in settings.exit_markets]
    is_barred = settings.frozen or asked.client in settings.frozen_clients
    may_open = asked.opens and not is_barred and settings.problem != STOPPING
    # An unread leverage may be the one that is asked for, which makes the request an exit.
    is_unread = isinstance(action, UpdateLeverage) and not all(map(account.leverage, coins))
    # The answer gives a stop no oid, so an order that the caller names can be its own.
    is_listed = all(account.is_fresh(Kind.ORDERS, dex_of(coin)) for coin in coins)
    may_be_own = not is_listed or any(order.oid is None for order in orders.unended())
    may_be_own = may_be_own or may_lack_old_orders(account)
    known = {name for order in orders.unended() for name in (order.oid, order.cloid)}
    cloids = (order.cloid or "" for order in orders_of(action) if not order.reduce_only)
    return Lacks(
        coins if may_open or is_unread else [],
        [
            n
            for n in targets_of(action)
            if may_be_own and n not in known and not orders.client_of(n)
        ],
        [cloid for cloid in cloids if cloid in asked.senders and not orders.is_taken(cloid)],
    )


def names_unlisted_market(account: Account, asked: Question) -> bool:
    """Whether reading the list of markets may turn up one that the request names."""
    listed = account.catalog.perps if account.catalog else {}
    return lacks_markets(account) and any(a not in listed for a in assets_of(asked.action))


def stale(account: Account, coins: list[str]) -> list[Due]:
    """What an opening in these markets needs, and what the total of all markets needs."""
    held = account.coins_held(account.settings.markets)
    needed = _needed(account, coins, {*map(dex_of, coins), *account.settings.markets.dexes()})
    needed += [(Kind.MARK, coin) for coin in held if not account.position(coin)]
    old = [Due(kind, of, 0) for kind, of in needed if not account.is_fresh(kind, of)]
    return [*old, *_midnight_prices(account)]


def doubted_orders(account: Account) -> list[CountedOrder]:
    """An opening that may have filled keeps the backstop nearer than it need be."""
    has_stops = account.settings.limits().close_out_usd is not None
    return unsure_orders(account) if has_stops else list(account.orders.doubted)


def unsure_orders(account: Account) -> list[CountedOrder]:
    """Once the venue says how and when an order ended, the order can stop counting sooner."""
    ended = (o for o in account.orders.counted if o.ended_ms and not o.reduce_only and not o.heard)
    return [*account.orders.doubted, *(o for o in ended if o.status in (None, "open"))]


def moved_dexes(account: Account) -> list[tuple[str, float]]:
    """Those where an order may have filled since the positions were read, each with when."""
    moved = account.orders.moved_at.items()
    return [(dex, at) for dex, at in moved if not account.has_positions_since(dex, at)]


def _needed(account: Account, coins: list[str], dexes: set[str]) -> list[Reading]:
    return [
        (Kind.TIME, ""),
        (Kind.CATALOG, ""),
        *((Kind.POSITIONS, dex) for dex in account.listed(dexes | account.dexes_in_use())),
        *((kind, coin) for coin in coins for kind in (Kind.MARK, Kind.LEVERAGE)),
        *((kind, "") for kind in (*FOR_THE_LOSS, Kind.FUNDING)),
        *((Kind.ORDERS, dex) for dex in account.listed(dexes)),
    ]


def _midnight_prices(account: Account) -> list[Due]:
    day = account.clock.now_ms() // DAY_MS
    if account.profit.given_day == day or account.clock.reported_ms is None:
        return []
    coins = account.fills.lack_midnight_price(account.profit.markets_at(day * DAY_MS), day)
    return [Due(Kind.MIDNIGHT, coin, 20) for coin in coins]


def _in_turn(kind: Kind, names: Iterable[str], seconds_each: float) -> Iterator[Due]:
    ordered = sorted(names)
    return (Due(kind, name, seconds_each * len(ordered)) for name in ordered)
