"""Whatever other clients spend of the venue's limits, a client's exit passes."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from account.events import Kind
from account.state import MAX_AGE_SECONDS
from agentkey.clients import add_client
from agentkey.policy import edit_policy
from tests.support.owner import ROOMY
from tests.support.trading import (
    BTC,
    CLOSE,
    LONG,
    cancel,
    eventually,
    oid_of,
    order,
    outcome,
    place,
    stop,
)

NOT_CLOSED = ("no-position", "stale-data", "rate-limited")


def cancels_of_nothing(count):
    return {"type": "cancel", "cancels": [{"a": BTC, "o": 10**9 + n} for n in range(count)]}


def unwalled(bot, name):
    """Adds a client whose cancels reach the venue even if they name no order of its own."""
    secret = add_client(bot.home, name)
    edit_policy(bot.home, name, {"exits": "any"})
    return secret


def until_refused(bot, action, secret, most=300):
    """The guardian's refusal. It must come before the venue's own."""
    for _ in range(most):
        if (answer := bot.send(action, secret=secret))["status"] == "err":
            assert outcome(answer) == "rate-limited", answer
            return answer["response"]
    pytest.fail("it was never refused")


def asked(bot, kind):
    return sum(each["type"] == kind for each in bot.venue.requests())


@pytest.fixture
def limited(account, guard_here):
    """Starts a guardian, with a position, two other clients, and these controls on the venue."""

    def start(allowance=10**9, **controls):
        bot = account(**ROOMY)
        others = [unwalled(bot, name) for name in ("second", "third")]
        allowances = {bot.terms.account: {"cap": allowance}}
        bot.venue.control(budget=1200, allowances=allowances, **controls)
        guard_here(bot)
        assert bot.tries(LONG) == "filled"
        if allowance < 10**9:
            eventually(lambda: asked(bot, "userRateLimit"))
        return bot, others

    return start


def test_loops_of_cancels_cannot_spend_the_weight_that_a_close_needs(limited):
    bot, others = limited()
    for secret in others:
        for size in (200, 1):
            assert "request budget" in until_refused(bot, cancels_of_nothing(size), secret)
    assert [bot.tries(CLOSE) for _ in range(10)] == ["filled"] + ["error"] * 9
    assert not any(each.get("fault") for each in bot.venue.requests())


def test_by_default_a_loop_of_cancels_stays_here_and_its_look_ups_leave_room(limited):
    bot, _ = limited()
    # The venue gives a waiting stop no oid, so any unknown oid might be this one.
    assert bot.tries(place(order(), stop("90000", "89000"), grouping="normalTpsl")) == "resting"
    assert {bot.tries(cancels_of_nothing(size)) for size in (200, 1) * 20} == {"error"}
    assert asked(bot, "cancel") == 0
    assert bot.tries(CLOSE) == "filled"
    assert not any(each.get("fault") for each in bot.venue.requests())


def test_a_loop_of_cancels_cannot_burn_the_accounts_allowance(limited):
    bot, (second, _) = limited(allowance=2000)
    for size in (200, 10, 1):
        assert "actions" in until_refused(bot, cancels_of_nothing(size), second)
    assert bot.tries(cancel(oid_of(bot.send(place())))) == "success"
    assert bot.tries(CLOSE) == "filled"


def test_openings_stop_while_every_order_can_still_be_cancelled_and_the_position_closed(limited):
    bot, _ = limited(allowance=200)
    assert "actions" in until_refused(bot, place(*[order(size="0.0002")] * 10), bot.secret)
    cancels = [{"a": BTC, "o": each["oid"]} for each in bot.at_venue()]
    assert len(cancels) >= 80  # Each takes one action, and keeps one back.
    assert bot.tries({"type": "cancel", "cancels": cancels}) == "success"
    assert (bot.tries(CLOSE), bot.at_venue()) == ("filled", [])


def test_useless_stops_cannot_fill_the_accounts_open_orders(limited):
    bot, (second, _) = limited(openOrderLimit=1000)
    for size in (200, 10, 1):
        stops = place(*[stop("50000", "50000")] * size)
        assert "open orders" in until_refused(bot, stops, second, most=20)
    assert 800 < len(bot.at_venue()) < 900
    assert bot.tries(place()) == "resting"
    assert bot.tries(place(stop("90000", "90000"))) == "resting"
    assert bot.tries(CLOSE) == "filled"


def test_a_loop_of_closes_cannot_spend_the_guardians_own_reads(limited):
    bot, (second, _) = limited()
    first, bot.secret, before = bot.secret, second, asked(bot, "clearinghouseState")
    deadline = time.monotonic() + 2
    while time.monotonic() < deadline:
        assert bot.api("/v1/close", {"market": "ETH"})["error"]["code"] in NOT_CLOSED
    # 30 from its share, 10 that take turns among the reads before an exit, and its regular ones.
    assert asked(bot, "clearinghouseState") - before <= 42
    bot.secret = first
    assert bot.tries(place()) == "resting"


@pytest.mark.parametrize("whose", ["another client's exits", "its own openings"])
def test_stalled_actions_cannot_hold_the_connection_that_a_close_needs(account, whose):
    bot = account(**ROOMY)
    second = unwalled(bot, "second")
    assert bot.start().tries(LONG) == "filled"
    if whose == "its own openings":
        flood = [bot.request(place(order(size="0.0002"))) for _ in range(80)]
    else:
        flood = [bot.request(cancels_of_nothing(1), second) for _ in range(80)]
    kind, close = flood[0]["action"]["type"], bot.request(CLOSE)
    before = asked(bot, kind)
    bot.fault("delay", type=kind, ms=2000, count=24 if kind == "order" else 64)
    with ThreadPoolExecutor(80) as pool:
        stalled = [pool.submit(bot.post, body) for body in flood]
        eventually(lambda: asked(bot, kind) >= before + 24)
        assert outcome(bot.post(close)) == "filled"
        assert not any(each.done() for each in stalled)
        bot.venue.control(faults=[])
    outcomes = Counter(outcome(each.result()) for each in stalled)
    assert outcomes.keys() <= {"resting", "error", "rate-limited"}


def test_one_clients_flood_of_the_api_leaves_anothers_reads_and_its_own_exits(account):
    bot = account()
    second = add_client(bot.home, "second")
    assert bot.start(requests_per_minute=5).tries(LONG) == "filled"
    assert [bot.api("/v1/state") for _ in range(6)][-1]["error"]["code"] == "rate-limited"
    first, bot.secret = bot.secret, second
    assert len(bot.api("/v1/state")["positions"]) == 1
    bot.secret = first
    assert bot.api("/v1/close", {"market": "BTC"})["status"] == "filled"


@pytest.mark.parametrize(("is_unified", "opening"), [(True, "rate-limited"), (False, "resting")])
def test_only_a_unified_account_stops_opening_at_the_daily_cap(
    account, guard_here, monkeypatch, is_unified, opening
):
    monkeypatch.setitem(MAX_AGE_SECONDS, Kind.ALLOWANCE, 0)
    monkeypatch.setattr("guardian.allowance._UNIFIED_ACTIONS_PER_DAY", 900)
    monkeypatch.setattr("guardian.allowance._BUSY_DAY_ACTIONS", 0)
    bot = account(**ROOMY)
    bot.venue.control(unified={bot.terms.account: is_unified})
    guard_here(bot)
    assert bot.tries(LONG) == "filled"
    eventually(lambda: asked(bot, "userRateLimit") > 1, 8)
    assert bot.tries(place(*[order(size="0.0002")] * 60)) == opening
    assert bot.tries(CLOSE) == "filled"
