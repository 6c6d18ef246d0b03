"""Which limits, and so which format, the flags of a ceremony ask for."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from mandate.errors import MandateError
from mandate.limits import LIMITS, Limits
from owner.context import Context
from owner.controls import read_limit


def format_for(given: Mapping[str, Any], otherwise: int) -> int:
    """Naming a limit, even as `none`, asks for the first format that holds it."""
    return max([otherwise, *(min(LIMITS[name].wordings) for name in given)])


def closes_at_max_loss(
    given: Mapping[str, Any], at_max_loss: str | None, before: Limits | None
) -> bool:
    """A new loss limit closes out unless told otherwise. A changed one does what it did before."""
    earlier_usd = before.max_loss_usd if before else None
    if given.get("max_loss_usd", earlier_usd) is None:
        if at_max_loss:
            message = "--at-max-loss: there is no loss limit for it to apply to"
            raise MandateError("bad-limit", message, "give an amount too, such as --max-loss 100")
        return False
    if at_max_loss:
        return at_max_loss == "close"
    return before.closes_at_max_loss if before and earlier_usd is not None else True


def changed_limits(before: Limits, given: Mapping[str, Any], at_max_loss: str | None) -> Limits:
    closes = closes_at_max_loss(given, at_max_loss, before)
    return replace(before, **given, closes_at_max_loss=closes)


def first_limits(
    context: Context, given: dict[str, Any], at_max_loss: str | None, url: str | None
) -> Limits:
    """Asks for each limit that was not given and has no default."""
    closes = closes_at_max_loss(given, at_max_loss, None)
    missing = [name for name, limit in LIMITS.items() if name not in given and not limit.default]
    if missing and not context.interactive:
        flags = ", ".join(f"--{LIMITS[name].flag}" for name in missing)
        raise MandateError("usage", f"these limits have no default: {flags}")
    chosen = given | {
        name: context.ask(LIMITS[name].help, partial(read_limit, name, url=url)) for name in missing
    }
    defaults = {name: limit.default(chosen) for name, limit in LIMITS.items() if limit.default}
    return Limits(**(defaults | chosen), closes_at_max_loss=closes)
