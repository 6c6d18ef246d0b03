"""What the account has opened in a day."""

import sqlite3
from functools import reduce
from pathlib import Path

from journal.entries import NO_USAGE, plus
from journal.reader import Journal, open_journal
from mandate.situation import Usage
from mandate.terms import DAY_MS, Terms


def read_usage(db: sqlite3.Connection, account: str, day: int) -> dict[str, Usage]:
    """By client."""
    return Journal(db).usage(account, day)


def account_usage(
    by_client: dict[str, Usage], terms: Terms, now_ms: int, spent_at_ms: int | None
) -> Usage:
    """On the day that a ledger was lost the usage is unknown, so all limits count as spent."""
    if spent_at_ms is not None and now_ms // DAY_MS <= spent_at_ms // DAY_MS:
        return Usage(terms.limits.max_daily_orders, terms.limits.max_daily_notional_usd)
    return reduce(plus, by_client.values(), NO_USAGE)


def read_today(path: Path, terms: Terms, now_ms: int) -> Usage:
    """From outside the guardian."""
    with open_journal(path) as journal:
        by_client = journal.usage(terms.account.lower(), now_ms // DAY_MS)
        return account_usage(by_client, terms, now_ms, journal.fact("spent_at_ms"))
