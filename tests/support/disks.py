"""Real SQLite on a disk whose syncs and long reads can be held up."""

import sqlite3
import threading
from contextlib import closing, contextmanager

from guardian.host import Host


class SlowDisk(Host):
    def __init__(self):
        self.synced_on = []  # The thread of each sync.
        self.is_syncing, self._may_go_on = threading.Event(), threading.Event()
        self._may_go_on.set()

    @contextmanager
    def stalled(self):
        """Each sync, and each check of the whole file, lasts until this ends."""
        self._may_go_on.clear()
        self.is_syncing.clear()
        try:
            yield
        finally:
            self._may_go_on.set()

    def sync_commits(self, database):
        self.synced_on.append(threading.current_thread())
        self.is_syncing.set()
        self._may_go_on.wait()
        super().sync_commits(database)

    def open_database(self, uri, timeout):
        disk = self

        class Database(sqlite3.Connection):
            def execute(self, statement, *values):
                if "quick_check" in statement:
                    disk._may_go_on.wait()
                return super().execute(statement, *values)

        flags = {"uri": True, "isolation_level": None, "check_same_thread": False}
        return sqlite3.connect(uri, timeout=timeout, factory=Database, **flags)


@contextmanager
def locked(path):
    """Another program holds the ledger's write lock."""
    with closing(sqlite3.connect(path, isolation_level=None, timeout=0)) as db:
        db.execute("BEGIN IMMEDIATE")
        yield
