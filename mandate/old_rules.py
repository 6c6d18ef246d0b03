"""What only the audit of old journals needs: how earlier versions of the rules differed.

Version 2 added `Approved.expires_ms` and `Approved.needs_sending`.
Version 3 drops a builder whose fee is 0, and widens the band on triggers that are exits.
Version 4 reprices an exit that it used to refuse, lets a client's own cancels through beside
another's, confines a client by default, and wants a required stop-limit priced past its trigger.
"""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

from msgspec import convert

from mandate.case import Case
from mandate.prices import mark_when_placed, reference_price
from mandate.refusal import Refused, Rule
from mandate.rules import FOR_EXITS, FOR_OPENINGS, Refusals, price_too_far
from mandate.wall_rules import not_own_exit, stop_required
from mandate.walls import DEFAULT_WALLS, NO_WALLS, Walls

_EXIT_BAND = Decimal("0.25")


def default_walls(version: int) -> Walls:
    """The walls of a client whose section of the policy sets none."""
    return NO_WALLS if version < 4 else DEFAULT_WALLS


def with_defaults(stored: dict[str, Any], cloids: list[str]) -> dict[str, Any]:
    """The JSON of an old situation, with what its version assumed for each field that it lacks."""
    assumed = {
        "clock_error_ms": 0,
        "request_nonce": None,
        "request_expires_ms": None,
        "count_is_lost": False,
        "client_frozen": False,
    }
    own_cloids = stored.get("own_cloids")
    walls = convert(stored.get("walls", {}), dict[str, Any])
    section = convert(stored.get("client_policy"), dict[str, Any])
    derived = {
        "own_cloids": cloids if own_cloids is None else own_cloids,
        "walls": {"own_exits": False} | walls,
        "foreign_orders": stored.get("foreign_orders") or [],
        "own_markets": section.get("markets"),
    }
    return assumed | stored | derived


def refusals(case: Case) -> Refusals:
    changed: dict[object, Callable[[Case], Refusals]] = {
        price_too_far: _price_too_far,
        stop_required: lambda case: stop_required(case, margin_percent=Decimal(0)),
    }
    for rule in FOR_EXITS if case.is_exit else FOR_OPENINGS:
        yield from changed.get(rule, rule)(case)
        if rule is not_own_exit and case.is_exit:
            yield from _price_too_far(case)


def _price_too_far(case: Case) -> Refusals:
    yield from price_too_far(case)
    for placed in case.orders:
        order, mark = placed.order, placed.market.mark if placed.market else None
        if not order.reduce_only or mark is None:
            continue
        reference, side = reference_price(order, mark), 1 if order.is_buy else -1
        if case.version >= 3:
            mark = mark_when_placed(order, mark, placed.parent)
            reference = reference_price(order, mark)
            if order.is_market_trigger:
                reference = (max if order.is_buy else min)(reference, mark)
        if side * (order.price - reference * (1 + side * _EXIT_BAND)) > 0:
            yield Refused(Rule.PRICE_TOO_FAR, f"{order.price_text} is too far for an exit")
