"""What the owner last heard must still be true, also once no process is left to correct it."""

import asyncio
from decimal import Decimal
from types import SimpleNamespace

import pytest

from journal.entries import EventEntry
from owner.alerts.alert import Alert
from owner.alerts.delivery import Transport
from owner.alerts.destinations import add_destination
from owner.alerts.guardian_watch import Standing
from owner.alerts.journal_watch import event_alert
from owner.alerts.watcher import Watcher
from tests.support.trading import Trading


@pytest.fixture
def rig(venue, tmp_path):
    home = Trading(venue, tmp_path).home
    add_destination(home, "json://127.0.0.1/unused", 0, is_heartbeat=False)
    rig = SimpleNamespace(seconds=0, sent=[])
    host = SimpleNamespace(
        elapsed=lambda: rig.seconds, wall_ms=lambda: rig.seconds * 1000, connector=None
    )

    async def send(_, alert):
        rig.sent.append(alert)
        return True

    def start(at):
        rig.seconds = at
        rig.watcher = Watcher(home, venue.url, host, None, Transport(send, None))
        rig.watcher._read_destinations()
        rig.outbox = rig.watcher._outbox
        rig.outbox.tell(event_alert("started", None))
        rig.outbox.release_counts()

    def end(at, was_stopped=True):
        rig.seconds = at
        asyncio.run(rig.watcher.finish(was_stopped=was_stopped))
        return [alert.code for alert in rig.sent]

    rig.start, rig.end = start, end
    start(0)
    return rig


def test_a_counted_theft_is_sent_when_the_guardian_dies(rig):
    for market in ("SOL", "ETH"):
        rig.outbox.tell(Alert("urgent", "unrecorded-order", "Title", market, "run", market))
    rig.end(2, was_stopped=False)
    assert [alert.text for alert in rig.sent if alert.code == "unrecorded-order"] == ["SOL", "ETH"]


def test_a_stop_soon_after_another_is_told_if_the_start_was(rig):
    rig.end(100)
    rig.start(110)
    assert rig.end(120) == ["started", "stopped"] * 2


def test_a_stop_is_told_at_once_and_not_during_a_later_run(rig):
    rig.end(5)
    rig.start(10)
    assert rig.end(15) == ["started", "stopped", "stopped"]
    rig.start(100)
    assert [waiting.alert.code for waiting in rig.watcher._state.waiting] == ["started"]


def test_a_guardian_that_keeps_crashing_sends_few_messages(rig):
    for second in range(8, 800, 8):
        rig.end(second - 5, was_stopped=False)
        rig.start(second)
    assert len(rig.sent) < 20


def test_each_freeze_and_widening_is_told_in_order(rig):
    codes = ["frozen", "unfrozen", "limit-widened"] * 3
    for code in codes:
        rig.outbox.tell(Alert("warning", code, "Title", "text", "run"))
    assert rig.end(1) == ["started", *codes, "stopped"]


def test_an_old_event_says_when_it_happened(rig):
    rig.watcher._journal._take(9, EventEntry(at_ms=1000, event="frozen"), 3_600_000)
    rig.end(3600)
    assert "earlier, at 1970-01-01T00:00:01Z" in rig.sent[1].text


@pytest.mark.parametrize(("stoppages", "count"), [({}, 1), ({"daily-loss-reached": ""}, 0)])
def test_a_loss_limit_that_is_reached_is_not_called_near(rig, stoppages, count):
    room = {"max_daily_loss_usd": (Decimal(0), Decimal(2))}
    fields = {"now_ms": 0, "expires_ms": 10**12, "is_paid": False, "ledger_id": "", "newest": []}
    rig.watcher._guardian.standing = Standing(stoppages=stoppages, room=room, **fields)
    for rig.seconds in (0, 6):
        rig.watcher._guardian.check(0)
    assert rig.end(7).count("limit-near") == count
