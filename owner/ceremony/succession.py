"""What the owner should know, before signing, about the mandate that a new one follows."""

from collections.abc import Iterator
from contextlib import suppress
from decimal import ROUND_CEILING, Decimal

from agentkey.home import Home
from mandate import card
from mandate.errors import MandateError
from mandate.limits import Limits
from mandate.loose import plain
from mandate.markets import Markets
from owner.ceremony.checks import local_ms
from owner.ceremony.state import Ceremony
from owner.controls import held_by_policy
from owner.status.counts import Carried, read_carried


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
        elif carried := read_carried(home, local_ms()):
            notes += what_carries(carried, old.limits, new.limits)
        if not is_elsewhere:  # Then the policy that counts is on another machine.
            notes += held_by_policy(home, new.limits)
    return notes


def what_carries(carried: Carried, old: Limits, new: Limits) -> Iterator[str]:
    if carried.loss_usd > 0:
        then = "closes the positions" if new.closes_at_max_loss else "opens nothing"
        yield _room(carried.loss_usd, old.max_loss_usd, new.max_loss_usd, "", then)
    if carried.daily_loss_usd > 0 and new.max_daily_loss_usd:
        was, now, then = old.max_daily_loss_usd, new.max_daily_loss_usd, "opens nothing today"
        yield _room(carried.daily_loss_usd, was, now, "daily-", then)
    if dropped := [
        item for item in carried.markets.items() if not Markets.of([item]) <= new.markets
    ]:
        yield f"The limits still count {', '.join(dropped)}, until nothing is open there."


def _room(lost: Decimal, was: Decimal | None, now: Decimal | None, daily: str, then: str) -> str:
    """What a loss leaves of the limit `now`, and which limit gives back the room that `was`."""
    lost = lost.quantize(Decimal("0.01"), ROUND_CEILING)
    field = "maxDailyLoss" if daily else "maxLoss"
    carries = f"{'today' if daily else 'so far'}, {card.usd(lost)}, carries over"
    if now is None:
        return f"The loss {carries}."
    if lost < now:
        text = f"The loss {carries}, which leaves {card.usd(now - lost)} of {field}."
    else:
        text = f"Warning: the loss {carries}. It has reached {field}, so the guardian {then}."
    whole = was or now
    if now < lost + whole:
        text += f" `--max-{daily}loss {plain(lost + whole)}` would restore all {card.usd(whole)}."
    return text
