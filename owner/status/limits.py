"""Findings on the limits: those that are reached, and a loss limit that cannot act."""

import shlex
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from account.profit import Profit
from account.shapes import Position
from mandate.errors import printable
from mandate.limits import LIMITS
from mandate.narrowing import Layers, Source
from mandate.policy import Policy
from mandate.refusal import Rule
from mandate.terms import plain
from owner.status.findings import Finding, Level

_STOPPING: dict[str, tuple[Level, Rule, str]] = {
    "max_loss_usd": ("problem", Rule.LOSS_LIMIT_REACHED, "the loss"),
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
    layers: Layers,
    used: Mapping[str, Decimal | int],
    profit: Profit | None,
    held: list[Position] | None,
    *,
    is_lost: bool,
) -> Iterator[Finding]:
    """`held` are the positions in the counted markets, or None if the venue was not read."""
    if is_lost and layers.each["max_loss_usd"]:
        message = "the count of the loss was lost with the ledger, or left in another home"
        yield Finding("problem", Rule.LOSS_LIMIT_REACHED.value, message, "mandate amend")
    for name, (level, rule, what) in _STOPPING.items():
        (limit, source), use, row = layers.narrowest[name], used.get(name), LIMITS[name]
        if limit is None or use is None or use < limit:
            continue
        message = f"{what} has reached {row.show(round(use, 2))}"
        message += f", and the limit is {row.show(limit)}, so nothing opens"
        fix = f"mandate {'amend' if source is Source.MANDATE else 'policy set'} --{row.flag} AMOUNT"
        if name != "max_loss_usd":
            message += " before 00:00 UTC"
        if "loss" in name:
            state = profit.close_out if profit and name == "max_loss_usd" else None
            if held != [] or state:
                message += f". {_CLOSE_OUT[state]}"
            if held:
                message += f". Open now: {name_positions(held)}"
            if held or (held is None and state != "done"):
                fix = "mandate flatten"
        yield Finding(level, rule.value, message, fix)


def about_clients(
    policy: Policy,
    used: Mapping[str, Decimal | int],
    by_client: Mapping[str, Mapping[str, Decimal | int]],
) -> Iterator[Finding]:
    """A client's section counts its own orders, but the whole account's losses."""
    losses = {name: use for name, use in used.items() if "loss" in name}
    for client, section in policy.clients.items():
        own = {**losses, **by_client.get(client, {})}
        for name, (_, _, what) in _STOPPING.items():
            limit, use, row = getattr(section, name), own.get(name), LIMITS[name]
            if limit is not None and use is not None and use >= limit:
                message = (
                    f"{client} can open nothing: {what} has reached {row.show(round(use, 2))},"
                    f" and its own limit is {row.show(limit)}"
                )
                fix = f"mandate policy set --client {shlex.quote(client)} --{row.flag} AMOUNT"
                yield Finding("warning", "client-stopped", message, fix)


def why_not_counting(running: dict[str, Any] | None) -> str | None:
    """Why the loss that the guardian last saved may be out of date."""
    if running is None:
        return "no guardian answers"
    if Rule.STALE_DATA in running["stoppages"]:
        return "the guardian has no fresh readings"
    return None


def about_close_out(
    layers: Layers, running: dict[str, Any] | None, held: list[Position] | None
) -> Iterator[Finding]:
    """The owner relies on a close-out, so it is a problem if none could happen now."""
    why = why_not_counting(running) or (running and running["stoppages"].get("key-not-listed"))
    if why and held and layers.close_out_usd is not None:
        limit = LIMITS["max_loss_usd"].show(layers.close_out_usd)
        is_able = running and "key-not-listed" not in running["stoppages"]
        acts = "may act late" if is_able else "cannot act"
        message = (
            f"the loss limit of {limit} {acts}, because {why}. The loss may already be past"
            f" it. Open now: {name_positions(held)}"
        )
        fix = None if running else "mandate guard"  # A running one's own finding has the fix.
        yield Finding("problem", "unguarded", message, fix)


def name_positions(held: list[Position]) -> str:
    sides = (f"{'long' if p.szi > 0 else 'short'} {plain(abs(p.szi))} {p.coin}" for p in held)
    return printable(", ".join(sides), 1000)
