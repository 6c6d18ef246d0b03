"""The count as the guardian last saved it, read from outside it."""

from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

from account.account import Count as Saved
from account.profit import Profit
from agentkey.home import Home
from journal.counts import newest_count, read_handover
from journal.file import LEDGER
from journal.reader import open_journal
from mandate.errors import MandateError
from mandate.markets import Markets
from mandate.situation import Usage
from mandate.terms import Terms


def read_saved(home: Home, account: str) -> tuple[Saved | None, int]:
    """The count that a guardian would go on from, and when a ledger was last lost, or 0."""
    handed, address = read_handover(home), account.lower()
    if home.identity().ledger_id:
        with open_journal(home.path / LEDGER) as journal:
            lost_ms = journal.fact("spent_at_ms") or 0
            saved = newest_count(journal.load, address, handed, lost_ms)
    else:
        saved, lost_ms = newest_count(lambda name, kind: None, address, handed, 0), 0
    if saved and saved.profit.fresh_nonce < home.identity().fresh_nonce <= home.newest_nonce():
        saved.profit = Profit()
    lost_ms = max(lost_ms, saved.profit.lost_ms if saved else 0)
    if losses := loss_to_restore(home, lost_ms, home.newest_nonce()):
        saved = saved or Saved()
        saved.profit.restore(lost_ms, *losses)
    return saved, lost_ms


def read_usage(home: Home, account: str, day: int) -> dict[str, Usage]:
    """The day's openings by this home's ledger or, if those are more, by the last import."""
    handed, found = read_handover(home), {}
    with suppress(MandateError), open_journal(home.path / LEDGER) as journal:
        found = journal.usage(account, day)
    imported = handed.usage.get(day, {}) if handed and handed.account == account else {}
    for client, usage in imported.items():
        found[client] = max(found.get(client, usage), usage, key=lambda each: each.orders)
    return found


def loss_to_restore(home: Home, lost_ms: int, nonce: int) -> tuple[Decimal, Decimal] | None:
    """The loss and the worst loss of the ledger lost then, if this nonce's mandate takes them."""
    identity = home.identity()
    stored_ms, loss_usd = identity.lost_count
    is_due = identity.fresh_nonce < stored_ms == lost_ms < nonce
    return (loss_usd, identity.lost_worst_usd) if is_due else None


def is_count_lost(home: Home, terms: Terms) -> bool:
    """Then nothing opens until a newer mandate is signed, even one with the same limits."""
    with suppress(MandateError):
        return terms.nonce <= read_saved(home, terms.account)[1]
    return False


def read_profit(home: Home) -> Profit | None:
    """As of the guardian's last reading, if that can be read."""
    try:
        saved, _ = read_saved(home, home.require_current().mandate.terms.account)
    except MandateError:
        return None
    return saved.profit if saved and saved.profit.agent else None


class Carried(NamedTuple):
    """What the next mandate of this home starts with, unless it follows a revocation."""

    loss_usd: Decimal
    daily_loss_usd: Decimal
    markets: Markets


def read_carried(home: Home, now_ms: int) -> Carried | None:
    if (profit := read_profit(home)) is None:
        return None
    return Carried(profit.loss_usd, profit.daily_loss_usd(now_ms), profit.markets)
