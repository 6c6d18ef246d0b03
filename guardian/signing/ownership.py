"""Which client placed an order."""

from guardian.account.open_orders import OpenOrders
from guardian.journal.writer import Ledger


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
