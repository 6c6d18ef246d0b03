"""What the owner should know, before signing, about the mandate that a new one follows."""

from contextlib import suppress

from agentkey.home import Home
from mandate import card
from mandate.errors import MandateError
from mandate.terms import Terms
from owner.controls import held_by_policy
from owner.status.counts import read_profit


def carried_over(home: Home, new: Terms) -> list[str]:
    notes: list[str] = []
    with suppress(MandateError):  # A first key, or the way out of a damaged file.
        old = home.newest_grant().mandate.terms
        notes += card.changed_meanings(old, new)
        drops_a_market = old.limits.markets & new.limits.markets != old.limits.markets
        if old.agent == new.agent and new.limits.max_loss_usd and drops_a_market:
            notes.append("maxLoss still covers the markets that this key was allowed before.")
        notes += _about_the_loss(home, old, new)
        if not home.identity().handed_over:  # Then the policy that counts is on another machine.
            notes += held_by_policy(home, new.limits)
    return notes


def _about_the_loss(home: Home, old: Terms, new: Terms) -> list[str]:
    profit = read_profit(home)
    if profit is None or profit.agent.lower() != old.agent.lower():
        return []
    amount = card.usd(abs(round(profit.profit_usd, 2)))
    result = f"{'lost' if profit.profit_usd < 0 else 'made'} {amount}"
    if old.agent != new.agent:
        return [f"The last key {result}. The new key's count of its loss begins at zero."]
    notes = [f"This key has {result} so far, and that count runs on."]
    if (limit_usd := new.limits.max_loss_usd) and profit.worst_loss_usd >= limit_usd:
        then = "close the positions" if new.limits.closes_at_max_loss else "open nothing"
        notes.append(
            f"Warning: its worst loss, {card.usd(round(profit.worst_loss_usd, 2))}, has already"
            f" reached this maxLoss, so the guardian will {then}."
        )
    return notes
