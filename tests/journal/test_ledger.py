"""Damaged is never taken for absent: nothing opens, and exits go on."""

import os
import resource
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from journal.entries import AnswerEntry, RequestEntry
from journal.file import LEDGER, create
from journal.reading import ledger_path, stored_rows, verify_chain
from mandate import MandateError
from mandate.terms import DAY_MS
from tests.support.guardians import guardian_process
from tests.support.trading import CLOSE, LONG, eventually, leverage, place


def execute(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement)


def replace_with_a_new_one(path):
    path.unlink()
    create(path, 0)


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "overwritten": lambda path: path.write_bytes(b"x" * path.stat().st_size),
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 2),
    "its end removed": lambda path: execute(path, "DELETE FROM journal WHERE seq > 3"),
    "another's": replace_with_a_new_one,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_lost_ledger_opens_nothing_until_a_new_one_and_a_new_day(bot, damage):
    assert bot.tries(LONG) == "filled"
    bot.stop()
    DAMAGE[damage](bot.home.path / LEDGER)
    assert [bot.start().tries(LONG), bot.tries(CLOSE)] == ["state-unreadable", "filled"]
    assert bot.start().tries(LONG) == "state-unreadable"
    assert bot.start(new_ledger=True).tries(LONG) == "daily-orders-spent"
    assert any(each.approved and each.approved.is_exit for each in bot.entries(RequestEntry))
    bot.advance(DAY_MS)
    assert bot.start().tries(LONG) == "filled"


def test_a_ledger_deleted_under_a_running_guardian(bot):
    assert bot.tries(LONG) == "filled"
    (bot.home.path / LEDGER).unlink()
    assert [bot.tries(LONG), bot.tries(CLOSE)] == ["state-unreadable", "filled"]


def test_a_sound_ledger_is_never_replaced(account):
    bot = account(max_daily_orders=2).start()
    assert bot.tries(LONG) == "filled"
    bot.start(new_ledger=True)
    assert [bot.tries(LONG), bot.tries(LONG)] == ["filled", "daily-orders-spent"]


def test_a_later_versions_ledger_is_left_alone(bot):
    bot.stop()
    execute(bot.home.path / LEDGER, "PRAGMA user_version = 2")
    assert bot.start().tries(LONG) == "state-unreadable"


@pytest.mark.parametrize("with_the_archive", [False, True])
def test_an_older_mandate_put_back_opens_nothing(bot, with_the_archive):
    assert bot.tries(LONG) == "filled"
    older = bot.home.read("current.json")
    newer = bot.owner.amend(bot.home, max_order_usd="20")
    assert bot.tries(LONG) == "order-too-large"
    if with_the_archive:
        bot.home.remove(f"mandates/{newer.mandate.terms.nonce}.json")
    bot.home.write("current.json", older)
    assert bot.tries(LONG) == "order-too-large"
    assert [bot.start().tries(LONG), bot.tries(CLOSE)] == ["state-unreadable", "filled"]


def test_an_edited_mandate_opens_nothing_and_starts_no_guardian(bot):
    assert bot.tries(LONG) == "filled"
    bot.home.write("current.json", bot.home.read("current.json").replace(b'"100 USD', b'"900 USD'))
    assert [bot.tries(LONG), bot.tries(CLOSE)] == ["state-unreadable", "filled"]
    with pytest.raises(MandateError) as refusal:
        bot.start()
    assert refusal.value.code == "bad-signature"


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_with_a_full_disk_an_exit_is_sent_and_recorded_later(account):
    bot = account()
    with guardian_process(bot.home, "--set-leverage", stderr=subprocess.DEVNULL) as process:
        bot.url = process.url
        assert bot.tries(LONG) == "filled"
        roomy = resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        tried = [bot.tries(each) for each in (LONG, place(), leverage(3), CLOSE)]
        assert tried == ["state-unreadable", "state-unreadable", "ok", "filled"]
        assert len(bot.placed()) == 2
        on_disk = len(bot.entries(AnswerEntry))
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, roomy)
        eventually(lambda: len(bot.entries(AnswerEntry)) > on_disk)
        assert bot.tries(LONG) == "filled"
    approved = [each.approved for each in bot.entries(RequestEntry) if each.approved]
    cloids = {order.cloid for each in approved for order in getattr(each.action, "orders", ())}
    assert {order["cloid"] for order in bot.placed().values()} <= cloids
    assert bot.entries(RequestEntry)[-1].situation.usage.orders == 1
    verify_chain(stored_rows(ledger_path(bot.home)))


def test_the_record_is_on_disk_before_the_action_leaves(bot, tmp_path):
    bot.fault("delay", ms=500, after=True, type="order")
    with ThreadPoolExecutor() as pool:
        pool.submit(bot.send, LONG)
        [sent] = eventually(bot.placed).values()
        for name in (LEDGER, f"{LEDGER}-wal"):
            shutil.copy(bot.home.path / name, tmp_path)
    assert any(sent["cloid"].encode() in body for *_, body in stored_rows(tmp_path / LEDGER))
