"""Which orders and markets in a request are the caller's own."""

from collections.abc import Collection, Mapping

from account.account import Account
from account.clock import MAX_LAG_MS
from account.counted_order import CountedOrder
from mandate.actions import Action, assets_of, orders_of, targets_of
from mandate.markets import Markets
from mandate.senders import BACKSTOP, FORGOTTEN


def own_markets(account: Account, client: str, action: Action) -> Markets:
    """Of the action's markets: where the client may open, or may still hold something."""
    if client == BACKSTOP:
        return account.losses.markets
    allowed, counted = (
        account.settings.limits(client).narrowest["markets"][0],
        account.losses.markets,
    )
    own = (
        coin
        for coin in (perp.name for perp in account.perps_of(action))
        if coin in allowed or (coin in counted and account.holdings.may_hold(client, coin))
    )
    return Markets(frozenset(own))


def may_lack_old_orders(account: Account) -> bool:
    """After a lost ledger or an import, only the venue's list shows them, and it may lag."""
    is_new = account.clock.now_ms() < account.holdings.since_ms + MAX_LAG_MS
    return is_new or account.journaled.is_lost


def backstops(
    account: Account, action: Action, looked_up: Collection[int | str]
) -> tuple[int | str, ...]:
    """The names in the action that may be the backstop's, which no client may touch."""
    # With no ledger, an order that even the venue cannot place may be the client's own to cancel.
    orders, passing = account.orders, looked_up if account.journaled.is_lost else ()
    has_unnamed = any(stop.oid is None for stop in account.backstop.orders())

    def may_be_one(name: int | str) -> bool:
        is_unknown = isinstance(name, int) and not orders.named(name) and name not in passing
        return orders.client_of(name) == BACKSTOP or (has_unnamed and is_unknown)

    return tuple(filter(may_be_one, targets_of(action)))


def foreign_orders(
    account: Account,
    client: str,
    action: Action,
    senders: Mapping[str, str],
    looked_up: Collection[int | str],
) -> tuple[int | str, ...]:
    """The oids and cloids in the action that name no order of this client's.

    `senders` has the last sender of each cloid. The venue has been asked about `looked_up`.
    """
    orders, is_lost, reach = account.orders, account.journaled.is_lost, account.exit_markets
    coins = {perp.asset: perp.name for perp in account.perps_of(action) if perp.name in reach}

    def is_own(order: CountedOrder) -> bool:
        # Exits must pass after a lost ledger or an import, so an order from before is then
        # anyone's. One with no cloid never went through a guardian.
        is_old = is_lost or order.since_ms <= account.holdings.since_ms
        is_anyones = is_old and order.cloid is not None and order.client in (None, FORGOTTEN)
        return order.client == client or (is_anyones and order.coin in coins.values())

    def may_touch(name: int | str, coin: str | None) -> bool:
        if (coin, name) in open_cloids:
            return (coin, name) not in others_cloids
        if isinstance(name, int) and (order := orders.named(name)):
            return is_own(order)
        if placer := orders.client_of(name) if isinstance(name, int) else senders.get(name):
            return placer == client
        # Even the venue has not said whose it is. If no other client's can be meant, it is an exit.
        unnamed = {o.client for o in unended if o.coin == coin and o.oid is None}
        may_be_own = unnamed == {client} if unnamed else may_lack_old_orders(account)
        return name in looked_up and coin is not None and (is_lost or may_be_own)

    unended = orders.unended()
    open_cloids = {(order.coin, order.cloid) for order in unended}
    others_cloids = {(order.coin, order.cloid) for order in unended if not is_own(order)}
    # A second order with another's cloid would catch the cancel that was meant for the first.
    taken = {cloid for _, cloid in others_cloids}
    borrowed = (o.cloid for o in orders_of(action) if o.cloid and o.cloid in taken)
    targets = zip(targets_of(action), map(coins.get, assets_of(action)), strict=False)
    return (*(name for name, coin in targets if not may_touch(name, coin)), *borrowed)
