"""What the account has opened in a day."""

import sqlite3
from pathlib import Path

from journal.reader import Journal, open_journal
from mandate.situation import Usage, account_usage
from mandate.terms import DAY_MS, Terms


def read_usage(db: sqlite3.Connection, account: str, day: int) -> dict[str, Usage]:
    """By client."""
    return Journal(db).usage(account, day)


def read_today(path: Path, terms: Terms, now_ms: int) -> Usage:
    """From outside the guardian."""
    with open_journal(path) as journal:
        by_client = journal.usage(terms.account.lower(), now_ms // DAY_MS)
        return account_usage(by_client, terms, now_ms, journal.fact("spent_at_ms"))
