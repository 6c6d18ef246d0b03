"""The guardian's journal, and the counters and look-ups that follow from it.

Appending counts at once, so judging and counting are one step. A request or an answer is committed
in that step too. Events and facts are committed with the next one, or by `keep_flushing`, so those
that were set in one step are stored together. `synced` says whether all of it has reached the disk.
What cannot be committed waits, in order, until it can.
"""

import asyncio
import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from journal.disk import THIS_DISK, Disk
from journal.entries import (
    NO_USAGE,
    AnswerEntry,
    CarriedUsage,
    Entry,
    EventEntry,
    RequestEntry,
    UnjudgedEntry,
    encode_entry,
    link,
    plus,
)
from journal.reader import UNREADABLE, Journal
from journal.records import Record
from journal.store import Changes, Store
from mandate.actions import orders_of
from mandate.errors import MandateError
from mandate.situation import Usage
from mandate.terms import DAY_MS, MINUTE_MS

log = logging.getLogger(__name__)
SYNC_WAIT_SECONDS = 3  # An opening that waited longer would leave on an old verdict.
_FLUSH_SECONDS = 0.25
_RESERVED_BYTES = 32 * 1024 * 1024  # Of the disk, for recording exits.
_REFUSAL_BYTES_PER_MINUTE = 1024 * 1024  # For each client. Further refusals are not recorded.
_NEWEST = 5000
T = TypeVar("T")


