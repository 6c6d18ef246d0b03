"""What the owner should know, before signing, about the mandate that a new one follows."""

from collections.abc import Iterator
from contextlib import suppress
from decimal import ROUND_CEILING, Decimal

from account.profit import Profit
from agentkey.home import Home
from mandate import card
from mandate.errors import MandateError
from mandate.limits import LIMITS, Limits
from mandate.loose import plain
from mandate.markets import Markets
from owner.ceremony.checks import local_ms
from owner.ceremony.state import Ceremony
from owner.controls import held_by_policy
from owner.status.counts import read_profit

_CENT = Decimal("0.01")
_PERIODS = {"max_loss_usd": "so far", "max_daily_loss_usd": "today"}


def begins_afresh(home: Home, ceremony: Ceremony) -> bool:
    """Only a `new` after `revoke` gives a loss back without a higher limit."""
    last = home.readable_archive()[-1:]
    return ceremony.kind == "new" and any(m.terms.agent in home.identity().revoked for m in last)


def carried_over(home: Home, ceremony: Ceremony) -> list[str]:
    notes: list[str] = []
    with suppress(MandateError):  # A first key, or the way out of a damaged file.
        old, new = home.newest_grant().mandate.terms, ceremony.terms()
        is_elsewhere = home.identity().handed_over
        notes += card.changed_meanings(old, new)
        if begins_afresh(home, ceremony):
            notes.append("The last key was revoked, so the count of the loss begins at zero.")
        elif is_elsewhere:
            notes.append("The loss so far carries over. `mandate status` shows it where it runs.")
        elif profit := read_profit(home):
            notes += _what_carries(profit, old.limits, new.limits)
        if not is_elsewhere:  # Then the policy that counts is on another machine.
            notes += held_by_policy(home, new.limits)
    return notes


def _what_carries(profit: Profit, old: Limits, new: Limits) -> Iterator[str]:
    then = "closes the positions" if new.closes_at_max_loss else "opens nothing"
    yield from _room("max_loss_usd", old, new, profit.loss_usd, -profit.profit_usd, then)
    if today_usd := profit.daily_loss_usd(local_ms()):
        then = "opens nothing before 00:00 UTC"
        yield from _room("max_daily_loss_usd", old, new, today_usd, -profit.day_profit_usd, then)
    if dropped := [
        item for item in profit.markets.items() if not Markets.of([item]) <= new.markets
    ]:
        yield f"The limits still count {', '.join(dropped)}, until nothing is open there."


def _room(
    name: str, old: Limits, new: Limits, worst_usd: Decimal, now_usd: Decimal, then: str
) -> Iterator[str]:
    """What a loss leaves of the new limit, and which limit gives back the old one's room.

    The worst loss decides whether the limit is reached. Until then the room is measured from the
    loss as it is now, because all of a rebound can be lost again.
    """
    row, limit_usd = LIMITS[name], getattr(new, name)
    is_reached = limit_usd is not None and worst_usd >= limit_usd
    lost_usd = (worst_usd if is_reached else now_usd).quantize(_CENT, ROUND_CEILING)
    if limit_usd is None or lost_usd <= 0:
        return
    text = f"The loss {_PERIODS[name]}, {card.usd(lost_usd)}, carries over"
    if is_reached:
        text += f". It has reached {row.field}, so the guardian {then}."
    else:
        text += f", which leaves {card.usd(limit_usd - lost_usd)} of {row.field}."
    whole_usd = getattr(old, name) or limit_usd
    if limit_usd < (needed_usd := lost_usd + whole_usd):
        text += f" `--{row.flag} {plain(needed_usd)}` would restore all {card.usd(whole_usd)}."
    yield f"Warning: {text[0].lower()}{text[1:]}" if is_reached else text
