"""The rules about the stops that the guardian keeps at the venue."""

from collections.abc import Iterator
from decimal import Decimal

from mandate.actions import BatchModify, Cancel, Order, Place, orders_of
from mandate.case import Case, Placement
from mandate.cover import NEAREST
from mandate.prices import entry_price
from mandate.refusal import NOT_HELD, Refused, Remedy, Rule, WouldPass, cents, smaller
from mandate.terms import plain

_NEAREST_STOPS = f"even with every stop only {plain(NEAREST * 100)}% away"
_TOO_FAR = "since no stop can lie beyond a price so far from the mark"
_BREAKOUT = "since no stop can be kept for an opening that waits for a breakout"
_PRICED_THROUGH = "by filling at its own price, which is far through the mark"


def only_backstops(case: Case) -> Iterator[Refused]:
    """The backstop's sender places, moves and cancels its stops, and does nothing else."""
    action = case.action
    is_placing = isinstance(action, Place) and action.grouping == "positionTpsl"
    is_known = is_placing or isinstance(action, BatchModify | Cancel)
    if case.situation.is_backstop and not (is_known and all(map(_is_stop, orders_of(action)))):
        yield Refused(Rule.NOT_OWN_EXIT, "the backstop may only keep stops for whole positions")


def _is_stop(order: Order) -> bool:
    trigger = order.kind.trigger
    is_stop = trigger is not None and trigger.is_market and trigger.tpsl == "sl"
    return is_stop and order.reduce_only and not order.size


def loss_limit_too_near(case: Case) -> Iterator[Refused]:
    """No opening passes unless stops can still hold the loss to the limit."""
    stops, limit = case.situation.stop_room, case.limits.close_out_usd
    if stops is None or limit is None:
        return
    covers = {(asset, cover.is_long): cover for asset, two in stops.covers.items() for cover in two}
    spare_usd = stops.room_usd - sum(cover.least_loss_usd() for cover in covers.values())
    for placed in case.openings:
        order, side = placed.order, (placed.order.asset, placed.order.is_buy)
        if side not in covers or placed.value_usd is None:  # `stale_data` refuses it.
            continue
        before = covers[side]
        price, least_usd = entry_price(order, before.mark), before.least_loss_usd()
        is_breakout = order.kind.trigger is not None and order.kind.trigger.tpsl == "sl"
        covers[side] = before.with_opening(order.size, price)
        size = before.largest_opening(price, spare_usd + least_usd)
        if is_breakout:
            covers[side], size = before.leaving(order.size * price), spare_usd / price
        asked = covers[side].least_loss_usd() - least_usd
        cause = _BREAKOUT if is_breakout else _NEAREST_STOPS if before.reaches(price) else _TOO_FAR
        # On a thin book it can fill at its own price, before any stop can be moved for that.
        if (slip := before.sign * (order.price - price)) > 0:
            cause = _PRICED_THROUGH if asked <= spare_usd else cause
            asked, size = max(asked, order.size * slip), min(size, spare_usd / slip)
        if asked > spare_usd:
            message = (
                f"{cause}, this could bring the loss to {cents(limit - spare_usd + asked)} USD;"
                f" the limit is {plain(limit)} USD"
            )
            source = next(by for usd, by in case.limits.each["max_loss_usd"] if usd == limit)
            used = max(limit - spare_usd, Decimal(0))
            less = smaller(placed.value_usd * size / order.size)
            yield Refused(Rule.LOSS_LIMIT_TOO_NEAR, message, source, limit, used, asked, less)
        spare_usd -= asked


def opens_behind_a_close(case: Case) -> Iterator[Refused]:
    """The venue removes a market's stops as its position reaches zero, the opening's among them."""
    closing = (
        each for each in case.orders if each.order.reduce_only and not each.order.kind.trigger
    )
    for placed in closing if case.situation.stop_room else ():
        order, market = placed.order, placed.market
        if not (market and market.mark and market.exposure and order.asset in case.opening_assets):
            continue
        held = market.exposure.position_size * (-1 if order.is_buy else 1)
        if 0 < held <= order.size and entry_price(order, market.mark) == market.mark:
            message = f"closing {market.name} would remove the stop that covers this opening"
            apart = WouldPass(Remedy.LATER, "the close alone, and the opening after its answer")
            yield Refused(Rule.LOSS_LIMIT_TOO_NEAR, message, would_pass=apart)


def backstop_missing(case: Case) -> Iterator[Refused]:
    if (stops := case.situation.stop_room) and stops.missing:
        message = f"the venue does not show the guardian's stop in {', '.join(stops.missing)}"
        later = WouldPass(Remedy.LATER, "the same request once the venue has taken that stop")
        yield Refused(Rule.STALE_DATA, message, would_pass=later)


def nothing_to_protect(case: Case) -> Iterator[Refused]:
    """The venue would take this stop, and a bot that has one believes that it holds a position."""

    def protects_nothing(placed: Placement) -> bool:
        held = placed.market and placed.market.exposure
        is_flat = held and not (held.position_size or held.open_buys_usd or held.open_sells_usd)
        return bool(is_flat and placed.order.kind.trigger)

    if case.situation.is_closed_out and case.orders and all(map(protects_nothing, case.orders)):
        message = f"the loss limit has closed the position, so this stop is not needed. {NOT_HELD}"
        yield Refused(Rule.LOSS_LIMIT_REACHED, message)
