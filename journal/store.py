"""Writes the ledger's file, so that the event loop never waits for the disk.

The loop commits without a sync, which is enough to outlive a killed process. A worker thread then
syncs SQLite's write-ahead log, and now and then copies the log into the database (a checkpoint).
Neither needs the write lock. The loop keeps that between its commits, so that no other program can
take it and leave an exit's entry waiting in memory.
"""

import sqlite3
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from agentkey.folder import sync_folder
from journal import file as ledger_file
from journal.disk import Disk
from journal.entries import Row
from journal.records import Record
from mandate.situation import Usage

_COMMITS_PER_CHECKPOINT = 200


@dataclass(slots=True)
class Changes:
    """The next transaction. It grows only while the ledger cannot be written."""

    rows: list[Row] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    usage: dict[tuple[str, int, str], Usage] = field(default_factory=dict)
    records: dict[int, tuple[Record, int | None]] = field(default_factory=dict)  # With answer seq.
    keys: dict[str, int] = field(default_factory=dict)
    cloids: dict[str, tuple[int, str]] = field(default_factory=dict)


class Store:
    def __init__(self, db: sqlite3.Connection, disk: Disk) -> None:
        self._db, self._disk, self._path = db, disk, ledger_file.path_of(db)
        self._threads_db = (
            ledger_file.connect(self._path, writable=True, disk=disk) if self._path else db
        )
        self._in_thread = threading.Lock()  # Closing may meet a job that is under way.
        self._commits = 0  # Since the last checkpoint that left nothing in the log.
        db.executescript("PRAGMA synchronous=OFF; PRAGMA wal_autocheckpoint=0")
        db.execute("PRAGMA busy_timeout=5")  # In ms. A reader can hold the lock for an instant.

    def commit(self, changes: Changes) -> None:
        """Writes all of the changes, or none and raises `sqlite3.Error`."""
        many, records = self._db.executemany, changes.records
        usage = ((*of, u.orders, str(u.notional_usd)) for of, u in changes.usage.items())
        repeats = ((key, seq, records[seq][1]) for key, seq in changes.keys.items())
        cloids = ((cloid, *sender) for cloid, sender in changes.cloids.items())
        unsettled = {seq for seq, (record, _) in records.items() if record.is_unsettled()}
        self._db.commit()  # Only a transaction that begins after a checkpoint starts the log over.
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            many("INSERT INTO journal VALUES (?, ?, ?)", changes.rows)
            many("REPLACE INTO facts VALUES (?, ?)", changes.facts.items())
            many("REPLACE INTO usage VALUES (?, ?, ?, ?, ?)", usage)
            many("REPLACE INTO repeats VALUES (?, ?, ?)", repeats)
            many("REPLACE INTO cloids VALUES (?, ?, ?)", cloids)
            many("REPLACE INTO unsettled VALUES (?)", zip(unsettled))
            many("DELETE FROM unsettled WHERE seq = ?", zip(records.keys() - unsettled))
            self._db.commit()
        self._commits += 1
        with suppress(sqlite3.Error):  # Someone else was quicker. The next commit reports that.
            self._db.execute("BEGIN IMMEDIATE")

    def find_damage(self) -> str | None:
        """Reads every page, on a worker thread."""
        with self._in_thread:
            return ledger_file.find_damage(self._threads_db)

    def sync(self, *, is_first: bool) -> None:
        """On a worker thread. The log is a new file at each start, so its name is synced once."""
        if self._path:
            self._disk.sync_commits(self._path)
            if is_first:
                sync_folder(self._path.parent)

    @property
    def needs_checkpoint(self) -> bool:
        return self._commits >= _COMMITS_PER_CHECKPOINT

    def checkpoint(self) -> None:
        """On a worker thread. The log starts over only if no commit came meanwhile."""
        commits = self._commits
        with self._in_thread:
            self._threads_db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        if self._commits == commits:
            self._commits = 0

    def close(self) -> None:
        if self._in_thread.locked():
            self._threads_db.interrupt()
        self._db.close()
        with self._in_thread:
            self._threads_db.close()  # The last to close makes a checkpoint, and this one syncs it.
