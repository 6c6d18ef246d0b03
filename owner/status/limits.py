"""The limits that have been reached, as findings. While one is, nothing opens."""

from collections.abc import Iterator, Mapping
from decimal import Decimal

from guardian.account.profit import Profit
from mandate.limits import LIMITS
from mandate.narrowing import Layers, Source
from mandate.refusal import Rule
from owner.status.findings import Finding, Level

_STOPPING: dict[str, tuple[Level, Rule, str]] = {
    "max_loss_usd": ("problem", Rule.LOSS_LIMIT_REACHED, "this key's loss"),
    "max_daily_loss_usd": ("warning", Rule.DAILY_LOSS_REACHED, "today's loss"),
    "max_daily_orders": ("warning", Rule.DAILY_ORDERS_SPENT, "today's number of openings"),
    "max_daily_notional_usd": ("warning", Rule.DAILY_NOTIONAL_SPENT, "today's total"),
}
_CLOSE_OUT = {
    "under-way": "The close-out has not finished, so positions may still be open",
    "done": "The guardian closed the positions; it does not close any that are opened afterwards",
    None: "Open positions stay open, and can lose more",
}


def about_limits(
    layers: Layers, used: Mapping[str, Decimal | int], profit: Profit | None, *, is_lost: bool
) -> Iterator[Finding]:
    if is_lost and layers.each["max_loss_usd"]:
        message = "the count of this key's loss was lost with the ledger, so nothing opens"
        yield Finding("problem", Rule.LOSS_LIMIT_REACHED.value, message, "mandate rotate")
    for name, (level, rule, what) in _STOPPING.items():
        (limit, source), use, row = layers.narrowest[name], used.get(name), LIMITS[name]
        if limit is None or use is None or use < limit:
            continue
        message = f"{what} has reached {row.show(round(use, 2))}"
        message += f", and the limit is {row.show(limit)}, so nothing opens"
        fix = f"mandate {'amend' if source is Source.MANDATE else 'policy set'} --{row.flag} AMOUNT"
        if "loss" in name:
            state = profit.close_out if profit and name == "max_loss_usd" else None
            message += f". {_CLOSE_OUT[state]}"
            fix = fix if state == "done" else "mandate flatten"
        yield Finding(level, rule.value, message, fix)
