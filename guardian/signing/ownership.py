"""Which client placed an order."""

from collections.abc import Container, Mapping

from account.counted_order import CountedOrder
from account.open_orders import OpenOrders
from agentkey.clients import GUARDIAN
from journal.writer import Ledger
from mandate.actions import Action, assets_of, orders_of, targets_of


def placed_by(orders: OpenOrders, ledger: Ledger, oid: int | None, cloid: str | None) -> str | None:
    """None for an order that did not go through this guardian. Give both names where known.

    Open and recent orders are known by their oid. An older one is known by its cloid, which every
    order sent from here has, and which counts as its last sender's.
    """
    if oid is not None:
        if order := orders.named(oid):
            return order.client
        if client := orders.client_of(oid):
            return client
    sender = ledger.sender_of(cloid.lower()) if cloid else None
    return sender[1] if sender else None


def foreign_orders(
    orders: OpenOrders,
    ledger: Ledger,
    client: str,
    action: Action,
    *,
    coins: Mapping[int, str],
    since_ms: int,
    looked_up: Container[int | str],
) -> tuple[int | str, ...]:
    """The oids and cloids in the action that name no order of this client's.

    `coins` are those of the action's assets in which exits pass. The ledger knows nothing of the
    orders from before `since_ms`. The venue has been asked about those in `looked_up`.
    """

    def is_own(order: CountedOrder) -> bool:
        # Exits must pass after a lost ledger or an import, so an order from before is then
        # anyone's. One with no cloid never went through a guardian.
        is_forgotten = (ledger.is_lost or order.since_ms <= since_ms) and order.cloid is not None
        is_anyones = is_forgotten and order.client in (None, GUARDIAN)
        return order.client == client or (is_anyones and order.coin in coins.values())

    def may_touch(name: int | str, coin: str | None) -> bool:
        if (coin, name) in open_cloids:
            return (coin, name) not in others_cloids
        if isinstance(name, int) and (order := orders.named(name)):
            return is_own(order)
        names = (name, None) if isinstance(name, int) else (None, name)
        if placer := placed_by(orders, ledger, *names):
            return placer == client
        # Even the venue has not said whose it is. If no other client's can be meant, it is an exit.
        unnamed = {o.client for o in unended if o.coin == coin and o.oid is None}
        return name in looked_up and coin is not None and (ledger.is_lost or unnamed == {client})

    unended = orders.unended()
    open_cloids = {(order.coin, order.cloid) for order in unended}
    others_cloids = {(order.coin, order.cloid) for order in unended if not is_own(order)}
    # A second order with another's cloid would catch the cancel that was meant for the first.
    taken = {cloid for _, cloid in others_cloids}
    borrowed = (o.cloid for o in orders_of(action) if o.cloid and o.cloid in taken)
    targets = zip(targets_of(action), map(coins.get, assets_of(action)), strict=False)
    return (*(name for name, coin in targets if not may_touch(name, coin)), *borrowed)