class Ledger:
    def __init__(
        self, db: sqlite3.Connection, path: Path | None, damage: str | None, disk: Disk = THIS_DISK
    ) -> None:
        self.damage, self._disk = damage, disk
        self.is_lost = path is None  # Whether what earlier runs recorded is out of reach.
        self.checked = asyncio.Event()  # Set once every page has been read, whatever was found.
        self._stored, self._store, self._new = Journal(db), Store(db, disk), Changes()
        self.seq, self.head = self._stored.head()
        self._facts = self._stored.facts()
        self._damaged_facts: set[str] = set()
        self._usage: dict[tuple[str, int], dict[str, Usage]] = {}
        self._refusals: dict[str, tuple[int, int]] = {}  # By client: since when, and the bytes.
        self._changed, self._is_awaited = asyncio.Event(), asyncio.Event()
        self._waiting: list[asyncio.Future[bool]] = []
        self._has_synced = False
        self._file = (str(path), path.stat().st_ino) if path else None
        self._folder = path.parent if path else None
        self._write_error: str | None = None
        self._count_uncounted()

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
        if name in self._facts:
            with self._noting_damage():
                return msgspec.json.decode(self._facts[name], type=kind)
            self.is_lost = True
            self._damaged_facts.add(name)
        return None

    def usage(self, account: str, day: int) -> dict[str, Usage]:
        """By client."""
        if (account, day) not in self._usage:
            with self._noting_damage():
                self._usage[account, day] = self._stored.usage(account, day)
        return self._usage.get((account, day), {})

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
            return self.record_at(seq)
        with self._noting_damage():
            return self._stored.record_of(key)
        return None

    def record_sending(self, cloid: str) -> Record | None:
        """The last request that sent this cloid."""
        sender = self.sender_of(cloid)
        return self.record_at(sender[0]) if sender else None

    def record_at(self, seq: int) -> Record | None:
        if seq in self._new.records:
            return self._new.records[seq][0]
        with self._noting_damage():
            return self._stored.record_at(seq)
        return None

    def sender_of(self, cloid: str) -> tuple[int, str] | None:
        """The last entry that sent this cloid, and its client."""
        with self._noting_damage():
            return self._new.cloids.get(cloid) or self._stored.sender_of(cloid)
        return None

    def unsettled(self) -> list[Record]:
        records = {}
        with self._noting_damage():
            records = {record.seq: record for record in self._stored.unsettled()}
        records |= {seq: record for seq, (record, _) in self._new.records.items()}
        return [record for record in records.values() if record.is_unsettled()]

    def approved_since(self, seq: int | None, since_ms: int) -> list[Record]:
        """What earlier runs approved or answered after entry `seq` or, without one, since then."""
        records = {}
        with self._noting_damage():
            for _, _, record in self._stored.follow(self.seq - _NEWEST if seq is None else seq):
                if record and record.request.approved and (seq or record.request.at_ms >= since_ms):
                    records[record.seq] = record
        return list(records.values())

    def newest(self, count: int) -> list[tuple[int, bytes]]:
        with self._noting_damage():
            rows = chain(reversed(self._new.rows), self._stored.rows(newest_first=True))
            return [(seq, body) for seq, _, body in islice(rows, count)]
        return []

    def append(self, entry: Entry) -> int:
        body = encode_entry(entry)
        self.seq, self.head = self.seq + 1, link(self.head, body)
        self._new.rows.append((self.seq, self.head, body))
        self.set_fact("head", self.seq)
        return self.seq

    def append_unjudged(self, now_ms: int, client: str, asked: bytes, error: MandateError) -> None:
        if self._has_room_for_refusal(client, now_ms, len(asked[:2000])):
            fault = {"request": asked.decode()[:2000], "code": error.code, "message": error.message}
            self.append(UnjudgedEntry(at_ms=now_ms, client=client, **fault))
            self._commit_unless_failing()

    def append_event(self, now_ms: int, event: str, detail: str | None = None) -> None:
        self.append(EventEntry(at_ms=now_ms, event=event, detail=detail))

    def append_request(self, entry: RequestEntry) -> Record:
        """An approved opening must be `synced` before it is sent."""
        if entry.approved and entry.approved.needs_sending:
            self._is_awaited.set()
        elif not self._has_room_for_refusal(entry.client, entry.at_ms, len(encode_entry(entry))):
            return Record(0, entry)
        self._take(record := Record(self.append(entry), entry), None)
        self._commit_unless_failing()
        return record

    def append_answer(self, record: Record, answer: AnswerEntry) -> Record:
        """If a power cut loses it, the venue is asked again."""
        record = Record(record.seq, record.request, answer)
        if record.seq:  # Otherwise its request sent nothing, and there was no room to record it.
            self._take(record, self.append(answer))
            self._commit_unless_failing()
        return record

    async def synced(self) -> bool:
        """Whether all changes so far reached the disk in time. Callers share a sync."""
        self._waiting.append(outcome := asyncio.get_running_loop().create_future())
        self._changed.set()
        self._is_awaited.set()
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
            await self._commit_and_sync()
            if self._store.needs_checkpoint and not self._write_error:
                with suppress(sqlite3.Error):  # The log keeps everything until one succeeds.
                    await asyncio.to_thread(self._store.checkpoint)
                # The next commit starts the log over. A power cut that kept later writes and not
                # that one would damage the ledger, so it is made and synced at once.
                self.set_fact("head", self.seq)
                await self._commit_and_sync()

    def check(self) -> None:
        """Reads every page now, for a caller that cannot go on without the result."""
        self._take_check(self._store.find_damage())

    def close(self) -> None:
        self._commit()
        with self._noting_damage():
            self._sync()
        if lost := len(self._new.rows):
            cloids = list(self._new.cloids)
            log.error("%d entries were never written and are lost; cloids: %s", lost, cloids)
        self._store.close()

    async def _commit_and_sync(self) -> None:
        self._changed.clear()
        self._is_awaited.clear()
        waiting, self._waiting, is_on_disk = self._waiting, [], False
        is_committed = self._commit()
        # A failed sync may have dropped what it could not write, so no later one is trusted.
        with self._noting_damage():
            await asyncio.to_thread(self._sync)
            is_on_disk = is_committed and not self.damage
        for outcome in waiting:
            outcome.set_result(is_on_disk)

    def _sync(self) -> None:
        self._store.sync(is_first=not self._has_synced)
        self._has_synced = True

    def _commit_unless_failing(self) -> None:
        """While writes fail, `keep_flushing` tries them again, so no exit pays for the backlog."""
        if not self._write_error:
            self._commit()

    def _commit(self) -> bool:
        try:
            if self._new != Changes():
                self._store.commit(self._new)
        except sqlite3.Error as error:
            if not self._write_error:
                log.error("cannot write the ledger (%s); exits only until that works", error)
            self._write_error = f"the ledger cannot be written: {error}"
            self._changed.set()
            return False
        if self._write_error:
            log.warning("the ledger can be written again, and is up to date")
        self._write_error, self._new = None, Changes()
        return True

    def _is_disk_low(self) -> bool:
        with suppress(OSError):  # The home is gone, which `problem` reports.
            if self._folder:
                return self._disk.free_bytes(self._folder) < _RESERVED_BYTES
        return False

    def _has_room_for_refusal(self, client: str, now_ms: int, size: int) -> bool:
        """Limits the recording of refusals, so that they cannot use the space that exits need."""
        since_ms, written = self._refusals.get(client, (now_ms, 0))
        if abs(now_ms - since_ms) >= MINUTE_MS:
            since_ms, written = now_ms, 0
        if self._write_error or self._is_disk_low() or written > _REFUSAL_BYTES_PER_MINUTE:
            return False
        self._refusals[client] = since_ms, written + size + 200
        return True

    def _take_check(self, damage: str | None) -> None:
        if damage:
            self.is_lost = True
            self._found_damage(damage)
        self.checked.set()

    def _count_uncounted(self) -> None:
        """A ledger of an earlier release may hold entries that its counters do not include."""
        with self._noting_damage():
            for seq, _, record in self._stored.follow(self.fact("head")):
                if record:
                    self._take(record, seq if record.answer else None)
                self.set_fact("head", seq)

    def _take(self, record: Record, answer_seq: int | None) -> None:
        """Counts a new request, or a new answer to one, and indexes it."""
        entry = record.request
        usage, sign = (record.answer.given_back, -1) if record.answer else (entry.usage(), 1)
        if usage.orders:
            self._add_usage(entry.account, entry.at_ms // DAY_MS, entry.client, usage, sign)
        if entry.approved and not record.answer:
            self.set_fact("nonce", entry.nonce)
            for cloid in filter(None, (order.cloid for order in orders_of(entry.action))):
                self._new.cloids[cloid] = record.seq, entry.client
        self._new.records[record.seq] = record, answer_seq
        if entry.key:
            self._new.keys[entry.key] = record.seq

    def _add_usage(self, account: str, day: int, client: str, usage: Usage, sign: int) -> None:
        by_client = self.usage(account, day)
        total = plus(by_client.get(client, NO_USAGE), usage, sign)
        by_client[client] = self._new.usage[account, day, client] = total

    @contextmanager
    def _noting_damage(self) -> Iterator[None]:
        """Damage stops openings. The caller goes on, since it may be serving an exit."""
        try:
            yield
        except (*UNREADABLE, MandateError, OSError) as error:
            self._found_damage(error)

    def _found_damage(self, error: Exception | str) -> None:
        if not self.damage:
            log.error("the ledger is damaged (%s); exits only", error)
        self.damage = self.damage or "the ledger is damaged"
