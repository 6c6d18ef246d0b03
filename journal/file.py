"""The ledger's SQLite file: its schema, and telling a first start from a lost or damaged file."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from agentkey.folder import sync_folder
from agentkey.home import Home
from journal.disk import THIS_DISK, Disk
from journal.entries import FORMAT, GENESIS, BeginEntry, encode_entry, link
from mandate.errors import MandateError, printable

LEDGER = "ledger.db"
SPARE_LEDGER = "ledger-exits.db"  # Records exits while the ledger is lost or damaged.
SCHEMA_VERSION = 1
_SCHEMA = f"""
CREATE TABLE journal (seq INTEGER PRIMARY KEY, hash BLOB NOT NULL, body BLOB NOT NULL);
CREATE TABLE usage (
    account TEXT, day INTEGER, client TEXT, orders INTEGER NOT NULL, notional_usd TEXT NOT NULL,
    PRIMARY KEY (account, day, client)
) WITHOUT ROWID;
CREATE TABLE repeats (key TEXT PRIMARY KEY, seq INTEGER NOT NULL, answer_seq INTEGER) WITHOUT ROWID;
CREATE TABLE cloids (cloid TEXT PRIMARY KEY, seq INTEGER NOT NULL, client TEXT NOT NULL)
    WITHOUT ROWID;
CREATE TABLE unsettled (seq INTEGER PRIMARY KEY);
CREATE TABLE facts (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
PRAGMA user_version = {SCHEMA_VERSION};
"""
_MEND = "restore it, or run `mandate guard --new-ledger`, which counts today as spent"


def connect(path: Path, *, writable: bool, disk: Disk = THIS_DISK) -> sqlite3.Connection:
    """Opens a file that exists, of the schema that we know."""
    if not path.exists():
        raise MandateError("no-ledger", f"{path} is missing", _MEND)
    try:
        uri = f"{path.as_uri()}?mode={'rw' if writable else 'ro'}"
        db = disk.open_database(uri, 0.2 if writable else 5)
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > SCHEMA_VERSION:
            message = f"{path} was written by a later version"
            raise MandateError("newer-ledger", message, "upgrade agent-mandate")
        if version != SCHEMA_VERSION:
            raise damaged(path, "it holds no ledger")
        if writable:
            db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA fullfsync=1")
    except sqlite3.Error as error:
        raise damaged(path, str(error)) from None
    return db


def path_of(db: sqlite3.Connection) -> Path | None:
    file = db.execute("PRAGMA database_list").fetchone()[2]
    return Path(file) if file else None


def find_damage(db: sqlite3.Connection) -> str | None:
    """Reads every page, which takes seconds in a large ledger."""
    try:
        (health,) = db.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.Error as error:
        return str(error)
    return None if health == "ok" else printable(health, 120)


def damaged(path: Path, reason: str) -> MandateError:
    return MandateError("damaged-ledger", f"{path} is damaged: {printable(reason, 120)}", _MEND)


def open_own(home: Home, now_ms: int, disk: Disk) -> sqlite3.Connection:
    """The home's ledger, made now only if the home has never had one. See also `find_damage`."""
    path, recorded_id = home.path / LEDGER, home.identity().ledger_id
    if recorded_id is None and not home.has(LEDGER):
        create(path, now_ms, disk)
    db = connect(path, writable=True, disk=disk)
    try:
        found_id = _check(db, path)
        if recorded_id is None:
            home.update_identity(ledger_id=found_id)
        elif found_id != recorded_id:
            raise damaged(path, "it is not the ledger that this home made")
    except BaseException:
        db.close()
        raise
    return db


def check_own(home: Home) -> None:
    """The same checks from outside the guardian, changing nothing."""
    with closing(connect(home.path / LEDGER, writable=False)) as db:
        db.execute("BEGIN")
        if damage := find_damage(db):
            raise damaged(home.path / LEDGER, damage)
        if _check(db, home.path / LEDGER) != home.identity().ledger_id:
            raise damaged(home.path / LEDGER, "it is not the ledger that this home made")


def open_spare(home: Home, now_ms: int, disk: Disk) -> sqlite3.Connection:
    path = home.path / SPARE_LEDGER
    if not home.has(SPARE_LEDGER):
        create(path, now_ms, disk)
    return connect(path, writable=True, disk=disk)


def in_memory(now_ms: int, disk: Disk) -> sqlite3.Connection:
    db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    return _fill(db, now_ms, disk)


def start_over(home: Home, now_ms: int, disk: Disk) -> None:
    """Sets the old ledger aside, and continues from the spare one that recorded the exits."""
    db = open_spare(home, now_ms, disk)
    if damage := find_damage(db):
        raise damaged(home.path / SPARE_LEDGER, damage)
    new_id = _check(db, home.path / SPARE_LEDGER)
    db.execute("INSERT OR REPLACE INTO facts VALUES ('spent_at_ms', ?)", (now_ms,))
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    db.close()
    for suffix in ("-wal", "-shm", ""):
        if home.has(LEDGER + suffix):
            os.replace(home.path / (LEDGER + suffix), home.path / f"ledger-{now_ms}.db{suffix}")
    os.replace(home.path / SPARE_LEDGER, home.path / LEDGER)
    home.update_identity(ledger_id=new_id)


def create(path: Path, now_ms: int, disk: Disk = THIS_DISK) -> None:
    """Built under another name, so that a crash leaves a whole ledger or none."""
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    draft.touch(mode=0o600)
    try:
        _fill(disk.open_database(draft.as_uri(), 5), now_ms, disk).close()
    except sqlite3.Error as error:
        message = f"cannot make {path}: {error}"
        raise MandateError("no-ledger", message, "free some disk space and start again") from None
    for stale in ("-wal", "-shm"):
        path.with_name(path.name + stale).unlink(missing_ok=True)
    os.replace(draft, path)
    sync_folder(path.parent)


def _fill(db: sqlite3.Connection, now_ms: int, disk: Disk) -> sqlite3.Connection:
    ledger_id = disk.random_id()
    body = encode_entry(BeginEntry(at_ms=now_ms, format=FORMAT, ledger_id=ledger_id))
    db.executescript(f"BEGIN; {_SCHEMA}")
    db.execute("INSERT INTO journal VALUES (1, ?, ?)", (link(GENESIS, body), body))
    db.execute("INSERT INTO facts VALUES ('id', ?), ('head', 1)", (ledger_id,))
    db.execute("COMMIT")
    return db


def _check(db: sqlite3.Connection, path: Path) -> str:
    """The ledger's id, if the end of its chain is sound."""
    try:
        facts = dict(db.execute("SELECT name, value FROM facts"))
        last = db.execute(
            "SELECT seq, hash, CAST(body AS BLOB) FROM journal ORDER BY seq DESC LIMIT 2"
        ).fetchall()
    except sqlite3.Error as error:
        raise damaged(path, str(error)) from None
    if not last or not isinstance(facts.get("head"), int) or last[0][0] < facts["head"]:
        raise damaged(path, "the end of its journal is missing")
    if last[0][1] != link(last[1][1] if last[1:] else GENESIS, last[0][2]):
        raise damaged(path, "its last entry was changed")
    return str(facts.get("id"))
