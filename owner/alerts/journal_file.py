"""The questions that alerts ask of the guardian's ledger, which they open read-only."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from agentkey.home import Home
from journal import file as ledger_file
from journal.entries import BeginEntry, Entry
from journal.reading import Row, entry_of, heading_of

_ROWS = "SELECT seq, hash, CAST(body AS BLOB) FROM journal"
_SEARCHED_ENTRIES = 20_000


class JournalFile:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def beginning(self) -> BeginEntry:
        for _, entry in self._entries("seq = 1"):
            if isinstance(entry, BeginEntry):
                return entry
        raise sqlite3.DatabaseError("its first entry is missing")

    def replaces_a_lost_one(self) -> bool:
        return bool(self._db.execute("SELECT 1 FROM facts WHERE name = 'spent_at_ms'").fetchone())

    def head(self) -> tuple[int, bytes]:
        seq, digest = self._db.execute("SELECT max(seq), hash FROM journal").fetchone()
        return seq, digest

    def last_seq_before(self, at_ms: int) -> int:
        rows: Iterator[Row] = self._db.execute(f"{_ROWS} ORDER BY seq DESC")
        return next((row[0] for row in rows if heading_of(row).at_ms < at_ms), 0)

    def after(self, seq: int, count: int) -> list[tuple[int, Entry]]:
        return self._entries("seq > ? ORDER BY seq LIMIT ?", seq, count)

    def unsettled(self) -> list[tuple[int, Entry]]:
        return self._entries("seq IN (SELECT seq FROM unsettled ORDER BY seq LIMIT 20)")

    def about_cloid(self, cloid: str) -> list[tuple[int, Entry]]:
        """The last requests that mention the cloid, each followed by its answers."""
        sender = self._db.execute("SELECT seq FROM cloids WHERE cloid = ?", (cloid,)).fetchone()
        if sender is None:
            return []
        holding = "seq BETWEEN ? AND ? AND instr(CAST(body AS TEXT), ?)"
        span, found = (sender[0] - _SEARCHED_ENTRIES, sender[0]), []
        for seq, entry in self._entries(f"{holding} ORDER BY seq DESC LIMIT 20", *span, cloid):
            answers = self._entries(holding, seq, seq + 1000, f'"request_seq":{seq},')
            found += [(seq, entry), *answers]
        return found

    def _entries(self, where: str, *values: object) -> list[tuple[int, Entry]]:
        rows = self._db.execute(f"{_ROWS} WHERE {where}", values)
        return [(row[0], entry_of(row)) for row in rows]


@contextmanager
def opened(home: Home) -> Iterator[JournalFile]:
    """Opened afresh each time, since the file may be replaced. Raises only `MandateError`."""
    path = home.path / ledger_file.LEDGER
    with closing(ledger_file.connect(path, writable=False)) as db:
        try:
            yield JournalFile(db)
        except sqlite3.Error as error:
            raise ledger_file.damaged(path, str(error)) from None
