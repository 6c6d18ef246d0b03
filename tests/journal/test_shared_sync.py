"""When entries reach the disk, and what a killed guardian leaves of those that had not."""

import asyncio
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest
from msgspec.structs import replace

from journal import file as ledger_file
from journal.entries import entry_of
from journal.reader import open_journal
from journal.reading import exported_rows, stored_rows, verify_chain
from journal.records import Record, requests_of
from journal.writer import Ledger
from tests.support.disks import SlowDisk, locked
from tests.support.outside import PROJECT

SAMPLE = PROJECT / "tests/samples/guardian-1"


def sample_order():
    return map(entry_of, list(exported_rows(SAMPLE / "journal.jsonl"))[9:11])


class Disk:
    """A real ledger, with the syncs that it made and the rows that its file holds."""

    def __init__(self, path):
        self.path, self.host = path, SlowDisk()
        db = ledger_file.connect(path, writable=True, disk=self.host)
        self.ledger = Ledger(db, path, None, self.host)
        self.ledger.check()

    def run(self, work):
        async def beside_the_writer():
            writer = asyncio.create_task(self.ledger.keep_flushing())
            async with asyncio.timeout(30):
                result = await work
            writer.cancel()
            return result

        return asyncio.run(beside_the_writer())

    async def record(self):
        """What `synced` said, and whether the entry was stored by then."""
        self.ledger.append_event(0, "started")
        seq, said = self.ledger.seq, await self.ledger.synced()
        return said, self.stored() >= seq

    def stored(self):
        with closing(sqlite3.connect(self.path)) as db:
            return db.execute("SELECT max(seq) FROM journal").fetchone()[0]

    def trade(self):
        request, answer = sample_order()
        record = self.ledger.append_request(request)
        return self.ledger.append_answer(record, replace(answer, request_seq=record.seq))

    def as_killed(self):
        """The files as a kill would leave them now, opened by the next run."""
        folder = shutil.copytree(self.path.parent, self.path.parent.with_name("killed"))
        return Disk(folder / self.path.name)


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "home").mkdir()
    ledger_file.create(path := tmp_path / "home" / ledger_file.LEDGER, 0)
    yield (disk := Disk(path))
    disk.ledger.close()


async def together(*callers):
    return await asyncio.gather(*callers)


def test_callers_share_one_sync_which_is_not_on_the_loops_thread(disk):
    assert disk.run(together(*(disk.record() for _ in range(16)))) == [(True, True)] * 16
    assert len(disk.host.synced_on) == 1
    assert disk.host.synced_on != [threading.current_thread()]


def test_an_entry_that_just_misses_a_sync_waits_for_the_next(disk):
    async def one_during_the_other():
        with disk.host.stalled():
            first = asyncio.create_task(disk.record())
            await asyncio.to_thread(disk.host.is_syncing.wait, 20)
            second = asyncio.create_task(disk.record())
            await asyncio.sleep(0)
            assert [seq for seq, _ in disk.ledger.newest(5)] == [3, 2, 1]
        return await first, await second

    assert disk.run(one_during_the_other()) == ((True, True), (True, True))
    assert len(disk.host.synced_on) == 2


def test_a_flood_does_not_put_off_the_sync(disk):
    async def in_a_flood():
        caller = asyncio.create_task(disk.record())
        while not caller.done():
            disk.ledger.append_event(0, "started")
            await asyncio.sleep(0.001)
        return caller.result()

    assert disk.run(in_a_flood()) == (True, True)


def test_a_caller_that_is_cancelled_leaves_the_sync_to_the_others(disk):
    async def first_cancelled():
        first, second = asyncio.create_task(disk.record()), asyncio.create_task(disk.record())
        await asyncio.sleep(0)
        first.cancel()
        return await second

    assert disk.run(first_cancelled()) == (True, True)


def test_every_caller_hears_that_the_write_failed(disk):
    async def locked_and_then_free():
        with locked(disk.path):
            assert await together(disk.record(), disk.record()) == [(False, False)] * 2
            assert "cannot be written" in disk.ledger.problem()
        while (outcome := await disk.record()) != (True, True):  # A try may have been under way.
            assert outcome == (False, False)

    disk.run(locked_and_then_free())
    assert (disk.ledger.problem(), verify_chain(stored_rows(disk.path))[0]) == (None, disk.stored())


