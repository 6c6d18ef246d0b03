"""How much of each limit one request used, from the readings that its verdict was given."""

from collections.abc import Iterator
from decimal import Decimal

from journal.entries import RequestEntry
from mandate import rules
from mandate.case import Case
from mandate.narrowing import Narrowing, layers_of
from mandate.use import Use, uses
from mandate.verification import Mandate

# Against a limit of zero, each of these rules refuses and says what it measured. So the report
# and the rehearsal have no arithmetic of their own that could drift from the verdict's.
_MEASURING_RULES = {
    "max_order_usd": rules.order_too_large,
    "max_position_usd": rules.position_too_large,
    "max_position_total_usd": rules.total_position_too_large,
    "max_leverage": rules.leverage_too_high,
    "max_slippage_percent": rules.price_too_far,
}
_ZERO = Decimal(0)
_NO_ROOM = Narrowing(**dict.fromkeys(_MEASURING_RULES, _ZERO))  # type: ignore[arg-type]


def needs(case: Case) -> Iterator[tuple[str, Use]]:
    """Each limit that an opening uses, with the request's own part added."""
    limits, values = case.limits, [placed.value_usd or _ZERO for placed in case.openings]
    before = uses(limits, case.situation)
    for name, added in (("max_daily_orders", len(values)), ("max_daily_notional_usd", sum(values))):
        if values and name in before:
            yield name, before[name]._replace(used=before[name].used + added)
    case.limits = layers_of(case.mandate.terms, _NO_ROOM, _NO_ROOM)
    for name, rule in _MEASURING_RULES.items():
        limit, source = limits.narrowest[name]
        for refused in rule(case) if limit else ():
            yield name, Use(limit, source, (refused.used or _ZERO) + (refused.asked or _ZERO))


def measure(entry: RequestEntry, mandate: Mandate) -> Iterator[tuple[str, Use]]:
    """Any request shows the losses. Only an approved opening uses the other limits."""
    case = Case(entry.action, entry.vault_address, mandate, entry.situation, entry.rules)
    if not entry.situation.count_is_lost:  # Then the loss so far is not known.
        shown = uses(case.limits, entry.situation).items()
        yield from ((name, use) for name, use in shown if name.endswith("loss_usd"))
    if entry.approved and not entry.approved.is_exit:
        yield from needs(case)
