"""The guardian's journal, and the counters and look-ups that follow from it.

Appending counts at once, in memory, so judging and counting are one step. A request or an answer
goes straight to the tail file, where it outlives a killed process. `keep_flushing` commits all
changes on a worker thread, and `synced` says whether they have reached the disk. What cannot be
committed waits, in order, until it can. Until `close`, the event loop only reads the ledger.
"""

import asyncio
import logging
import os
import sqlite3
from bisect import bisect
from collections import defaultdict
from contextlib import suppress
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from guardian.host import THIS_COMPUTER, Host
from guardian.request import Record
from guardian.shares import Window
from journal import file as ledger_file
from journal.entries import (
    NO_USAGE,
    AnswerEntry,
    CarriedUsage,
    Entry,
    EventEntry,
    RequestEntry,
    UnjudgedEntry,
    decode_entry,
    encode_entry,
    link,
    plus,
)
from journal.store import Changes, Store
from journal.tail import Line, Tail, continuing, read_lines
from journal.usage import read_usage
from mandate.actions import orders_of
from mandate.errors import MandateError
from mandate.situation import Usage
from mandate.terms import DAY_MS

log = logging.getLogger(__name__)
SYNC_WAIT_SECONDS = 3  # An opening that waited longer would leave on an old verdict.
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
        self.checked = asyncio.Event()  # Set once every page has been read, whatever was found.
        self._changed, self._is_awaited = asyncio.Event(), asyncio.Event()
        self._waiting: list[asyncio.Future[bool]] = []
        self._file = (str(path), path.stat().st_ino) if path else None
        self._folder = path.parent if path else None
        self._write_error: str | None = None
        self.seq: int
        self.head: bytes
        self.seq, self.head = db.execute("SELECT max(seq), hash FROM journal").fetchone()
        self._facts: dict[str, Any] = dict(db.execute("SELECT name, value FROM facts"))
        self._usage: dict[tuple[str, int], dict[str, Usage]] = {}
        self._new, self._event_seq = Changes(), 0
        file = path or ledger_file.path_of(db)  # A spare ledger has a file too.
        writer = ledger_file.connect(file, writable=True, host=host) if file else db
        self._store, self._tail = Store(writer, self.seq), Tail(file)
        self._catch_up(read_lines(file) if file else [])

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
        if not self.damage and not self.checked.is_set():
            return "the ledger is being checked, as at every start"
        low = "the disk is nearly full, and the rest is kept for exits"
        return self.damage or self._write_error or (low if self._is_disk_low() else None)

    def fact(self, name: str) -> Any:
        return self._facts.get(name)

    def set_fact(self, name: str, value: Any) -> None:
        # Writing over a damaged fact would hide the damage from the next run.
        if name not in self._damaged_facts:
            self._facts[name] = self._new.facts[name] = value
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

    def carry_usage(self, now_ms: int, account: str, day: int, client: str, least: Usage) -> None:
        """Raises a client's use of a day to what came with the key."""
        more = plus(least, self.usage(account, day).get(client, NO_USAGE), -1)
        if more.orders > 0:
            self._add_usage(account, day, client, more, 1)
            detail = msgspec.json.encode(CarriedUsage(account, day, client, more)).decode()
            self.append_event(now_ms, "usage-carried", detail)

    def record_of(self, key: str) -> Record | None:
        """The earlier request that this one repeats."""
        if seq := self._new.keys.get(key):
            return self._new.records[seq][0]
        rows = self._query("SELECT seq, answer_seq FROM repeats WHERE key = ?", key)
        return self.record_at(*rows[0]) if rows else None

    def sender_of(self, cloid: str) -> tuple[int, str] | None:
        """The last entry that sent this cloid, and its client."""
        if sender := self._new.cloids.get(cloid):
            return sender
        rows = self._query("SELECT seq, client FROM cloids WHERE cloid = ?", cloid)
        return rows[0] if rows else None

    def unsettled(self) -> list[Record]:
        stored = {seq for (seq,) in self._query("SELECT seq FROM unsettled")}
        records = [self.record_at(seq) for seq in sorted(stored - self._new.records.keys())]
        records += (record for record, _ in self._new.records.values())
        return [record for record in records if record and record.is_unsettled()]

    def approved_since(self, seq: int | None, since_ms: int) -> list[Record]:
        """The requests approved or answered after entry `seq` or, without one, since a time."""
        records = {}
        try:
            for at, body in reversed(
                self.newest(_NEWEST if seq is None else max(self.seq - seq, 0))
            ):
                entry = decode_entry(body)
                if (
                    isinstance(entry, RequestEntry)
                    and entry.approved
                    and (seq or entry.at_ms >= since_ms)
                ):
                    records[at] = Record(at, entry)
                elif isinstance(entry, AnswerEntry):
                    is_earlier = seq is not None and entry.request_seq <= seq
                    of = self.record_at(entry.request_seq) if is_earlier else None
                    if of := of or records.get(entry.request_seq):
                        records[of.seq] = Record(of.seq, of.request, entry)
        except _UNREADABLE as error:
            self._found_damage(error)
        return list(records.values())

    def newest(self, count: int) -> list[tuple[int, bytes]]:
        waiting = [(seq, body) for seq, _, body in reversed(self._new.entries)]
        query = "SELECT seq, body FROM journal WHERE seq <= ? ORDER BY seq DESC LIMIT ?"
        return (waiting + self._query(query, self._stored_seq(), count))[:count]

    def append(self, entry: Entry) -> int:
        body = encode_entry(entry)
        self.seq, self.head = self.seq + 1, link(self.head, body)
        self._new.entries.append((self.seq, self.head, body))
        self.set_fact("head", self.seq)
        return self.seq

    def append_unjudged(self, now_ms: int, client: str, asked: bytes, error: MandateError) -> None:
        if self._has_room_for_refusal(client, len(asked[:2000])):
            fault = {"request": asked.decode()[:2000], "code": error.code, "message": error.message}
            self.append(UnjudgedEntry(at_ms=now_ms, client=client, **fault))
            self._keep_in_tail()

    def append_event(self, now_ms: int, event: str, detail: str | None = None) -> None:
        self._event_seq = self.append(EventEntry(at_ms=now_ms, event=event, detail=detail))

    def append_request(self, entry: RequestEntry) -> Record:
        """An approved opening must be `synced` before it is sent."""
        sends = entry.approved and entry.approved.needs_sending
        if not sends and not self._has_room_for_refusal(entry.client, len(encode_entry(entry))):
            return Record(0, entry)
        record = self._take_request(self.append(entry), entry)
        self._keep_in_tail()
        if sends:
            self._sync_soon()
        return record

    def append_answer(self, record: Record, answer: AnswerEntry) -> Record:
        """If a power cut loses it, the venue is asked again."""
        if not record.seq:  # Its request sent nothing, and there was no room to record it.
            return Record(0, record.request, answer)
        record = self._take_answer(self.append(answer), record, answer)
        self._keep_in_tail()
        return record

    async def synced(self) -> bool:
        """Whether all changes so far reached the disk in time. Callers share a sync."""
        self._waiting.append(outcome := asyncio.get_running_loop().create_future())
        self._sync_soon()
        await asyncio.wait([outcome], timeout=SYNC_WAIT_SECONDS)
        return outcome.done() and outcome.result()

    async def keep_flushing(self) -> None:
        if not self.checked.is_set():
            self._take_check(await asyncio.to_thread(self._store.find_damage))
        while True:
            await self._changed.wait()
            with suppress(TimeoutError):
                async with asyncio.timeout(_FLUSH_SECONDS):
                    await self._is_awaited.wait()
            self._changed.clear()
            self._is_awaited.clear()
            waiting, self._waiting, changes = self._waiting, [], self._new.copy()
            error = await asyncio.to_thread(self._store.commit, changes)
            self._take_commit(changes, error)
            for outcome in waiting:
                outcome.set_result(error is None)

    def check(self) -> None:
        """Reads every page now, for a caller that cannot go on without the result."""
        self._take_check(self._store.find_damage())

    def flush(self) -> None:
        """Commits and syncs on the caller's thread. While exits are served, use `synced`."""
        self._take_commit(changes := self._new.copy(), self._store.commit(changes))

    def close(self) -> None:
        if not self.checked.is_set():
            self._store.interrupt()
        self.flush()
        self._keep_in_tail()
        if lost := {seq for seq, _, _ in self._new.entries if seq > self._tail.seq}:
            cloids = [cloid for cloid, (seq, _) in self._new.cloids.items() if seq in lost]
            log.error("%d entries were never written and are lost; cloids: %s", len(lost), cloids)
        self._tail.close(is_needed=bool(self._new.entries))
        self._db.close()
        self._store.close()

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

    def _sync_soon(self) -> None:
        self._changed.set()
        self._is_awaited.set()

    def _keep_in_tail(self) -> None:
        entries = self._new.entries
        if rows := entries[bisect(entries, self._tail.seq, key=itemgetter(0)) :]:
            # The facts say which events were journaled, so a crash must keep both or neither.
            facts = self._new.facts if self._event_seq >= rows[0][0] else {}
            self._tail.add(rows, {name: facts[name] for name in facts if name != "head"})

    def _take_check(self, damage: str | None) -> None:
        if damage:
            self.is_lost = True
            self._found_damage(damage)
        self.checked.set()

    def _take_commit(self, changes: Changes, error: str | None) -> None:
        if error:
            if not self._write_error:
                log.error("cannot write the ledger (%s); exits only until that works", error)
            self._write_error = f"the ledger cannot be written: {error}"
            self._changed.set()
            return
        if self._write_error:
            log.warning("the ledger can be written again, and is up to date")
        self._write_error = None
        self._new.forget(changes)
        self._tail.forget(self._stored_seq())

    def _stored_seq(self) -> int:
        return self.seq - len(self._new.entries)

    def _catch_up(self, tail: list[Line]) -> None:
        """Takes up the entries that an earlier run had not committed, or had not counted."""
        query = "SELECT seq, body FROM journal WHERE seq > ? ORDER BY seq"
        uncounted = self._query(query, self.fact("head"))
        for row, facts in continuing(tail, self.seq, self.head):
            self._new.entries.append(row)
            self.seq, self.head, body = row
            uncounted.append((self.seq, body))
            for name, value in facts.items():
                self.set_fact(name, value)
        try:
            for seq, body in uncounted:
                entry = decode_entry(body)
                if isinstance(entry, RequestEntry):
                    self._take_request(seq, entry)
                elif isinstance(entry, AnswerEntry) and (of := self.record_at(entry.request_seq)):
                    self._take_answer(seq, of, entry)
                self.set_fact("head", seq)
        except _UNREADABLE as error:
            self._found_damage(error)
        self._event_seq = self.seq
        self._keep_in_tail()

    def _take_request(self, seq: int, entry: RequestEntry) -> Record:
        if entry.approved:
            self._count(entry, entry.usage(), 1)
            self.set_fact("nonce", entry.nonce)
            for cloid in filter(None, (order.cloid for order in orders_of(entry.action))):
                self._new.cloids[cloid] = seq, entry.client
        return self._remember(Record(seq, entry), None)

    def _take_answer(self, seq: int, record: Record, answer: AnswerEntry) -> Record:
        self._count(record.request, answer.given_back, -1)
        return self._remember(Record(record.seq, record.request, answer), seq)

    def _count(self, entry: RequestEntry, usage: Usage, sign: int) -> None:
        if usage.orders:
            self._add_usage(entry.account, entry.at_ms // DAY_MS, entry.client, usage, sign)

    def _add_usage(self, account: str, day: int, client: str, usage: Usage, sign: int) -> None:
        by_client = self.usage(account, day)
        total = plus(by_client.get(client, NO_USAGE), usage, sign)
        by_client[client] = self._new.usage[account, day, client] = total

    def _remember(self, record: Record, answer_seq: int | None) -> Record:
        self._new.records[record.seq] = record, answer_seq
        if key := record.request.key:
            self._new.keys[key] = record.seq
        return record

    def record_at(self, seq: int, answer_seq: int | None = None) -> Record | None:
        if seq in self._new.records:  # On a full disk it has no row yet, which is no damage.
            return self._new.records[seq][0]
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

    def _found_damage(self, error: Exception | str) -> None:
        log.error("the ledger is damaged (%s); exits only", error)
        self.damage = "the ledger is damaged"
