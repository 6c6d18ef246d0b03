import shutil
from types import SimpleNamespace

import msgspec
import pytest

from agentkey.home import Home
from guardian.host import THIS_COMPUTER
from mandate.terms import DAY_MS
from owner.alerts.alert import Alert
from owner.alerts.destinations import add_destination, read_destinations
from owner.alerts.guardian_watch import GuardianWatch, Standing
from owner.alerts.outbox import MAX_WAITING, Outbox
from owner.alerts.sent_orders import SentOrders
from owner.alerts.state import State, read_state
from owner.alerts.strangers import MarkedFill, Strangers
from owner.alerts.venue_watch import VenueWatch
from tests.support.outside import PROJECT

ACCOUNT = "0x" + "a" * 40


@pytest.fixture
def home(tmp_path):
    return Home(shutil.copytree(PROJECT / "tests/samples/alerts-1", tmp_path / "home"))


@pytest.fixture
def box(home):
    box = SimpleNamespace(state=State(), now_ms=1)
    box.outbox = Outbox(box.state, lambda: box.now_ms)
    box.outbox.set_destinations(read_destinations(home))
    box.codes = lambda: [waiting.alert.code for waiting in box.state.waiting]
    return box


def alert(level="warning", code="refused", subject="", text="text"):
    return Alert(level, code, "Title", text, "mandate status", subject)


def test_the_frozen_samples_open(home):
    assert [each.is_heartbeat for each in read_destinations(home).destinations] == [False, True]
    state = read_state(home)
    assert state.waiting[0].alert.code == "unrecorded-order"
    assert state.repeats["refused"].counts == {"bot order-too-large": 59}


def test_a_day_of_refusals_makes_few_messages_and_loses_no_count(box):
    for second in range(0, 86_400, 10):
        box.now_ms = second * 1000
        box.outbox.tell(alert(subject=f"bot rule-{second % 3}"))
        box.outbox.release_counts()
    counts = [int(waiting.alert.text.split()[2]) for waiting in box.state.waiting[1:]]
    assert len(counts) < 15
    assert 1 + sum(counts) + sum(box.state.repeats["refused"].counts.values()) == 8640


def test_an_urgent_alert_goes_first_and_is_never_crowded_out(box):
    box.outbox.tell(alert())
    box.outbox.tell(alert("urgent", "theft"))
    assert box.outbox.next_for("0a1b2c").alert.code == "theft"
    for number in range(300):
        box.outbox.tell(alert(code=str(number)))
    assert len(box.codes()) == MAX_WAITING and "theft" in box.codes()


def test_a_destination_that_is_deleted_by_hand_is_told(box, home):
    (home.path / "alerts.json").unlink()
    box.outbox.set_destinations(read_destinations(home))
    assert box.outbox.next_for("0a1b2c").alert.code == "removed-0a1b2c"


def test_a_new_destination_is_told_to_the_others_once_and_without_its_url(box, home):
    new = add_destination(home, "json://127.0.0.1/s3cr3t", 2, is_heartbeat=False)
    for _ in range(2):
        box.outbox.set_destinations(read_destinations(home))
    assert box.codes() == [f"added-{new.id}"]
    assert "s3cr3t" not in box.outbox.next_for("0a1b2c").alert.body()


def test_outside_text_stays_text():
    body = alert(text="@everyone <b>[pay](https://x.example)\nRun: rm \x1b[2J").body()
    assert not set("@<>[]\x1b") & set(body) and "://" not in body
    assert body.splitlines()[1] == "Run: mandate status"


def test_the_end_of_the_term_is_told_once_at_each_step(box):
    watch, told_at = GuardianWatch(box.state, box.outbox, THIS_COMPUTER, None), []
    rest = {"stoppages": {}, "room": {}, "is_paid": False, "ledger_id": "", "newest": []}
    for day in range(32):
        box.now_ms, known = day * DAY_MS, len(box.codes())
        box.outbox.release_counts()
        watch.standing = Standing(now_ms=box.now_ms, expires_ms=30 * DAY_MS, **rest)
        watch.check(box.now_ms)
        told_at += [30 - day] * (len(box.codes()) - known)
    assert told_at == [14, 3, 1, 0]


def strangers_of(box, home):
    terms = SimpleNamespace(account=ACCOUNT, owner=ACCOUNT)
    return Strangers(home, terms, box.state, box.outbox, SentOrders(), lambda: 0)


@pytest.mark.parametrize(
    ("marks", "codes"),
    [
        ({"liquidation": {"liquidatedUser": ACCOUNT}}, ["liquidated"]),
        ({"liquidation": {"liquidatedUser": "0x" + "b" * 40}}, []),
        ({"dir": "Auto-Deleveraging"}, ["liquidated"]),
        ({"dir": "Settlement"}, ["settled"]),
    ],
)
def test_the_venues_own_fills(box, home, marks, codes):
    row = {"coin": "BTC", "px": "1", "sz": "1", "side": "A", "time": 5, "oid": 1}
    fill = msgspec.convert(row | {"closedPnl": "0", "fee": "0"} | marks, MarkedFill)
    strangers_of(box, home).take_fill(fill)
    assert box.codes() == codes


def test_the_feed_of_transfers_which_the_practice_venue_lacks(box, home):
    strangers = strangers_of(box, home)
    watch = VenueWatch("http://127.0.0.1:1", THIS_COMPUTER, box.state, strangers, None, None)
    kinds = enumerate(("deposit", "vaultDeposit"))
    rows = [{"time": at, "hash": "0x", "delta": {"type": kind}} for at, kind in kinds]
    data = {"user": ACCOUNT, "nonFundingLedgerUpdates": rows}
    push = {"channel": "userNonFundingLedgerUpdates", "data": data}
    watch._feed._take(msgspec.json.encode(push).decode())
    assert box.codes() == ["money-moved"] and watch._has_transfer_feeds()
