"""Every question that is asked of a ledger, by the guardian or from another process."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from journal import file as ledger_file
from journal.entries import Entry, Row, entry_of, heading_of
from journal.records import Record, with_records
from mandate.situation import Usage

T = TypeVar("T")
UNREADABLE = (sqlite3.Error, msgspec.DecodeError, ArithmeticError, TypeError)
_ROWS = "SELECT seq, hash, CAST(body AS BLOB) FROM journal"


class Journal:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def head(self) -> tuple[int, bytes]:
        """The last entry's number and hash."""
        seq, digest = self._db.execute("SELECT max(seq), hash FROM journal").fetchone()
        return seq, digest

    def rows(self, after: int = 0, *, newest_first: bool = False) -> Iterator[Row]:
        order = "DESC" if newest_first else "ASC"
        return self._db.execute(f"{_ROWS} WHERE seq > ? ORDER BY seq {order}", (after,))

    def follow(self, after: int = 0) -> Iterator[tuple[int, Entry, Record | None]]:
        """Each later entry. A request or an answer comes with its record as it then stood."""
        return with_records(((row[0], entry_of(row)) for row in self.rows(after)), self.record_at)

    def last_seq_before(self, at_ms: int) -> int:
        rows = self.rows(newest_first=True)
        return next((row[0] for row in rows if heading_of(row).at_ms < at_ms), 0)

    def facts(self) -> dict[str, Any]:
        return dict(self._db.execute("SELECT name, value FROM facts"))

    def fact(self, name: str) -> Any:
        row = self._db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return row[0] if row else None

    def load(self, name: str, kind: type[T]) -> T | None:
        """Decodes a fact whose value is JSON."""
        value = self.fact(name)
        return None if value is None else msgspec.json.decode(value, type=kind)

    def usage(self, account: str, day: int) -> dict[str, Usage]:
        """The day's openings, by client."""
        query = "SELECT client, orders, notional_usd FROM usage WHERE account = ? AND day = ?"
        rows = self._db.execute(query, (account, day))
        return {client: Usage(orders, Decimal(usd)) for client, orders, usd in rows}

    def sender_of(self, cloid: str) -> tuple[int, str] | None:
        """The last entry that sent this cloid, and its client."""
        query = "SELECT seq, client FROM cloids WHERE cloid = ?"
        sender: tuple[int, str] | None = self._db.execute(query, (cloid,)).fetchone()
        return sender

    def record_of(self, key: str) -> Record | None:
        """The request with this idempotency key, and its last answer."""
        query = "SELECT seq, answer_seq FROM repeats WHERE key = ?"
        found = self._db.execute(query, (key,)).fetchone()
        return self.record_at(*found) if found else None

    def record_at(self, seq: int, answer_seq: int | None = None) -> Record:
        """The request in entry `seq`, with no answer unless that is named too."""
        rows = self._db.execute(f"{_ROWS} WHERE seq IN (?, ?)", (seq, answer_seq))
        entries: list[Any] = [entry_of(row) for row in rows]
        return Record(seq, *entries)

    def unsettled(self) -> list[Record]:
        """The approved requests whose outcome is not known, oldest first."""
        seqs = self._db.execute("SELECT seq FROM unsettled ORDER BY seq").fetchall()
        return [self.record_at(seq) for (seq,) in seqs]


@contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    """The ledger as it is now, read-only, beside a running guardian. Raises only `MandateError`."""
    with closing(ledger_file.connect(path, writable=False)) as db:
        try:
            db.execute("BEGIN")
            (journal := Journal(db)).head()  # The snapshot is taken at the first read.
            yield journal
        except UNREADABLE as error:
            raise ledger_file.damaged(path, str(error)) from None
