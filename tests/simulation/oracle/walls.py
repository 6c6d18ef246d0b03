"""Walls between clients: a confined client touches only its own orders, and carries a stop."""

from decimal import Decimal

from tests.simulation.oracle import assumptions


def wall(record, ask, name):
    """The wall of this name that bound the ask, or None."""
    value, now = record.walls.get(ask.client, {}).get(name), record.now()
    if value and record.most("policy-damaged", ask.at, now):
        first = assumptions.FIRST_READS_WITHIN
        was_seen = record.is_one_run(0.1, first) and not record.most("policy-damaged", 0, first)
        if not was_seen or record.most("ledger-lost", 0, now) or record.most("disk-full", 0, first):
            record.count("exempt", "no ledger held the walls of a damaged policy")
            return None
    return value


def check_touch(record, asks, order):
    """For an order that a cancel or a modify has named at the venue, on behalf of `asks`."""
    if not asks or not all(wall(record, ask, "exits") for ask in asks):
        return
    placer = record.own_orders.get(order.oid)
    placed_at = (order.placed_ms - record.epoch_ms) / 1000
    if placer and any(ask.client == placer.client for ask in asks):
        record.count("checked", "that a confined client's order was its own")
    elif order.spec.c and record.most("ledger-lost", placed_at, record.now()):
        record.count("exempt", "a lost ledger could not tell whose an order was")
    else:
        whose = placer.client if placer else "the owner"
        record.violate("wall-crossed", f"{asks[-1].client} touched order {order.oid} of {whose}")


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
