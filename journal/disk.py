"""All that the journal needs of a computer, so that a simulation can stand in for it."""

import secrets
import shutil
import sqlite3
from pathlib import Path

from agentkey.folder import sync_folder


class Disk:
    def open_database(self, uri: str, timeout: float) -> sqlite3.Connection:
        return sqlite3.connect(
            uri, uri=True, isolation_level=None, timeout=timeout, check_same_thread=False
        )

    def sync_commits(self, database: Path) -> None:
        """Returns once all that was committed to the database would outlive a power cut."""
        # Only the write-ahead log is opened. Closing the database's own file would drop its locks.
        sync_folder(Path(f"{database}-wal"))

    def free_bytes(self, path: Path) -> int:
        return shutil.disk_usage(path).free

    def random_id(self) -> str:
        return secrets.token_hex(16)


THIS_DISK = Disk()
