"""When entries reach the disk: no request goes on unsynced, and overlapping ones share a sync."""

import asyncio
from contextlib import closing

import pytest

from guardian.journal import file as ledger_file
from guardian.journal.reading import entry_of, exported_rows, stored_rows
from guardian.journal.writer import Ledger
from guardian.request import Record
from tests.support.outside import PROJECT


def sample_order():
    rows = list(exported_rows(PROJECT / "tests/samples/guardian-1/journal.jsonl"))
    return map(entry_of, rows[9:11])


class Disk:
    """A real ledger, with the statements that it ran and the rows that another reader sees."""

    def __init__(self, path):
        ledger_file.create(path, 0)
        self.path, self.db, self.statements = path, ledger_file.connect(path, writable=True), []
        self.ledger = Ledger(self.db, path, None)
        self.db.set_trace_callback(self.statements.append)

    def pragmas(self):
        return [each for each in self.statements if each.startswith("PRAGMA")]

    def syncs(self):
        return self.statements.count("PRAGMA synchronous=FULL")

    async def record(self, after_turns=0):
        """What `synced` said, and whether the entry was stored by then."""
        for _ in range(after_turns):
            await asyncio.sleep(0)
        self.ledger.append_event(0, "started")
        seq, said = self.ledger.seq, await self.ledger.synced()
        return said, self.holds(seq)

    def holds(self, seq):
        return seq in [row[0] for row in stored_rows(self.path)]

    def answer(self):
        request, answer = sample_order()
        self.ledger.append_answer(Record(answer.request_seq, request), answer)
        return self.ledger.seq


@pytest.fixture
def disk(tmp_path):
    disk = Disk(tmp_path / ledger_file.LEDGER)
    with closing(disk.ledger):
        yield disk


def run(work):
    async def in_time():
        async with asyncio.timeout(30):
            return await work

    return asyncio.run(in_time())


async def together(*callers):
    return await asyncio.gather(*callers)


def test_the_entries_of_one_pass_of_the_loop_share_one_sync(disk):
    callers = [disk.record() for _ in range(16)]
    assert run(together(*callers)) == [(True, True)] * 16
    assert disk.syncs() == 1


def test_an_entry_that_just_misses_a_sync_waits_for_the_next(disk):
    for gap in range(12):
        assert run(together(disk.record(), disk.record(gap))) == [(True, True)] * 2
    assert 12 < disk.syncs() < 24


def test_a_flood_does_not_put_off_the_sync(disk):
    async def in_a_flood():
        caller = asyncio.create_task(disk.record())
        while not caller.done():
            disk.ledger.append_event(0, "started")
            await asyncio.sleep(0)
        return caller.result()

    assert run(in_a_flood()) == (True, True)


def test_a_caller_that_is_cancelled_leaves_the_sync_to_the_others(disk):
    async def first_cancelled():
        first, second = asyncio.create_task(disk.record()), asyncio.create_task(disk.record())
        await asyncio.sleep(0)
        first.cancel()
        return await second

    assert run(first_cancelled()) == (True, True)


def test_every_caller_hears_that_the_write_failed(disk):
    disk.db.execute("PRAGMA query_only=1")
    assert run(together(disk.record(), disk.record(1))) == [(False, False)] * 2
    disk.db.execute("PRAGMA query_only=0")
    assert run(disk.record()) == (True, True)


def test_the_newest_entries_include_those_that_wait_for_a_write(disk):
    run(disk.record())
    for event in ("frozen", "unfrozen"):
        disk.ledger.append_event(0, event)
    waiting = disk.ledger.newest(3)
    assert [seq for seq, _ in waiting] == [4, 3, 2]
    assert disk.ledger.newest(1) == waiting[:1]
    disk.ledger.flush()
    assert disk.ledger.newest(3) == waiting


def test_an_answer_is_written_just_after_the_reply(disk):
    async def stored_before_and_after():
        seq = disk.answer()
        before = disk.holds(seq)
        await asyncio.sleep(0)
        return before, disk.holds(seq)

    assert run(stored_before_and_after()) == (False, True)


def test_the_write_of_an_answer_never_stands_in_for_a_sync(disk):
    async def answer_then_record():
        disk.answer()
        return await disk.record()

    assert run(answer_then_record()) == (True, True)
    assert disk.pragmas() == ["PRAGMA synchronous=FULL"]


def test_a_lone_entry_is_synced(disk):
    disk.ledger.append_event(0, "started")
    assert run(disk.ledger.synced()) and disk.holds(disk.ledger.seq)
    assert disk.pragmas() == ["PRAGMA synchronous=FULL"]


def test_a_flush_syncs_the_entries_that_it_takes_from_a_group(disk):
    async def flush():
        disk.ledger.flush()

    assert run(together(disk.record(), flush()))[0] == (True, True)
    assert disk.pragmas() == ["PRAGMA synchronous=FULL"]


def test_closing_on_a_full_disk_tells_the_log_and_those_who_wait(disk, caplog):
    async def close():
        disk.answer()
        disk.ledger.close()

    disk.db.execute("PRAGMA query_only=1")
    request, _ = sample_order()
    disk.ledger.append_request(request)
    assert run(together(disk.record(), close()))[0] == (False, False)
    _, lost = caplog.messages
    assert lost.startswith("3 entries were never written")
    assert request.action.orders[0].cloid in lost
