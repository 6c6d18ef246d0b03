"""Real SQLite on a disk that takes time to sync, can fill up, or loses what was not synced."""

import asyncio
import sqlite3
from pathlib import Path

from tests.simulation.machine.loop import PROCESS

AMPLE_BYTES = 100 * 2**30
_SYNCHRONOUS_FULL = 2
_WRITES = ("INSERT", "REPLACE", "UPDATE", "DELETE", "CREATE")
_execute = sqlite3.Connection.execute


class Disk:
    def __init__(self, sync_seconds):
        self.sync_seconds = sync_seconds
        self.free_bytes = AMPLE_BYTES
        self.on_commit = None
        self.may_lose_power = False
        self.on_synced = lambda rows, seconds: None  # The journal's rows are safe after that long.
        self._databases = []

    def open(self, uri, timeout):
        db = sqlite3.connect(uri, uri=True, isolation_level=None, timeout=timeout, factory=Database)
        db.disk, db.path = self, _execute(db, "PRAGMA database_list").fetchone()[2]
        db.written_rows, db.committed_rows = [], []
        self._databases.append(db)
        if self.may_lose_power:
            db.remember_as_synced()
        return db

    def sync(self, path):
        seconds = process.wait(self.sync_seconds) if (process := PROCESS.get()) else 0
        for db in (db for db in self._databases if db.path == path):
            self.on_synced(db.committed_rows, seconds)
            db.committed_rows = []
            if self.may_lose_power:
                db.remember_as_synced(seconds)

    def expect_power_cut(self):
        """Copying a database at each sync is slow, so it begins only shortly before the cut."""
        self.may_lose_power = True
        for db in self._databases:
            db.remember_as_synced()

    def release(self):
        """Closes the files of a process that has ended. Returns whether a commit was lost."""
        is_cut = self.may_lose_power
        behind = [db for db in self._databases if is_cut and db.is_open and db.unsynced_commits]
        for db in self._databases:
            db.close()
        for db in behind:
            if db.synced and Path(db.path).exists():
                Path(db.path).write_bytes(db.synced)
                for suffix in ("-wal", "-shm"):
                    Path(db.path + suffix).unlink(missing_ok=True)
        self._databases, self.may_lose_power, self.on_commit = [], False, None
        return bool(behind)


class Database(sqlite3.Connection):
    is_open = True
    synced = None  # The file as a power cut would leave it.
    unsynced_commits = 0
    _committed_changes = 0

    def execute(self, statement, values=()):
        if statement == "COMMIT":
            return self.commit()
        return self._run(super().execute, statement, values)

    def executemany(self, statement, rows):
        if statement.startswith("INSERT INTO journal"):
            self.written_rows += rows
        return self._run(super().executemany, statement, rows)

    def commit(self):
        if self.total_changes != self._committed_changes:
            self._require_room()
        super().commit()
        self._note_commit()

    def rollback(self):
        super().rollback()
        self.written_rows = []
        self._committed_changes = self.total_changes

    def close(self):
        self.is_open = False
        super().close()

    def remember_as_synced(self, after_seconds=0):
        try:
            image, commits = self.serialize(), self.unsynced_commits
        except sqlite3.Error:  # It is closed or damaged.
            image, commits = None, 0

        def remember():
            self.synced, self.unsynced_commits = image, max(0, self.unsynced_commits - commits)

        if after_seconds:
            asyncio.get_running_loop().call_later(after_seconds, remember)
        else:
            remember()

    def _run(self, run, statement, values):
        if self.in_transaction:
            return run(statement, values)
        if statement.startswith(_WRITES):
            self._require_room()
        cursor = run(statement, values)
        if not self.in_transaction:
            self._note_commit()
        return cursor

    def _require_room(self):
        if self.path and not self.disk.free_bytes:
            self.rollback()
            error = sqlite3.OperationalError("database or disk is full")
            error.sqlite_errorcode, error.sqlite_errorname = sqlite3.SQLITE_FULL, "SQLITE_FULL"
            raise error

    def _note_commit(self):
        if self.total_changes == self._committed_changes:  # SQLite syncs no empty commit.
            return
        self._committed_changes = self.total_changes
        self.committed_rows, self.written_rows = self.committed_rows + self.written_rows, []
        self.unsynced_commits += self.disk.may_lose_power
        if self.path and _execute(self, "PRAGMA synchronous").fetchone()[0] >= _SYNCHRONOUS_FULL:
            self.disk.sync(self.path)
        if self.disk.on_commit:
            self.disk.on_commit()
