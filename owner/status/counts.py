"""The profit and the day's fills as the guardian last saved them, read from outside it."""

import sqlite3
from contextlib import closing, suppress
from decimal import Decimal
from typing import Any, NamedTuple, TypeVar

import msgspec

from account.account import Count as Saved
from account.open_orders import filled_or_open_usd
from account.profit import Profit
from agentkey.home import Home
from journal import file as ledger_file
from journal.counts import newest_count, read_handover
from journal.usage import read_usage
from mandate.errors import MandateError
from mandate.markets import Markets
from mandate.terms import DAY_MS, Terms

T = TypeVar("T")


def read_saved(home: Home, account: str) -> tuple[Saved | None, int]:
    """The count that a guardian would go on from, and when a ledger was last lost, or 0."""
    path = home.path / ledger_file.LEDGER
    facts: dict[str, Any] = {}

    def load(name: str, kind: type[T]) -> T | None:
        return msgspec.json.decode(facts[name], type=kind) if name in facts else None

    try:
        if home.identity().ledger_id:
            with closing(ledger_file.connect(path, writable=False)) as db:
                facts = dict(db.execute("SELECT * FROM facts"))
        lost_ms = facts.get("spent_at_ms") or 0
        saved = newest_count(load, account.lower(), read_handover(home), lost_ms)
    except (sqlite3.Error, msgspec.DecodeError, TypeError) as error:
        raise ledger_file.damaged(path, str(error)) from None
    if saved and saved.profit.fresh_nonce < home.identity().fresh_nonce <= home.newest_nonce():
        saved.profit = Profit()
    return saved, max(lost_ms, saved.profit.lost_ms if saved else 0)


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


def saved_use(saved: Saved | None, terms: Terms, now_ms: int) -> dict[str, Decimal]:
    """By limit, the use that only the guardian counts."""
    profit = saved.profit if saved else Profit()
    use = {"max_loss_usd": profit.loss_usd}
    if terms.format >= 2:
        use["max_daily_notional_usd"] = sum(_filled_or_open(saved, now_ms).values(), Decimal(0))
        use["max_daily_loss_usd"] = profit.daily_loss_usd(now_ms)
    return use


def use_by_client(
    home: Home, saved: Saved | None, terms: Terms, now_ms: int
) -> dict[str, dict[str, Decimal | int]]:
    """Each client's own use of the two daily totals."""
    path, day = home.path / ledger_file.LEDGER, now_ms // DAY_MS
    with closing(ledger_file.connect(path, writable=False)) as db:
        try:
            usage = read_usage(db, terms.account.lower(), day)
        except (sqlite3.Error, ArithmeticError) as error:
            raise ledger_file.damaged(path, str(error)) from None
    notional = {client: use.notional_usd for client, use in usage.items()}
    if terms.format >= 2:
        notional = _filled_or_open(saved, now_ms)
    return {
        client: {
            "max_daily_orders": usage[client].orders if client in usage else 0,
            "max_daily_notional_usd": notional.get(client, 0),
        }
        for client in usage.keys() | notional.keys()
    }


def _filled_or_open(saved: Saved | None, now_ms: int) -> dict[str, Decimal]:
    orders, filled = (saved.orders, saved.filled_usd) if saved else ([], {})
    return filled_or_open_usd(orders, filled, now_ms // DAY_MS, lambda coin: None)
