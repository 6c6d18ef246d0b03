"""What would pass instead of a refused request, given every rule that it breaks."""

from collections.abc import Sequence

from msgspec.structs import replace

from mandate.actions import orders_of, with_orders
from mandate.case import Case
from mandate.refusal import NOTHING, Remedy, Rule, Step, WouldPass, smaller
from mandate.rules import refusals

_AS_EXIT = WouldPass(Remedy.REDUCE_ONLY, "the same order as reduce-only")
_FRESH_READINGS = WouldPass(Remedy.LATER, "fresh readings from the venue")
# What no change to the order can do comes first, so a program that reads one remedy reads that.
_FIRST = (Remedy.LATER, Remedy.LOWER_LEVERAGE)


def way_out(case: Case) -> WouldPass:
    broken = list(refusals(case))
    if broken[0].rule is not Rule.PRICE_TOO_FAR and _passes_as_exit(case):
        return _AS_EXIT  # The caller is only trying to close a position.
    # Of a batch, one order's remedy stands for its rule.
    ways = {refusal.rule: refusal.would_pass for refusal in reversed(broken)}
    is_stale = len(ways) > 1 and ways.pop(Rule.STALE_DATA, None) is not None
    steps = list(reversed(ways.values()))
    if NOTHING in steps:
        return NOTHING
    if ways.get(Rule.DAILY_NOTIONAL_SPENT, NOTHING).remedy is Remedy.LATER:
        most, _ = case.limits.narrowest["max_daily_notional_usd"]
        if sum(placed.value_usd or 0 for placed in case.openings) > most:
            steps.append(smaller(most))  # Tomorrow's room is no larger than the limit.
    first, *more = sorted(_narrowest(steps), key=lambda step: step.remedy not in _FIRST)
    if NOTHING in (first, *more):
        return NOTHING
    more += [_FRESH_READINGS] if is_stale else []
    return joined([first, *more])


def joined(steps: Sequence[Step]) -> WouldPass:
    first, *more = (Step(step.remedy, step.text, step.value) for step in steps)
    text = ", and ".join(step.text for step in steps)
    return WouldPass(first.remedy, text, first.value, tuple(more))


def steps_of(way: WouldPass) -> list[Step]:
    """Undoes `joined`. The journal stores the first step's text only as a part of the whole."""
    text = way.text.removesuffix("".join(f", and {step.text}" for step in way.also))
    return [Step(way.remedy, text, way.value), *way.also]


def _narrowest(steps: list[WouldPass]) -> list[WouldPass]:
    """One step of each kind: the smallest order, and the fullest words on waiting for midnight."""
    kept: dict[object, WouldPass] = {}
    for step in sorted(steps, key=lambda step: (step.value or 0, -len(step.text))):
        kept.setdefault(step.text if step.value is None else step.remedy, step)
    return [step for step in dict.fromkeys(steps) if step in kept.values()]


def _passes_as_exit(case: Case) -> bool:
    closes = any(o.order.reduce_only and not o.order.kind.trigger for o in case.orders)
    if closes or not case.openings or not all(map(case.would_only_reduce, case.openings)):
        return False
    exits = tuple(replace(order, reduce_only=True) for order in orders_of(case.action))
    action = with_orders(case.action, exits)
    as_exit = Case(action, case.vault_address, case.mandate, case.situation, case.version)
    return not any(refusals(as_exit))
