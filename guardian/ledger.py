"""The guardian's counters and journal.

Appending counts at once, in memory, so judging and counting are one step. `synced` then says
whether the record has reached the disk. What cannot be written waits, in order, until it can.
"""

import asyncio
import logging
import os
import sqlite3
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec

from agentkey.home import Home
from guardian import ledger_file
from guardian.entries import (
    NO_USAGE,
    AnswerEntry,
    Entry,
    EventEntry,
    RequestEntry,
    decode_entry,
    encode_entry,
    link,
    plus,
)
from guardian.usage import read_usage
from mandate.actions import orders_of
from mandate.errors import MandateError
from mandate.situation import Usage
from mandate.terms import DAY_MS

log = logging.getLogger(__name__)
_UNREADABLE = (sqlite3.Error, msgspec.DecodeError, ArithmeticError, TypeError)


@dataclass(frozen=True, slots=True)
class Record:
    """A judged request, and what became of it if it was approved."""

    seq: int
    request: RequestEntry
    answer: AnswerEntry | None = None


class Ledger:
    def __init__(self, db: sqlite3.Connection, path: Path | None, damage: str | None) -> None:
        self._db, self._damage = db, damage
        self._file = (str(path), path.stat().st_ino) if path else None
        self._write_error: str | None = None
        self.seq: int
        self.head: bytes
        self.seq, self.head = db.execute("SELECT max(seq), hash FROM journal").fetchone()
        self._facts: dict[str, Any] = dict(db.execute("SELECT name, value FROM facts"))
        self._usage: dict[tuple[str, int], dict[str, Usage]] = {}
        # Not on disk yet.
        self._statements: list[tuple[str, tuple[Any, ...]]] = []
        self._new_facts: dict[str, Any] = {}
        self._new_records: dict[str, Record] = {}
        self._new_cloids: dict[str, tuple[int, str]] = {}
        self._commit: asyncio.Future[bool] | None = None

    @classmethod
    def open(cls, home: Home, now_ms: int) -> Self:
        """Always gives a ledger to record exits in. If it is not the home's, `problem` says why."""
        try:
            return cls(ledger_file.open_own(home, now_ms), home.path / ledger_file.LEDGER, None)
        except (MandateError, OSError) as error:
            log.error("%s; %s", error, getattr(error, "hint", "mend that and start again"))
        damage = "the ledger is lost or damaged"
        try:
            return cls(ledger_file.open_spare(home, now_ms), None, damage)
        except (MandateError, OSError, sqlite3.Error):
            log.error("no file can be written, so exits will be recorded in memory only")
            return cls(ledger_file.in_memory(now_ms), None, damage)

    def problem(self) -> str | None:
        """Why nothing may open, if so."""
        if self._file and not self._damage:
            path, inode = self._file
            try:
                # SQLite goes on writing to a deleted file, where the counts would die with us.
                if os.stat(path).st_ino != inode:
                    self._damage = "the ledger was replaced while in use"
                os.stat(path + "-wal")
            except OSError:
                self._damage = "the ledger was deleted while in use"
        return self._damage or self._write_error

    def fact(self, name: str) -> Any:
        return self._facts.get(name)

    def set_fact(self, name: str, value: Any) -> None:
        self._facts[name] = self._new_facts[name] = value

    def usage(self, account: str, day: int) -> dict[str, Usage]:
        """By client."""
        if (account, day) not in self._usage:
            try:
                self._usage[account, day] = read_usage(self._db, account, day)
            except _UNREADABLE as error:
                self._found_damage(error)
                return {}
        return self._usage[account, day]

    def record_of(self, key: str) -> Record | None:
        """The earlier request that this one repeats."""
        if record := self._new_records.get(key):
            return record
        rows = self._query("SELECT seq, answer_seq FROM repeats WHERE key = ?", key)
        return self._record(*rows[0]) if rows else None

    def sender_of(self, cloid: str) -> tuple[int, str] | None:
        """The last entry that sent this cloid, and its client."""
        if sender := self._new_cloids.get(cloid):
            return sender
        return next(
            iter(self._query("SELECT seq, client FROM cloids WHERE cloid = ?", cloid)), None
        )

    def unsettled(self) -> list[Record]:
        records = (self._record(seq, None) for (seq,) in self._query("SELECT seq FROM unsettled"))
        return [record for record in records if record]

    def newest(self, count: int) -> list[tuple[int, bytes]]:
        self.flush()
        return self._query("SELECT seq, body FROM journal ORDER BY seq DESC LIMIT ?", count)

    def append(self, entry: Entry) -> int:
        body = encode_entry(entry)
        self.seq, self.head = self.seq + 1, link(self.head, body)
        self._write("INSERT INTO journal VALUES (?, ?, ?)", self.seq, self.head, body)
        self.set_fact("head", self.seq)
        return self.seq

    def append_if_writable(self, entry: Entry) -> None:
        """For what sent nothing, so that a full disk does not fill the memory too."""
        if not self._write_error:
            self.append(entry)

    def append_event(self, now_ms: int, event: str, detail: str | None = None) -> None:
        self.append(EventEntry(at_ms=now_ms, event=event, detail=detail))

    def append_request(self, entry: RequestEntry, account: str) -> Record:
        if entry.refused and self._write_error:
            return Record(0, entry)
        record = Record(self.append(entry), entry)
        self._remember(record, None)
        if entry.approved:
            self._count(entry, account, entry.usage(), 1)
            self.set_fact("nonce", entry.nonce)
            self._write("INSERT INTO unsettled VALUES (?)", record.seq)
            for cloid in filter(None, (order.cloid for order in orders_of(entry.action))):
                sender = self._new_cloids[cloid] = (record.seq, entry.client)
                self._write("INSERT OR REPLACE INTO cloids VALUES (?, ?, ?)", cloid, *sender)
        return record

    def append_answer(self, record: Record, answer: AnswerEntry, account: str) -> Record:
        answered = Record(record.seq, record.request, answer)
        self._remember(answered, self.append(answer))
        self._count(record.request, account, answer.given_back, -1)
        if answer.outcome != "unknown":
            self._write("DELETE FROM unsettled WHERE seq = ?", record.seq)
        return answered

    async def synced(self) -> bool:
        """Whether all that was appended is on disk. One turn of the loop shares one sync."""
        return await asyncio.shield(self._commit) if self._commit else self.flush()

    def flush(self) -> bool:
        if not self._statements and not self._new_facts:
            return True
        try:
            self._db.execute("BEGIN IMMEDIATE")
            for statement, values in self._statements:
                self._db.execute(statement, values)
            self._db.executemany("REPLACE INTO facts VALUES (?, ?)", self._new_facts.items())
            self._db.execute("COMMIT")
        except sqlite3.Error as error:
            self._db.rollback()
            if not self._write_error:
                log.error("cannot write the ledger (%s); exits only until that works", error)
            self._write_error = f"the ledger cannot be written: {error}"
            return False
        if self._write_error:
            log.warning("the ledger can be written again, and is up to date")
        self._write_error = None
        for unwritten in (self._statements, self._new_facts, self._new_records, self._new_cloids):
            unwritten.clear()
        return True

    def close(self) -> None:
        self.flush()
        self._db.close()

    def _write(self, statement: str, *values: Any) -> None:
        self._statements.append((statement, values))
        if self._commit is None:
            loop = asyncio.get_running_loop()
            self._commit = loop.create_future()
            loop.call_soon(self._commit_group, self._commit)

    def _commit_group(self, commit: asyncio.Future[bool]) -> None:
        self._commit = None
        commit.set_result(self.flush())

    def _count(self, entry: RequestEntry, account: str, usage: Usage, sign: int) -> None:
        if usage.orders:
            day, client = entry.at_ms // DAY_MS, entry.client
            by_client = self.usage(account, day)
            total = by_client[client] = plus(by_client.get(client, NO_USAGE), usage, sign)
            row = (account, day, client, total.orders, str(total.notional_usd))
            self._write("REPLACE INTO usage VALUES (?, ?, ?, ?, ?)", *row)

    def _remember(self, record: Record, answer_seq: int | None) -> None:
        if key := record.request.key:
            self._new_records[key] = record
            self._write("REPLACE INTO repeats VALUES (?, ?, ?)", key, record.seq, answer_seq)

    def _record(self, seq: int, answer_seq: int | None) -> Record | None:
        rows = self._query("SELECT body FROM journal WHERE seq IN (?, ?)", seq, answer_seq)
        try:
            entries: list[Any] = [decode_entry(body) for (body,) in rows]
            return Record(seq, *entries)
        except _UNREADABLE as error:
            self._found_damage(error)
            return None

    def _query(self, query: str, *values: Any) -> list[Any]:
        try:
            return self._db.execute(query, values).fetchall()
        except sqlite3.Error as error:
            self._found_damage(error)
            return []

    def _found_damage(self, error: Exception) -> None:
        log.error("the ledger is damaged (%s); exits only", error)
        self._damage = "the ledger is damaged"
