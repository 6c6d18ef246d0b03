import shutil
from types import SimpleNamespace

import msgspec
import pytest

from account.conditions import TABLE, Code, condition, end_of
from agentkey.home import Home
from guardian.outside.record import Polled
from owner.alerts.alert import Alert
from owner.alerts.destinations import add_destination, read_destinations
from owner.alerts.outbox import MAX_WAITING, Outbox
from owner.alerts.state import State, read_state
from tests.support.outside import PROJECT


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


def refusal(subject=""):
    return condition(Code.REFUSED, "text", subject=subject)


def test_the_frozen_samples_open(home):
    assert [each.is_heartbeat for each in read_destinations(home).destinations] == [False, True]
    state = read_state(home)
    assert state.waiting[0].alert.code == "unrecorded-order"
    assert state.repeats["refused"].counts == {"bot order-too-large": 59}


def keeps(opened, stored):
    """Whether every stored value is there. A field that is newer than the sample may be too."""
    if isinstance(stored, dict):
        return all(key in opened and keeps(opened[key], stored[key]) for key in stored)
    if isinstance(stored, list):
        return len(opened) == len(stored) and all(map(keeps, opened, stored))
    return opened == stored


def test_the_frozen_sample_with_conditions_opens_whole(home):
    stored = (home.path / "alerts/state-with-conditions.json").read_bytes()
    (home.path / "alerts/state.json").write_bytes(stored)
    assert keeps(msgspec.to_builtins(read_state(home)), msgspec.json.decode(stored))


def test_the_frozen_sample_of_what_the_guardian_has_polled_opens_whole():
    stored = (PROJECT / "tests/samples/outside-1/polled.json").read_bytes()
    polled = msgspec.json.decode(stored, type=Polled)
    assert msgspec.to_builtins(polled).items() >= msgspec.json.decode(stored).items()


def test_a_day_of_refusals_makes_few_messages_and_loses_no_count(box):
    for second in range(0, 86_400, 10):
        box.now_ms = second * 1000
        box.outbox.tell(refusal(f"bot rule-{second % 3}"))
        box.outbox.release()
    counts = [int(waiting.alert.text.split()[2]) for waiting in box.state.waiting[1:]]
    assert len(counts) < 15
    assert 1 + sum(counts) + sum(box.state.repeats["refused warning"].counts.values()) == 8640


def test_an_urgent_alert_goes_first_and_is_never_crowded_out(box):
    box.outbox.tell(refusal())
    box.outbox.tell(condition(Code.LIQUIDATED, "text"))
    assert box.outbox.next_for("0a1b2c").alert.code == "liquidated"
    for _ in range(300):
        box.outbox.tell_each(refusal())
    assert len(box.codes()) == MAX_WAITING and "liquidated" in box.codes()


def test_a_destination_that_is_deleted_by_hand_is_told(box, home):
    (home.path / "alerts.json").unlink()
    box.outbox.set_destinations(read_destinations(home))
    assert box.outbox.next_for("0a1b2c").alert.text == "The destination 0a1b2c (json) was removed."


def test_a_new_destination_is_told_to_the_others_once_and_without_its_url(box, home):
    new = add_destination(home, "json://127.0.0.1/s3cr3t", 2, is_heartbeat=False)
    for _ in range(2):
        box.outbox.set_destinations(read_destinations(home))
    assert [each.alert.text for each in box.state.waiting] == [f"The {new} was added."]
    assert "s3cr3t" not in box.outbox.next_for("0a1b2c").alert.body()


def test_outside_text_stays_text():
    text = "@everyone <b>[pay](https://x.example)\nWhat to do: rm \x1b[2J"
    body = Alert.of(condition(Code.LIQUIDATED, text)).body()
    assert not set("@<>[]\x1b") & set(body) and "://" not in body
    assert body.splitlines()[1] == f"What to do: {TABLE[Code.LIQUIDATED].remedy}"


def test_a_condition_that_ends_before_it_is_sent_never_arrives(box):
    box.outbox.begin(condition(Code.EXIT_FAILED, "it failed", subject="btc"))
    box.outbox.end(end_of(Code.EXIT_FAILED, "btc"), is_news=True)
    assert [waiting.alert.level for waiting in box.state.waiting] == ["quiet"]


def test_a_condition_that_comes_and_goes_makes_few_messages_and_ends_on_the_worse(box):
    sent = []
    for box.now_ms in range(0, 800_000, 8000):
        box.outbox.end(end_of(Code.NO_GUARDIAN), is_news=True)
        sent += take_all(box)
        box.outbox.begin(condition(Code.NO_GUARDIAN, "it died"))
        sent += take_all(box)
    assert [each.level for each in sent] == ["quiet", "urgent"] * 3
    box.outbox.end(end_of(Code.NO_GUARDIAN), is_news=True)
    box.now_ms += 3_600_000
    box.outbox.release()
    assert [each.level for each in take_all(box)] == ["quiet"]


def take_all(box):
    waiting, box.state.waiting = box.state.waiting, []
    return [each.alert for each in waiting]
