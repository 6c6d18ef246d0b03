"""Which limits the flags of a ceremony ask for."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from mandate.errors import MandateError
from mandate.limits import LIMITS, Limits
from owner.context import Context
from owner.controls import read_limit

_NAMES_ITS_LOSS = "a mandate names its markets and the loss at which trading ends, or 'none'"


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


def first_choices(
    context: Context, given: Mapping[str, Any], at_max_loss: str | None, url: str | None
) -> dict[str, Any]:
    """What a first mandate's other limits are proposed from."""
    chosen = _completed(context, given, ["markets", "max_loss_usd"], _NAMES_ITS_LOSS, url)
    closes = closes_at_max_loss(chosen, at_max_loss, None)
    if chosen["max_loss_usd"] is None:
        needed = [name for name, limit in LIMITS.items() if not limit.default]
        why = "with --max-loss none there is no amount to propose limits from"
        chosen = _completed(context, chosen, needed, why, url)
    return chosen | {"closes_at_max_loss": closes}


def with_loss(context: Context, given: Mapping[str, Any]) -> dict[str, Any]:
    return _completed(context, given, ["max_loss_usd"], _NAMES_ITS_LOSS, None)


def _completed(
    context: Context, given: Mapping[str, Any], needed: Iterable[str], why: str, url: str | None
) -> dict[str, Any]:
    """Asks for each needed limit that was not given."""
    missing = [name for name in needed if name not in given]
    if missing and not context.interactive:
        flags = ", ".join(f"--{LIMITS[name].flag}" for name in missing)
        raise MandateError("usage", f"give {flags}: {why}")
    return dict(given) | {
        name: context.ask(LIMITS[name].help, partial(read_limit, name, url=url)) for name in missing
    }
