"""Which client placed an order."""

from agentkey.clients import GUARDIAN
from guardian.account.counted_order import CountedOrder
from guardian.account.open_orders import OpenOrders
from guardian.journal.writer import Ledger
from mandate.actions import Action, orders_of, targets_of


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
    orders: OpenOrders, ledger: Ledger, client: str, action: Action
) -> tuple[int | str, ...]:
    """The oids and cloids in the action that may name an order of someone else's."""

    def is_own(order: CountedOrder) -> bool:
        # Exits must pass after a lost ledger, so an order that it recorded is then anyone's. One
        # with no cloid never went through a guardian.
        is_forgotten = ledger.is_lost or order.since_ms <= (ledger.fact("spent_at_ms") or 0)
        is_anyones = is_forgotten and order.cloid is not None and order.client in (None, GUARDIAN)
        return order.client == client or is_anyones

    def may_touch(name: int | str) -> bool:
        if name in open_cloids:
            return name not in others_cloids
        if isinstance(name, int) and (order := orders.named(name)):
            return is_own(order)
        names = (name, None) if isinstance(name, int) else (None, name)
        placer = placed_by(orders, ledger, *names)
        return placer == client or (placer is None and ledger.is_lost)

    unended = orders.unended()
    open_cloids = {order.cloid for order in unended}
    others_cloids = {order.cloid for order in unended if not is_own(order)}
    # A second order with another's cloid would catch the cancel that was meant for the first.
    borrowed = (o.cloid for o in orders_of(action) if o.cloid and o.cloid in others_cloids)
    return (*(name for name in targets_of(action) if not may_touch(name)), *borrowed)
