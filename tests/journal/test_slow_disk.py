"""An exit waits for no sync, lock or check of the ledger. An opening waits for all three."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest

from journal.entries import RequestEntry
from journal.file import LEDGER, SPARE_LEDGER
from tests.support.disks import SlowDisk, locked
from tests.support.trading import CLOSE, LONG, cancel, eventually, oid_of, order, outcome, place

HALF = place(order("95000", "0.0005", buy=False, exit=True, tif="Ioc"))


@pytest.fixture
def disk():
    return SlowDisk()


def test_exits_pass_while_a_sync_never_ends_and_nothing_opens(account, disk, monkeypatch):
    bot = account().start(host=disk)
    assert bot.tries(LONG) == "filled"
    oid = oid_of(bot.send(place()))
    monkeypatch.setattr("journal.writer.SYNC_WAIT_SECONDS", 0.2)
    with disk.stalled():
        tried = [bot.tries(each) for each in (LONG, cancel(oid), CLOSE)]
        assert tried == ["state-unreadable", "success", "filled"]
    monkeypatch.undo()
    assert (bot.tries(LONG), len(bot.placed())) == ("filled", 4)
    assert bot.entries(RequestEntry)[-1].situation.usage.orders == 2


def test_a_freeze_stops_an_opening_that_waits_for_the_disk(account, disk):
    bot = account().start(host=disk)
    assert bot.tries(LONG) == "filled"
    judged = len(bot.entries(RequestEntry))
    with ThreadPoolExecutor() as pool:
        with disk.stalled():
            opening = pool.submit(bot.tries, LONG)
            eventually(lambda: len(bot.entries(RequestEntry)) > judged)
            bot.home.freeze()
        assert (opening.result(), len(bot.placed())) == ("stale-data", 1)


def test_no_program_can_lock_the_ledger_so_an_exit_outlives_a_kill(account, guard):
    process = guard(bot := account())
    assert bot.tries(LONG) == "filled"
    with pytest.raises(sqlite3.OperationalError, match="locked"), locked(bot.home.path / LEDGER):
        pass
    assert outcome(first := bot.post(request := bot.request(HALF))) == "filled"
    process.kill()
    process.wait()
    assert bot.start().post(request) == first
    assert (bot.tries(HALF), len(bot.placed())) == ("filled", 3)
    bot.stop()
    assert bot.command("audit").returncode == 0


def test_an_exit_passes_a_lock_from_before_the_start_and_is_recorded_later(bot):
    assert bot.tries(LONG) == "filled"
    bot.stop()
    with locked(bot.home.path / LEDGER):
        assert [bot.start().tries(LONG), bot.tries(CLOSE)] == ["state-unreadable", "filled"]
    eventually(lambda: bot.entries(RequestEntry)[-1].action.orders[0].reduce_only)
    assert bot.tries(LONG) == "filled"


def test_exits_are_served_before_the_ledger_is_checked(account, disk, monkeypatch):
    bot = account().start()
    assert bot.tries(LONG) == "filled"
    bot.stop()
    monkeypatch.setattr("guardian.service._START_SECONDS", 0)
    monkeypatch.setattr("guardian.signing.pipeline._HOLD_SECONDS", 0)
    with disk.stalled():
        assert bot.start(host=disk).tries(CLOSE) == "filled"
        assert "being checked" in bot.send(LONG)["response"]
    eventually(lambda: bot.tries(LONG) == "filled")


def test_an_opening_waits_a_moment_for_that_check(account, disk, monkeypatch):
    (bot := account().start()).stop()
    monkeypatch.setattr("guardian.service._START_SECONDS", 0)
    with ThreadPoolExecutor() as pool, disk.stalled():
        opening = pool.submit(bot.start(host=disk).tries, LONG)
        wait([opening], timeout=0.7)
    assert opening.result() == "filled"


def test_damage_that_only_the_whole_check_finds_opens_nothing(bot):
    assert bot.tries(LONG) == "filled"
    bot.stop()
    with closing(sqlite3.connect(path := bot.home.path / LEDGER)) as db:
        db.executescript("CREATE TABLE unread (x); INSERT INTO unread VALUES (1)")
        (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'unread'").fetchone()
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"x" * 4096)
    assert [bot.start().tries(LONG), bot.tries(CLOSE)] == ["state-unreadable", "filled"]
    assert not bot.home.has(SPARE_LEDGER)
    assert bot.start(new_ledger=True).tries(LONG) == "daily-orders-spent"
