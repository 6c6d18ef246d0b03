"""Repeats, and answers that were lost on the way."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from account.clock import MAX_LAG_MS
from agentkey.clients import add_client
from guardian import service
from guardian.signing import pipeline
from journal.entries import AnswerEntry, RequestEntry
from journal.recent import RecentSends
from mandate.verdict import ACTION_LIFE_MS
from tests.support.guardians import guardian_process
from tests.support.trading import (
    CLOSE,
    LONG,
    cancel,
    eventually,
    leverage,
    modify,
    oid_of,
    order,
    outcome,
    place,
    signed,
)
from venue import client


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(client, "BACKOFF_SECONDS", (0.01, 0.01, 0.01))


def used(bot):
    bot.send(leverage(3))
    return bot.entries(RequestEntry)[-1].situation.usage.orders


def nonces_sent(bot, kind="order"):
    return {each.get("nonce") for each in bot.venue.requests() if each["type"] == kind} - {None}


def test_a_repeat_gets_the_first_answer_also_after_a_restart(bot):
    request = bot.request(place())
    with ThreadPoolExecutor(10) as pool:
        first, *others = pool.map(bot.post, [request] * 10)
    assert outcome(first) == "resting"
    assert [*others, bot.start().post(request)] == [first] * 10
    assert (len(bot.placed()), used(bot)) == (1, 1)


def test_a_lost_ledger_neither_doubles_an_exit_nor_lowers_the_nonce(bot):
    assert bot.tries(LONG) == "filled"
    assert outcome(bot.post(request := bot.request(CLOSE))) == "filled"
    assert bot.tries(LONG) == "filled"
    bot.stop()
    for path in bot.home.path.glob("ledger.db*"):
        path.unlink()
    recent = RecentSends(bot.home.path)
    recent.add(ahead := bot.now_ms() + 60_000, None)
    recent.close()
    assert outcome(bot.start().post(request)) == "outcome-unknown"
    assert (bot.tries(CLOSE), len(bot.placed())) == ("filled", 4)
    assert max(nonces_sent(bot)) == ahead + 1


def test_a_refusal_is_repeated_even_once_its_cause_has_gone(bot):
    bot.home.freeze()
    assert outcome(bot.post(request := bot.request(place()))) == "frozen"
    bot.home.remove("frozen")
    assert outcome(bot.post(request)) == "frozen"


def test_clients_nonces_may_collide(bot):
    now, second = bot.now_ms(), add_client(bot.home, "second")
    actions = [place(order(str(99000 - step), "0.0002")) for step in range(8)]
    requests = [signed(secret, a, now) for a in actions for secret in (bot.secret, second)]
    with ThreadPoolExecutor(16) as pool:
        assert set(map(outcome, pool.map(bot.post, requests))) == {"resting"}
    assert len(nonces_sent(bot)) == len(bot.placed()) == 16


@pytest.mark.parametrize(
    "fault",
    [
        {"kind": "drop-request", "count": 1},
        {"kind": "drop-reply"},
        {"kind": "status", "status": 429, "count": 2},
        {"kind": "status", "status": 429, "count": 1, "after": True},
        {"kind": "status", "status": 502, "after": True},
        {"kind": "nonsense", "after": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("socket", [True, False])
def test_after_a_fault_the_order_is_placed_once_and_the_client_told_so(account, fault, socket):
    bot = account()
    bot.venue.control(feeds=socket)
    bot.start().fault(**fault, type="order")
    request = bot.request(LONG)
    eventually(lambda: outcome(bot.post(request)) == "filled")
    assert len(bot.placed()) == len(nonces_sent(bot)) == used(bot) == 1


def test_a_timeout_is_settled_by_asking(account, monkeypatch):
    bot = account().start()
    monkeypatch.setattr(service, "SEND_SECONDS", 0.5)
    bot.start().fault("delay", ms=1500, type="order")
    request = bot.request(place())
    eventually(lambda: outcome(bot.post(request)) == "resting")
    bot.stop()
    assert [each.outcome for each in bot.entries(AnswerEntry)[-2:]] == ["unknown", "settled"]
    assert len(bot.placed()) == 1


def test_lost_answers_to_the_other_actions_are_settled_too(bot):
    oid = oid_of(bot.send(place()))
    bot.fault("drop-reply")
    oid = oid_of(bot.send(modify(oid, order("98000"))))
    assert [each["oid"] for each in bot.at_venue()] == [oid]
    assert [bot.tries(each) for each in (cancel(oid), leverage(2))] == ["success", "ok"]


def test_a_lost_order_that_has_since_ended_is_not_called_resting(bot, monkeypatch):
    monkeypatch.setattr(pipeline, "SETTLE_WAIT_SECONDS", 0)
    blind = {"path": "/info", "kind": "status", "status": 503, "type": "orderStatus"}
    lost = {"path": "/exchange", "kind": "drop-reply", "type": "order"}
    bot.venue.control(feeds=False, faults=[lost, blind])
    request = bot.request(place())
    assert outcome(bot.post(request)) == "outcome-unknown"
    bot.directly(cancel(*bot.placed()))
    bot.venue.control(faults=[])
    eventually(lambda: "canceled: it was placed" in str(bot.post(request)))
    assert used(bot) == 1
    assert bot.command("audit").returncode == 0


def test_an_order_that_never_arrived_stays_counted_and_is_not_signed_again(bot, monkeypatch):
    monkeypatch.setattr(pipeline, "SETTLE_WAIT_SECONDS", 0)
    bot.fault("drop-request", type="order")
    request = bot.request(place())
    assert outcome(bot.post(request)) == "outcome-unknown"
    bot.venue.control(faults=[])
    bot.advance(ACTION_LIFE_MS + MAX_LAG_MS + 1000)
    bot.start()
    eventually(lambda: outcome(bot.post(request)) == "not-placed")
    assert (bot.placed(), used(bot)) == ({}, 1)


@pytest.mark.parametrize(
    ("lost", "restart"),
    [(order(), False), (order("98000"), True), (order("99000", buy=False, exit=True), True)],
)
def test_an_earlier_order_with_the_same_cloid_is_not_taken_for_a_lost_one(
    bot, monkeypatch, lost, restart
):
    monkeypatch.setattr(pipeline, "SETTLE_WAIT_SECONDS", 0.3)
    cloid = {"c": "0x" + "ab" * 16}
    assert bot.tries(cancel(oid_of(bot.send(place(order() | cloid))))) == "success"
    if restart:
        bot.start()
    bot.fault("drop-request", type="order")
    assert bot.tries(place(lost | cloid)) == "outcome-unknown"


def test_a_429_gives_no_headroom_back(bot):
    bot.fault("status", status=429, type="order")
    assert (bot.tries(place()), used(bot)) == ("outcome-unknown", 1)


def test_a_resend_that_has_expired_is_no_proof_that_nothing_was_placed(bot, monkeypatch):
    monkeypatch.setattr(client, "BACKOFF_SECONDS", (0.5, 0.5, 0.5))
    bot.fault("status", status=429, after=True, count=2, type="order")
    request = bot.request(LONG)
    with ThreadPoolExecutor() as pool:
        pool.submit(bot.post, request)
        eventually(bot.placed)
        bot.advance(ACTION_LIFE_MS + 1000)
    eventually(lambda: outcome(bot.post(request)) == "filled")
    assert len(bot.placed()) == used(bot) == 1


def test_a_crash_between_sending_and_hearing_is_settled_at_the_next_start(account):
    bot = account()
    request = bot.request(LONG)
    bot.fault("delay", ms=1500, after=True, type="order")
    with guardian_process(bot.home, "--set-leverage") as process, ThreadPoolExecutor() as pool:
        bot.url = process.url
        asking = pool.submit(bot.post, request)
        eventually(bot.placed)
        process.kill()
        assert isinstance(asking.exception(), OSError)
    bot.venue.control(faults=[])
    assert outcome(bot.start().post(request)) == "filled"
    assert len(bot.placed()) == used(bot) == 1


def test_it_starts_and_exits_while_the_venue_answers_no_query(bot):
    assert bot.tries(LONG) == "filled"
    bot.venue.control(feeds=False, faults=[{"path": "/info", "kind": "status", "status": 503}])
    assert [bot.start().tries(LONG), bot.tries(CLOSE)] == ["stale-data", "filled"]
