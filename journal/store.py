"""All that may wait for the ledger's disk or for SQLite's lock. It runs on a worker thread."""

import sqlite3
import threading
from dataclasses import dataclass, field
from typing import Any

from guardian.request import Record
from journal import file as ledger_file
from journal.tail import Row
from mandate.situation import Usage


@dataclass(slots=True)
class Changes:
    """What the ledger's file does not hold yet."""

    serial: int = 0  # A later copy includes all that an earlier one could not store.
    entries: list[Row] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    usage: dict[tuple[str, int, str], Usage] = field(default_factory=dict)
    records: dict[int, tuple[Record, int | None]] = field(default_factory=dict)  # With answer seq.
    keys: dict[str, int] = field(default_factory=dict)
    cloids: dict[str, tuple[int, str]] = field(default_factory=dict)

    def copy(self) -> "Changes":
        self.serial += 1
        return Changes(
            self.serial,
            list(self.entries),
            dict(self.facts),
            dict(self.usage),
            dict(self.records),
            dict(self.keys),
            dict(self.cloids),
        )

    def forget(self, stored: "Changes") -> None:
        """Keeps what has changed since `stored` was copied."""
        last_seq = stored.entries[-1][0] if stored.entries else 0
        self.entries = [row for row in self.entries if row[0] > last_seq]
        self.facts = _changed(self.facts, stored.facts)
        self.usage = _changed(self.usage, stored.usage)
        self.records = _changed(self.records, stored.records)
        self.cloids = _changed(self.cloids, stored.cloids)
        self.keys = {key: seq for key, seq in self.keys.items() if seq in self.records}


def _changed(now: dict[Any, Any], then: dict[Any, Any]) -> dict[Any, Any]:
    return {key: value for key, value in now.items() if key not in then or then[key] is not value}


class Store:
    def __init__(self, db: sqlite3.Connection, seq: int) -> None:
        self._db, self._seq, self._serial = db, seq, 0
        self._lock = threading.Lock()  # The last commit of a run may meet one that is under way.

    def find_damage(self) -> str | None:
        """Reads every page."""
        with self._lock:
            return ledger_file.find_damage(self._db)

    def commit(self, changes: Changes) -> str | None:
        """Writes and syncs all of the changes or none. Returns why it could not."""
        with self._lock:
            if changes.serial < self._serial:
                return None
            try:
                with self._db:
                    self._db.execute("BEGIN IMMEDIATE")
                    self._write(changes)
                    self._db.commit()
            except sqlite3.Error as error:
                return str(error)
            self._serial = changes.serial
            self._seq = changes.entries[-1][0] if changes.entries else self._seq
            return None

    def interrupt(self) -> None:
        self._db.interrupt()

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _write(self, changes: Changes) -> None:
        many, records = self._db.executemany, changes.records
        usage = ((*of, u.orders, str(u.notional_usd)) for of, u in changes.usage.items())
        repeats = ((key, seq, records[seq][1]) for key, seq in changes.keys.items())
        cloids = ((cloid, *sender) for cloid, sender in changes.cloids.items())
        unsettled = {seq for seq, (record, _) in records.items() if record.is_unsettled()}
        many(
            "INSERT INTO journal VALUES (?, ?, ?)", (r for r in changes.entries if r[0] > self._seq)
        )
        many("REPLACE INTO facts VALUES (?, ?)", changes.facts.items())
        many("REPLACE INTO usage VALUES (?, ?, ?, ?, ?)", usage)
        many("REPLACE INTO repeats VALUES (?, ?, ?)", repeats)
        many("REPLACE INTO cloids VALUES (?, ?, ?)", cloids)
        many("REPLACE INTO unsettled VALUES (?)", zip(unsettled))
        many("DELETE FROM unsettled WHERE seq = ?", zip(records.keys() - unsettled))
