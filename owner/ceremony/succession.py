"""What the owner should know, before signing, about the mandate that a new one follows."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import ROUND_CEILING, Decimal
from typing import NamedTuple

from account.profit import Profit
from agentkey.home import Home
from mandate import card
from mandate.errors import MandateError
from mandate.limits import LIMITS, Limits
from mandate.loose import plain
from mandate.markets import Markets
from mandate.terms import MINUTE_MS, Terms, spell_time
from owner.ceremony.checks import local_ms
from owner.ceremony.loss import count_at_start
from owner.ceremony.state import Ceremony, Kind
from owner.context import Context
from owner.controls import held_by_policy
from owner.status.counts import read_profit

_CENT = Decimal("0.01")
_SHUT = "Warning: nothing can open. "
_PERIODS = {"max_loss_usd": "so far", "max_daily_loss_usd": "today"}


def begins_afresh(home: Home, kind: Kind) -> bool:
    """Only a `new` after `revoke` gives a loss back without a higher limit."""
    last = home.readable_archive()[-1:]
    return kind == "new" and any(m.terms.agent in home.identity().revoked for m in last)


def has_fired(home: Home, terms: Terms) -> bool:
    """After a backstop has fired, only a newer mandate opens again, even one with these limits."""
    return (profit := read_profit(home)) is not None and profit.fired_ms >= terms.nonce


class Inherited(NamedTuple):
    """For a card: its notes, and the loss that the mandate begins with, or 0 if none is known."""

    notes: Sequence[str] = ()
    lost_usd: Decimal = Decimal(0)


def carried_over(context: Context, ceremony: Ceremony) -> Inherited:
    home, loss = context.home, Inherited()
    notes: list[str] = []
    with suppress(MandateError):  # A first key, or the way out of a damaged file.
        old, new = home.newest_grant().mandate.terms, ceremony.terms()
        is_elsewhere = home.identity().handed_over
        notes += card.changed_meanings(old, new)
        if begins_afresh(home, ceremony.kind):
            notes.append("The last key was revoked, so the count of the loss begins at zero.")
        elif is_elsewhere:
            notes.append("The loss so far carries over. `mandate status` shows it where it runs.")
        else:
            loss = carried_loss(context, old.limits, new, offline=ceremony.offline)
            notes += loss.notes
            if has_fired(home, old):
                notes.append(
                    "A stop at the venue has fired. This lets the agent lose what is left."
                )
        if not is_elsewhere:  # Then the policy that counts is on another machine.
            notes += held_by_policy(home, new.limits)
    return Inherited(notes, loss.lost_usd)


def _counted_usd(limit_usd: Decimal | None, worst_usd: Decimal, now_usd: Decimal) -> Decimal:
    """The worst loss decides whether the limit is reached.

    Until then the room is measured from the loss as it is now, because all of a rebound can be
    lost again.
    """
    is_reached = limit_usd is not None and worst_usd >= limit_usd
    return (worst_usd if is_reached else now_usd).quantize(_CENT, ROUND_CEILING)


def carried_loss(
    context: Context, old: Limits, terms: Terms, *, offline: bool = False, is_signed: bool = False
) -> Inherited:
    """What the home's count leaves of the new limits, and its age if the venue was not read."""
    (profit, old_ms), new = count_at_start(context, terms, offline=offline), terms.limits
    notes = list(_what_carries(profit, old, new))
    if new.closes_at_max_loss and new.max_loss_usd and profit.loss_usd >= new.max_loss_usd:
        cause = "starting the guardian" if is_signed else "signing this"
        notes[0] = f"Warning: {cause} closes your positions. {notes[0].removeprefix(_SHUT)}"
    if old_ms:
        lost = card.usd(max(-profit.profit_usd, Decimal(0)).quantize(_CENT, ROUND_CEILING))
        notes.append(
            f"Warning: the loss was {lost} when a guardian last counted it, at"
            f" {spell_time(old_ms)}, {max(local_ms() - old_ms, 0) // MINUTE_MS} minutes ago."
            " Whatever a position has lost since then counts too, and may reach the limit."
        )
    return Inherited(notes, _counted_usd(new.max_loss_usd, profit.loss_usd, -profit.profit_usd))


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
    """What a loss leaves of the new limit, and which limit gives back the old one's room."""
    row, limit_usd = LIMITS[name], getattr(new, name)
    is_reached = limit_usd is not None and worst_usd >= limit_usd
    lost_usd = _counted_usd(limit_usd, worst_usd, now_usd)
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
    yield _SHUT + text if is_reached else text
