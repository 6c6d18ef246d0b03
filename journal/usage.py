"""What the account has opened in a day."""

import sqlite3
from contextlib import closing
from decimal import Decimal
from functools import reduce
from pathlib import Path

from journal import file as ledger_file
from journal.entries import NO_USAGE, plus
from mandate.situation import Usage
from mandate.terms import DAY_MS, Terms


def read_usage(db: sqlite3.Connection, account: str, day: int) -> dict[str, Usage]:
    """By client."""
    query = "SELECT client, orders, notional_usd FROM usage WHERE account = ? AND day = ?"
    rows = db.execute(query, (account, day))
    return {client: Usage(orders, Decimal(usd)) for client, orders, usd in rows}


def account_usage(
    by_client: dict[str, Usage], terms: Terms, now_ms: int, spent_at_ms: int | None
) -> Usage:
    """On the day that a ledger was lost the usage is unknown, so all limits count as spent."""
    if spent_at_ms is not None and now_ms // DAY_MS <= spent_at_ms // DAY_MS:
        return Usage(terms.limits.max_daily_orders, terms.limits.max_daily_notional_usd)
    return reduce(plus, by_client.values(), NO_USAGE)


def read_today(path: Path, terms: Terms, now_ms: int) -> Usage:
    """From outside the guardian."""
    with closing(ledger_file.connect(path, writable=False)) as db:
        try:
            by_client = read_usage(db, terms.account.lower(), now_ms // DAY_MS)
            spent = db.execute("SELECT max(value) FROM facts WHERE name = 'spent_at_ms'").fetchone()
        except (sqlite3.Error, ArithmeticError) as error:
            raise ledger_file.damaged(path, str(error)) from None
    return account_usage(by_client, terms, now_ms, spent[0])
