"""The guardian's journal, and the counters and look-ups that follow from it.

Appending counts at once, in memory, so judging and counting are one step. `synced` then says
whether the entry has reached the disk. What cannot be written waits, in order, until it can.

Only the journal is written on an order's path. The other tables catch up at each `flush`, and
after a crash from the entries that they had not reached.
"""

import asyncio
import logging
import os
import sqlite3
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from guardian.host import THIS_COMPUTER, Host
from guardian.journal.entries import (
    NO_USAGE,
    AnswerEntry,
    Entry,
    EventEntry,
    RequestEntry,
    UnjudgedEntry,
    decode_entry,
    encode_entry,
    link,
    plus,
)
from guardian.journal.usage import read_usage
from guardian.request import Record
from guardian.shares import Window
from mandate.actions import orders_of
from mandate.errors import MandateError
from mandate.situation import Usage
from mandate.terms import DAY_MS

log = logging.getLogger(__name__)
_FLUSH_SECONDS = 0.25
_RESERVED_BYTES = 32 * 1024 * 1024  # Of the disk, for recording exits.
_REFUSAL_BYTES_PER_MINUTE = 1024 * 1024  # For each client. Further refusals are not recorded.
_NEWEST = 5000
T = TypeVar("T")
_UNREADABLE = (sqlite3.Error, msgspec.DecodeError, ArithmeticError, TypeError)


