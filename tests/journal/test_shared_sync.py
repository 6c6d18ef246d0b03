"""When entries reach the disk, and what a killed guardian leaves of those that had not."""

import asyncio
import shutil
import sqlite3
import threading
from contextlib import closing
from itertools import pairwise

import pytest
from msgspec.structs import replace

from guardian.request import Record
from journal import file as ledger_file
from journal.reading import entry_of, exported_rows, stored_rows, verify_chain
from journal.tail import Tail, continuing, read_lines, tail_of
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
        db = ledger_file.connect(path, writable=True, host=self.host)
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


def test_a_kill_before_the_commit_loses_no_request_answer_event_or_fact(disk):
    disk.ledger.append_event(0, "frozen")
    disk.ledger.set_fact("frozen", b"\xff")
    record = disk.trade()
    rows, request = list(stored_rows(disk.path)), record.request
    assert (disk.stored(), verify_chain(rows)[0]) == (1, 4)
    assert list(stored_rows(disk.path, 2, newest_first=True)) == rows[:1:-1]
    with closing((again := disk.as_killed()).ledger) as ledger:
        assert ledger.record_of(request.key) == record
        assert ledger.approved_since(1, 0) == [record]
        assert (ledger.fact("nonce"), ledger.fact("frozen")) == (request.nonce, b"\xff")
        day = request.at_ms // 86_400_000
        assert ledger.usage(request.account, day) == {request.client: request.usage()}
    assert (again.stored(), list(stored_rows(again.path))) == (4, rows)
    assert not tail_of(again.path).exists()


@pytest.mark.parametrize(
    "tear", [lambda data: data[:-20], lambda data: data.replace(b"answered", b"not-sent")]
)
def test_a_torn_or_changed_line_is_left_out(disk, tear):
    disk.trade()
    (tail := tail_of(disk.path)).write_bytes(tear(tail.read_bytes()))
    with closing(disk.as_killed().ledger) as ledger:
        assert [record.seq for record in ledger.unsettled()] == [2]


def test_the_tail_does_not_grow_while_commits_keep_up(tmp_path):
    rows, tail = list(exported_rows(SAMPLE / "journal.jsonl")), Tail(path := tmp_path / "ledger.db")
    for stored, row in pairwise(rows):
        tail.add([row], {})
        tail.forget(stored[0])  # The newest entry always misses the commit.
        assert [each for each, _ in continuing(read_lines(path), *stored[:2])] == [row]
    tail.close(is_needed=True)
    assert tail_of(path).stat().st_size < 4 * max(len(body) for *_, body in rows)


def test_the_frozen_tail_opens(tmp_path):
    shutil.copy(SAMPLE / "ledger.db", tmp_path)
    shutil.copy(PROJECT / "tests/samples/ledger-tail-1.bin", tmp_path)
    with closing(Disk(tmp_path / "ledger.db").ledger) as ledger:
        assert (ledger.seq, ledger.fact("frozen")) == (26, "frozen ")
    assert entry_of(list(stored_rows(tmp_path / "ledger.db"))[24]).event == "frozen"


def test_entries_that_a_locked_ledger_never_took_wait_for_the_next_run(disk):
    with locked(disk.path):
        record = disk.trade()
        disk.ledger.close()
    disk.ledger = Disk(disk.path).ledger
    assert disk.ledger.record_of(record.request.key) == record


def test_closing_with_nowhere_to_write_tells_the_log(tmp_path, caplog):
    ledger_file.create(path := tmp_path / ledger_file.LEDGER, 0)
    tail_of(path).mkdir()
    disk = Disk(path)
    with locked(path):
        record = disk.trade()
        disk.ledger.close()
    _, lost = caplog.messages
    assert lost.startswith("2 entries were never written")
    assert record.request.action.orders[0].cloid in lost