def test_an_answer_that_comes_during_a_sync_is_stored_by_the_next(disk):
    request, answer = sample_order()

    async def answer_meanwhile():
        with disk.host.stalled():
            record = disk.ledger.append_request(request)
            await asyncio.to_thread(disk.host.is_syncing.wait, 20)
            disk.ledger.append_answer(record, answer)
        return await disk.ledger.synced()

    assert disk.run(answer_meanwhile())
    assert disk.ledger.record_of(request.key) == Record(2, request, answer)
    assert disk.ledger.unsettled() == []


def test_a_kill_before_the_sync_loses_no_request_answer_event_or_fact(disk):
    disk.ledger.append_event(0, "frozen")
    disk.ledger.set_fact("frozen", b"\xff")
    record = disk.trade()
    rows, request = list(stored_rows(disk.path)), record.request
    assert (disk.host.synced_on, verify_chain(rows)[0]) == ([], 4)
    assert list(stored_rows(disk.path, 2, newest_first=True)) == rows[:1:-1]
    with closing((again := disk.as_killed()).ledger) as ledger:
        assert ledger.record_of(request.key) == record
        assert ledger.approved_since(1, 0) == [record]
        assert (ledger.fact("nonce"), ledger.fact("frozen")) == (request.nonce, b"\xff")
        day = request.at_ms // 86_400_000
        assert ledger.usage(request.account, day) == {request.client: request.usage()}
    assert (again.stored(), list(stored_rows(again.path))) == (4, rows)


def test_what_a_locked_ledger_cannot_take_is_found_meanwhile_and_stored_in_order(disk):
    with locked(disk.path):
        record = disk.trade()
        cloid = record.request.action.orders[0].cloid
        assert disk.ledger.record_of(record.request.key) == record
        assert disk.ledger.sender_of(cloid) == (2, record.request.client)
        assert list(requests_of(record.request.client, disk.ledger.newest(9))) == [(2, record)]
        assert (disk.stored(), disk.ledger.unsettled()) == (1, [])
    assert disk.run(disk.record()) == (True, True)
    assert verify_chain(stored_rows(disk.path))[0] == 4


def test_another_process_follows_each_answer_with_its_request(disk):
    record = disk.trade()
    with open_journal(disk.path) as journal:
        disk.trade()  # It comes after the snapshot.
        assert [of for *_, of in journal.follow()] == [None, Record(2, record.request), record]
        assert list(journal.follow(2)) == [(3, record.answer, record)]
        assert journal.fact("nonce") == record.request.nonce


def test_the_log_does_not_grow_without_end(disk, monkeypatch):
    monkeypatch.setattr("journal.store._COMMITS_PER_CHECKPOINT", 5)

    async def log_sizes():
        sizes = []
        for _ in range(60):
            assert await disk.record() == (True, True)
            sizes.append(disk.path.with_name("ledger.db-wal").stat().st_size)
        return sizes

    sizes = disk.run(log_sizes())
    assert sizes[-1] < 3 * sizes[5]


def test_after_a_failed_sync_no_later_one_is_trusted(disk, monkeypatch):
    def fail(database):
        raise OSError("Input/output error")

    async def fail_once():
        with monkeypatch.context() as patch:
            patch.setattr(disk.host, "sync_commits", fail)
            first = await disk.record()
        return first[0], (await disk.record())[0]

    assert disk.run(fail_once()) == (False, False)
    assert disk.ledger.problem() == "the ledger is damaged"


def test_closing_with_nowhere_to_write_tells_the_log(tmp_path, caplog):
    ledger_file.create(path := tmp_path / ledger_file.LEDGER, 0)
    disk = Disk(path)
    with locked(path):
        record = disk.trade()
        disk.ledger.close()
    _, lost = caplog.messages
    assert lost.startswith("2 entries were never written")
    assert record.request.action.orders[0].cloid in lost
