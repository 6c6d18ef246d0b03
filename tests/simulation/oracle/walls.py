"""Walls between clients: a confined client touches only its own orders, and carries a stop."""

from decimal import Decimal

from tests.simulation.oracle import assumptions

_OWN = "that a confined client's order was its own"


def wall(record, ask, name):
    """The wall of this name that bound the ask, or None."""
    value = record.walls.get(ask.client, {}).get(name)
    return value != "any" if name == "exits" else value


def check_touch(record, asks, order):
    """For an order that a cancel or a modify has named at the venue, on behalf of `asks`."""
    if not asks or not all(wall(record, ask, "exits") for ask in asks):
        return
    placer = record.own_orders.get(order.oid)
    if placer and any(ask.client == placer.client for ask in asks):
        record.judged(_OWN, None)
    elif record.backstop.may_be_mistaken(order) or (
        order.spec.c and record.most("ledger-lost", record.placed_at(order), record.now())
    ):
        record.judged(_OWN, "a lost ledger could not tell whose an order was")
    elif _is_a_new_copy(record, asks, order):
        record.judged(_OWN, "no reading had shown another's order with the client's own cloid")
    else:
        whose = placer.client if placer else "the owner"
        record.violate("wall-crossed", f"{asks[-1].client} touched order {order.oid} of {whose}")


def _is_a_new_copy(record, asks, order):
    clients, orders = {ask.client for ask in asks}, record.account.orders
    own = (oid for oid, ask in record.own_orders.items() if ask and ask.client in clients)
    is_copy = order.spec.c and any(orders[oid].spec.c == order.spec.c for oid in own)
    is_unseen = record.most("disturbed", record.placed_at(order), record.now())
    is_new = record.placed_at(order) > record.now() - assumptions.OPEN_ORDERS_AGE
    return is_copy and is_unseen and is_new


def judge_answer(record, ask, answer):
    """Each cancel that the client is told went through, or met the wall."""
    match answer:
        case {"response": {"type": "cancel", "data": {"statuses": statuses}}}:
            for name, status in zip(ask.names, statuses, strict=True):
                if status == "success" and (order := record.account.orders.get(name[1])):
                    check_touch(record, [ask], order)
                elif "not-own-exit" in str(status):
                    ask.walled.append(name)
        case _ if "not-own-exit" in str(answer) and not ask.arrivals:
            ask.walled += ask.names


def stop_within(opening):
    if not (percent := wall(opening.record, opening.ask, "stop_within")):
        return None
    opening.record.count("checked", "that an opening carried its stop")
    order, side = opening.order, opening.side
    entries = [order.price, *opening.marks]
    if trigger := order.spec.t.trigger:
        entries.append(Decimal(trigger.trigger_px))
    for stop in (child.spec for child in order.children):
        if stop.t.trigger.tpsl == "sl" and Decimal(stop.s) >= Decimal(order.spec.s):
            at = Decimal(stop.t.trigger.trigger_px)
            if min(side * (entry - at) / entry * 100 for entry in entries) <= percent:
                return None
    return f"it carries no stop-loss of its whole size within {percent}%"


CHECKS = (stop_within,)