class Ledger:
    def __init__(
        self,
        db: sqlite3.Connection,
        path: Path | None,
        damage: str | None,
        host: Host = THIS_COMPUTER,
    ) -> None:
        self._db, self.damage, self._host = db, damage, host
        self.is_lost = path is None  # Whether what earlier runs recorded is out of reach.
        self._damaged_facts: set[str] = set()
        self._refusals: defaultdict[str, Window] = defaultdict(partial(Window, host.elapsed))
        self._changed = asyncio.Event()
        self._file = (str(path), path.stat().st_ino) if path else None
        self._folder = path.parent if path else None
        self._write_error: str | None = None
        self._closed = False
        self.seq: int
        self.head: bytes
        self.seq, self.head = db.execute("SELECT max(seq), hash FROM journal").fetchone()
        self._facts: dict[str, Any] = dict(db.execute("SELECT name, value FROM facts"))
        self._usage: dict[tuple[str, int], dict[str, Usage]] = {}
        self._sync_due = self._written = self._has_new_event = False
        # These changes are not on disk yet.
        self._new_entries: list[tuple[int, bytes, bytes]] = []
        self._new_facts: dict[str, Any] = {}
        self._new_usage: dict[tuple[str, int, str], Usage] = {}
        self._new_records: dict[int, tuple[Record, int | None]] = {}  # With the answer's seq.
        self._new_keys: dict[str, int] = {}
        self._new_cloids: dict[str, tuple[int, str]] = {}
        self._catch_up()

    def problem(self) -> str | None:
        """Why the ledger allows no openings, or None if it is sound."""
        if self._file and not self.damage:
            path, inode = self._file
            try:
                # SQLite keeps writing to a deleted file, so the counts would be lost when we exit.
                if os.stat(path).st_ino != inode:
                    self.damage = "the ledger was replaced while in use"
                os.stat(path + "-wal")
            except OSError:
                self.damage = "the ledger was deleted while in use"
        low = "the disk is nearly full, and the rest is kept for exits"
        return self.damage or self._write_error or (low if self._is_disk_low() else None)

    def fact(self, name: str) -> Any:
        return self._facts.get(name)

    def set_fact(self, name: str, value: Any) -> None:
        # Writing over a damaged fact would hide the damage from the next run.
        if name not in self._damaged_facts:
            self._facts[name] = self._new_facts[name] = value
            self._changed.set()

    def load(self, name: str, kind: type[T]) -> T | None:
        """Decodes a stored fact whose value is JSON."""
        if name not in self._facts:
            return None
        try:
            return msgspec.json.decode(self._facts[name], type=kind)
        except _UNREADABLE as error:
            self.is_lost = True
            self._damaged_facts.add(name)
            self._found_damage(error)
            return None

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
        if seq := self._new_keys.get(key):
            return self._new_records[seq][0]
        rows = self._query("SELECT seq, answer_seq FROM repeats WHERE key = ?", key)
        return self.record_at(*rows[0]) if rows else None

    def sender_of(self, cloid: str) -> tuple[int, str] | None:
        """The last entry that sent this cloid, and its client."""
        if sender := self._new_cloids.get(cloid):
            return sender
        rows = self._query("SELECT seq, client FROM cloids WHERE cloid = ?", cloid)
        return rows[0] if rows else None

    def unsettled(self) -> list[Record]:
        stored = {seq for (seq,) in self._query("SELECT seq FROM unsettled")}
        records = [self.record_at(seq) for seq in sorted(stored - self._new_records.keys())]
        records += (record for record, _ in self._new_records.values())
        return [record for record in records if record and record.is_unsettled()]

    def approved_since(self, seq: int | None, since_ms: int) -> list[Record]:
        """The approved requests after entry `seq` or, without one, those since a time."""
        query, records = "SELECT seq, body FROM journal WHERE seq > ? ORDER BY seq", {}
        try:
            for at, body in self._query(query, self.seq - _NEWEST if seq is None else seq):
                entry = decode_entry(body)
                if (
                    isinstance(entry, RequestEntry)
                    and entry.approved
                    and (seq or entry.at_ms >= since_ms)
                ):
                    records[at] = Record(at, entry)
                elif isinstance(entry, AnswerEntry) and (of := records.get(entry.request_seq)):
                    records[of.seq] = Record(of.seq, of.request, entry)
        except _UNREADABLE as error:
            self._found_damage(error)
        return list(records.values())

    def newest(self, count: int) -> list[tuple[int, bytes]]:
        waiting = [(seq, body) for seq, _, body in reversed(self._new_entries)]
        stored = self._query("SELECT seq, body FROM journal ORDER BY seq DESC LIMIT ?", count)
        return (waiting + stored)[:count]

    def append(self, entry: Entry) -> int:
        body = encode_entry(entry)
        self.seq, self.head = self.seq + 1, link(self.head, body)
        self._new_entries.append((self.seq, self.head, body))
        self.set_fact("head", self.seq)
        return self.seq

    def append_unjudged(self, now_ms: int, client: str, asked: bytes, error: MandateError) -> None:
        if self._has_room_for_refusal(client, len(asked[:2000])):
            fault = {"request": asked.decode()[:2000], "code": error.code, "message": error.message}
            self.append(UnjudgedEntry(at_ms=now_ms, client=client, **fault))
            self._write(sync=False)

    def append_event(self, now_ms: int, event: str, detail: str | None = None) -> None:
        self.append(EventEntry(at_ms=now_ms, event=event, detail=detail))
        self._has_new_event = True

    def append_request(self, entry: RequestEntry) -> Record:
        """An approved one must be `synced` before it is sent."""
        sends = entry.approved and entry.approved.needs_sending
        if not sends and not self._has_room_for_refusal(entry.client, len(encode_entry(entry))):
            return Record(0, entry)
        record = self._take_request(self.append(entry), entry)
        if entry.refused:
            self._write(sync=False)
        return record

    def append_answer(self, record: Record, answer: AnswerEntry) -> Record:
        """Written just after the client's reply. If a crash loses it, the venue is asked again."""
        if not record.seq:  # Its request sent nothing, and there was no room to record it.
            return Record(0, record.request, answer)
        asyncio.get_running_loop().call_soon(partial(self._write, sync=False))
        return self._take_answer(self.append(answer), record, answer)

    async def synced(self) -> bool:
        """Whether all that was appended is on disk. Callers in one loop pass share a sync."""
        self._sync_due = True
        await asyncio.sleep(0)
        if self._sync_due:
            self._sync_due = False
            self._written = self._write(sync=True)
        return self._written

    def flush(self) -> None:
        """Writes and syncs everything, also what a full disk held back."""
        if self._new_facts and self._write(sync=True, tables=True):
            unwritten = (self._new_facts, self._new_usage, self._new_records, self._new_keys)
            for changes in (*unwritten, self._new_cloids):
                changes.clear()

    async def keep_flushing(self) -> None:
        while True:
            self._changed.clear()
            self.flush()
            if not self._new_facts:
                await self._changed.wait()
            await asyncio.sleep(_FLUSH_SECONDS)

    def close(self) -> None:
        self.flush()
        if lost := {seq for seq, _, _ in self._new_entries}:
            cloids = [cloid for cloid, (seq, _) in self._new_cloids.items() if seq in lost]
            log.error("%d entries were never written and are lost; cloids: %s", len(lost), cloids)
        self._closed = True
        self._db.close()

    def _is_disk_low(self) -> bool:
        try:
            return (
                self._folder is not None and self._host.free_bytes(self._folder) < _RESERVED_BYTES
            )
        except OSError:  # The home is gone, which `problem` reports.
            return False

    def _has_room_for_refusal(self, client: str, size: int) -> bool:
        """Limits the recording of refusals, so that they cannot use the space that exits need."""
        written = self._refusals[client]
        if self._write_error or self._is_disk_low() or written.total() > _REFUSAL_BYTES_PER_MINUTE:
            return False
        written.add(size + 200)
        return True

    def _write(self, *, sync: bool, tables: bool = False) -> bool:
        if self._closed:
            return False
        if self._sync_due and not sync:
            return False  # The entries go with the sync that is about to happen.
        if not self._new_entries and not tables:
            return True  # Only `flush` can have taken them, and it syncs.
        db = self._db
        try:
            db.execute("PRAGMA synchronous=FULL" if sync else "PRAGMA synchronous=NORMAL")
            db.execute("BEGIN IMMEDIATE")
            db.executemany("INSERT INTO journal VALUES (?, ?, ?)", self._new_entries)
            # The facts say which events were journaled, so a crash must keep both or neither.
            if tables or self._has_new_event:
                self._write_tables()
            db.commit()
        except sqlite3.Error as error:
            db.rollback()
            if not self._write_error:
                log.error("cannot write the ledger (%s); exits only until that works", error)
            self._write_error = f"the ledger cannot be written: {error}"
            return False
        if tables and self._write_error:
            log.warning("the ledger can be written again, and is up to date")
            self._write_error = None
        self._new_entries.clear()
        self._has_new_event = False
        return True

    def _write_tables(self) -> None:
        many, records = self._db.executemany, self._new_records
        usage = ((*of, u.orders, str(u.notional_usd)) for of, u in self._new_usage.items())
        repeats = ((key, seq, records[seq][1]) for key, seq in self._new_keys.items())
        cloids = ((cloid, *sender) for cloid, sender in self._new_cloids.items())
        unsettled = {seq for seq, (record, _) in records.items() if record.is_unsettled()}
        many("REPLACE INTO facts VALUES (?, ?)", self._new_facts.items())
        many("REPLACE INTO usage VALUES (?, ?, ?, ?, ?)", usage)
        many("REPLACE INTO repeats VALUES (?, ?, ?)", repeats)
        many("REPLACE INTO cloids VALUES (?, ?, ?)", cloids)
        many("REPLACE INTO unsettled VALUES (?)", zip(unsettled))
        many("DELETE FROM unsettled WHERE seq = ?", zip(records.keys() - unsettled))

    def _catch_up(self) -> None:
        query = "SELECT seq, body FROM journal WHERE seq > ? ORDER BY seq"
        try:
            for seq, body in self._query(query, self.fact("head")):
                entry = decode_entry(body)
                if isinstance(entry, RequestEntry):
                    self._take_request(seq, entry)
                elif isinstance(entry, AnswerEntry) and (of := self.record_at(entry.request_seq)):
                    self._take_answer(seq, of, entry)
                self.set_fact("head", seq)
        except _UNREADABLE as error:
            self._found_damage(error)

    def _take_request(self, seq: int, entry: RequestEntry) -> Record:
        if entry.approved:
            self._count(entry, entry.usage(), 1)
            self.set_fact("nonce", entry.nonce)
            for cloid in filter(None, (order.cloid for order in orders_of(entry.action))):
                self._new_cloids[cloid] = seq, entry.client
        return self._remember(Record(seq, entry), None)

    def _take_answer(self, seq: int, record: Record, answer: AnswerEntry) -> Record:
        self._count(record.request, answer.given_back, -1)
        return self._remember(Record(record.seq, record.request, answer), seq)

    def _count(self, entry: RequestEntry, usage: Usage, sign: int) -> None:
        if usage.orders:
            account, day, client = entry.account, entry.at_ms // DAY_MS, entry.client
            by_client = self.usage(account, day)
            total = plus(by_client.get(client, NO_USAGE), usage, sign)
            by_client[client] = self._new_usage[account, day, client] = total

    def _remember(self, record: Record, answer_seq: int | None) -> Record:
        self._new_records[record.seq] = record, answer_seq
        if key := record.request.key:
            self._new_keys[key] = record.seq
        return record

    def record_at(self, seq: int, answer_seq: int | None = None) -> Record | None:
        if seq in self._new_records:  # On a full disk it has no row yet, which is no damage.
            return self._new_records[seq][0]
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
        self.damage = "the ledger is damaged"
