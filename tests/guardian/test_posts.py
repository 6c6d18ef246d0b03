"""Which way an action travels: openings by the websocket, and HTTP wherever that is in doubt."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from guardian import service
from guardian.signing import pipeline as desk
from tests.support.owner import ROOMY
from tests.support.practice import FAULTS
from tests.support.trading import (
    CLOSE,
    LONG,
    cancel,
    eventually,
    leverage,
    oid_of,
    order,
    outcome,
    place,
)
from venue import posts


@pytest.fixture(autouse=True)
def never_quiet(monkeypatch):
    """A busy machine can hold up the feed's pushes."""
    monkeypatch.setattr(posts, "QUIET_SECONDS", 60)


def ways(bot):
    sent = (each for each in bot.venue.requests() if each["type"] in ("order", "cancel"))
    return ["socket" if each["socket"] else "http" for each in sent]


def small(count):
    return [place(order(str(99000 - step), "0.0002")) for step in range(count)]


def test_openings_go_by_the_socket_and_exits_by_http(bot):
    assert [bot.tries(LONG), bot.tries(CLOSE)] == ["filled", "filled"]
    assert bot.tries(cancel(oid_of(bot.send(place())))) == "success"
    assert ways(bot) == ["socket", "http", "socket", "http"]


def test_without_the_socket_openings_go_by_http_until_it_is_back(account, caplog):
    bot = account(**ROOMY).start()
    bot.venue.control(feeds=False)
    eventually(lambda: "feed dropped" in caplog.text)
    assert (bot.tries(LONG), ways(bot)) == ("filled", ["http"])
    bot.venue.control(feeds=True)
    eventually(lambda: bot.tries(place()) == "resting" and ways(bot)[-1] == "socket")


@pytest.mark.parametrize("fault", FAULTS, ids=str)
def test_a_failed_post_is_resent_by_http_which_is_then_kept(bot, caplog, fault):
    bot.fault(**fault, type="order", count=1)
    request = bot.request(LONG)
    eventually(lambda: outcome(bot.post(request)) == "filled")
    assert bot.tries(place()) == "resting"
    assert (ways(bot), len(bot.placed())) == (["socket", "http", "http"], 2)
    assert caplog.text.count("using HTTP from now on") == 1


def test_a_post_without_an_answer_is_never_resent(account, monkeypatch):
    """Seconds later, a copy could undo what the owner or the client has done since."""
    monkeypatch.setattr(service, "SEND_SECONDS", 1)
    monkeypatch.setattr(desk, "SETTLE_WAIT_SECONDS", 0)
    bot = account().start()
    bot.fault("delay", ms=60_000, type="order", count=1)
    assert (bot.tries(LONG), ways(bot), bot.placed()) == ("outcome-unknown", ["socket"], {})
    assert (bot.tries(place()), ways(bot)) == ("resting", ["socket", "http"])


def test_a_slow_rejection_is_heard_and_given_back(bot):
    bot.fault("delay", ms=3500, type="order")
    assert (bot.tries(place(order(size="0.00001"))), ways(bot)) == ("error", ["socket"])
    assert bot.api("/v1/state")["headroom"]["orders"] == 20


def test_a_change_of_leverage_goes_by_http(bot):
    assert bot.tries(leverage(1)) == "ok"
    assert not any(each.get("socket") for each in bot.venue.requests())


def test_answers_out_of_order_reach_their_own_callers(bot):
    bot.fault("delay", ms=500, type="order", count=1)
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(bot.send, place(order("98000")))
        eventually(lambda: ways(bot))
        oids = [oid_of(bot.send(place(order("97000")))), oid_of(slow.result())]
    assert [float(bot.placed()[oid]["limitPx"]) for oid in oids] == [97000, 98000]
    assert ways(bot) == ["socket", "socket"]


def test_posts_past_the_cap_go_by_http(bot, monkeypatch):
    monkeypatch.setattr(posts, "MAX_IN_FLIGHT", 2)
    bot.fault("delay", ms=1000, type="order")
    with ThreadPoolExecutor(5) as pool:
        assert set(pool.map(bot.tries, small(5))) == {"resting"}
    assert sorted(ways(bot)) == ["http"] * 3 + ["socket"] * 2


def test_no_post_overtakes_an_exit(bot):
    oid = oid_of(bot.send(place()))
    bot.fault("delay", ms=1500, type="cancel")
    with ThreadPoolExecutor() as pool:
        pool.submit(bot.send, cancel(oid))
        eventually(lambda: len(ways(bot)) == 2)
        assert bot.tries(LONG) == "filled"
    assert (bot.tries(LONG), ways(bot)) == ("filled", ["socket", "http", "http", "socket"])
