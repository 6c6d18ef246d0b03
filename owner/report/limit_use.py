"""How much of each limit one request used, from the readings that its verdict was given."""

from collections.abc import Iterator
from decimal import Decimal

from journal.entries import RequestEntry
from mandate import rules
from mandate.case import Case
from mandate.narrowing import Narrowing, Source, layers_of
from mandate.use import daily_notional, daily_orders
from mandate.verification import Mandate

Measure = tuple[str, Decimal | None, Source, Decimal]  # A limit's name, value and source; its use.

# Against a limit of zero, each of these rules refuses and says what it measured. So the report
# has no arithmetic of its own that could drift from the verdict's.
_MEASURING_RULES = {
    "max_order_usd": rules.order_too_large,
    "max_position_usd": rules.position_too_large,
    "max_position_total_usd": rules.total_position_too_large,
    "max_leverage": rules.leverage_too_high,
    "max_slippage_percent": rules.price_too_far,
}
_NO_ROOM = Narrowing(
    max_order_usd=Decimal(0),
    max_position_usd=Decimal(0),
    max_position_total_usd=Decimal(0),
    max_leverage=0,
    max_slippage_percent=Decimal(0),
)


def measure(entry: RequestEntry, mandate: Mandate) -> Iterator[Measure]:
    """Any request shows the losses. Only an approved opening uses the other limits."""
    situation = entry.situation
    limits = layers_of(mandate.terms, situation.policy, situation.client_policy)
    losses = {"max_daily_loss_usd": situation.loss_usd, "max_loss_usd": situation.term_loss_usd}
    for name, loss in losses.items():
        if loss is not None:
            yield name, *limits.narrowest[name], max(loss, Decimal(0))
    if entry.approved is None or entry.approved.is_exit:
        return
    if (added := entry.usage()).orders:
        limit, source, used = daily_orders(limits, situation)
        yield "max_daily_orders", limit, source, used + added.orders
        if room := daily_notional(limits, situation):
            limit, source, used = room
            yield "max_daily_notional_usd", limit, source, used + added.notional_usd
    case = Case(entry.action, entry.vault_address, mandate, situation, entry.rules)
    case.limits = layers_of(mandate.terms, _NO_ROOM, _NO_ROOM)
    for name, rule in _MEASURING_RULES.items():
        for refused in rule(case):
            yield name, *limits.narrowest[name], (refused.used or 0) + (refused.asked or Decimal(0))
