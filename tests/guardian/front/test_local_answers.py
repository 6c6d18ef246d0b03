"""Mids and positions come from the feeds, and from the venue whenever there is a doubt."""

import json
import urllib.request

import pytest
from eth_account import Account

from guardian.front import local_answers
from guardian.front.proxy import AGE_HEADER
from tests.support.guardians import call, sdk
from tests.support.trading import CLOSE, LONG, cancel, eventually, oid_of, outcome, place, stop

MIDS = {"type": "allMids"}
QUIET_MS = 71_000


def ask(bot, query):
    """The answer, and its age if it was a local one."""
    request = urllib.request.Request(bot.url + "/info", json.dumps(query).encode())
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        age = reply.headers[AGE_HEADER]
        return json.load(reply), age and int(age)


def is_local(bot, query):
    return ask(bot, query)[1] is not None


def local(bot, query):
    def pushed():
        bot.advance(1)  # The practice venue then pushes at once.
        answer, age = ask(bot, query)
        return age is not None and [answer]

    return eventually(pushed)[0]


def positions(bot):
    return {"type": "clearinghouseState", "user": bot.terms.account}


def quiet(bot):
    """The positions, once they are answered locally."""
    ask(bot, positions(bot))
    bot.advance(QUIET_MS)
    return local(bot, positions(bot))


def sizes(state):
    return [held["position"]["szi"] for held in state["assetPositions"]]


def heard(bot, ms):
    """Moves the venue's time on, and waits until the guardian's own feed has told it so."""
    bot.advance(ms)
    now_ms = bot.venue.control()["time"]
    eventually(lambda: bot.view.now().ms >= now_ms - 200)


@pytest.fixture
def bot(account, monkeypatch):
    bot, make = account(markets="BTC, ETH, xyz:TSLA"), local_answers.LocalAnswers

    def noting_the_clock(feeds, access):
        bot.view = access.view
        return make(feeds, access)

    monkeypatch.setattr("guardian.front.server.LocalAnswers", noting_the_clock)
    return bot.start()


def test_they_have_the_venues_shape_and_cost_it_no_request(bot):
    for query in (MIDS, MIDS | {"dex": ""}, MIDS | {"dex": "xyz"}):
        assert local(bot, query) == bot.venue.post("/info", query)
    exchange = sdk(bot.url, bot.secret, None)
    before = len(bot.venue.requests())
    assert outcome(exchange.market_open("BTC", True, 0.0005)) == "filled"
    assert quiet(bot) | {"time": 0} == bot.at_venue("clearinghouseState") | {"time": 0}
    assert is_local(bot, positions(bot) | {"user": Account.from_key(bot.secret).address})
    assert outcome(exchange.market_close("BTC")) == "filled"
    assert "allMids" not in [each["type"] for each in bot.venue.requests()[before:]]


def test_any_other_form_goes_to_the_venue(bot):
    local(bot, MIDS), quiet(bot)
    stranger = positions(bot) | {"user": "0x" + "11" * 20}
    for query in (MIDS | {"more": 1}, MIDS | {"dex": None}, stranger, positions(bot) | {"a": 1}):
        assert not is_local(bot, query)
    for query in (MIDS | {"dex": "nowhere"}, MIDS | {"dex": []}, {"type": "clearinghouseState"}):
        with pytest.raises(urllib.error.HTTPError, match="422") as refused:
            ask(bot, query)
        refused.value.close()


@pytest.mark.parametrize("kind", ["allMids", "clearinghouseState"])
def test_none_is_older_than_its_greatest_age(bot, kind):
    query = MIDS if kind == "allMids" else positions(bot)
    quiet(bot), local(bot, query)
    bot.venue.control(feedFaults=[{"channel": kind, "stall": True}])
    heard(bot, local_answers.MAX_AGE_MS[kind] + 300)
    assert not is_local(bot, query)


def test_mids_that_arrive_late_are_as_old_as_the_dated_push_before_them(bot):
    local(bot, MIDS)
    bot.venue.control(feedFaults=[{"channel": "bbo", "stall": True}])
    heard(bot, 3300)
    bot.venue.control(marks={"BTC": "99000"})
    assert ask(bot, MIDS) == (bot.venue.info("allMids"), None)


def test_a_client_reads_its_own_action_though_the_feeds_have_stalled(bot):
    assert bot.tries(LONG) == "filled"
    assert sizes(quiet(bot)) == ["0.001"]
    bot.venue.control(feedFaults=[{"stall": True}])
    assert is_local(bot, positions(bot))
    assert bot.tries(CLOSE) == "filled"
    state, age = ask(bot, positions(bot))
    assert (sizes(state), age) == ([], None)
    bot.venue.control(feedFaults=[])
    heard(bot, QUIET_MS - 10_000)
    assert not is_local(bot, positions(bot))


def test_positions_are_asked_for_while_an_entry_rests_and_after_any_fill(bot):
    quiet(bot)
    assert bot.tries(LONG) == "filled"
    oid_of(bot.send(place(stop("95000", "90000"))))
    entry = oid_of(bot.send(place()))
    heard(bot, QUIET_MS)
    heard(bot, 1000)
    assert not is_local(bot, positions(bot))
    assert bot.tries(cancel(entry)) == "success"
    assert sizes(quiet(bot)) == ["0.001"]  # A resting stop is no reason to ask.

    bot.venue.control(feedFaults=[{"channel": "clearinghouseState", "stall": True}])
    bot.venue.control(marks={"BTC": "94000"})
    state, age = eventually(lambda: (got := ask(bot, positions(bot)))[1] is None and got, seconds=4)
    assert (sizes(state), age) == ([], None)


def test_a_lost_feed_is_joined_again_after_a_pause(bot, monkeypatch):
    local(bot, MIDS)
    bot.venue.control(feeds=False)
    bot.venue.control(marks={"BTC": "90000"})
    eventually(lambda: call(bot.url, "POST", "/info", MIDS)[1]["BTC"] == "90000.0", seconds=2)
    bot.venue.control(feeds=True)
    monkeypatch.setattr(local_answers, "REJOIN_SECONDS", 0)
    assert local(bot, MIDS)["BTC"] == "90000.0"


def test_a_flag_turns_them_off(account, guard):
    guard(bot := account(), "--no-local-answers")
    for _ in range(20):
        bot.advance(1)
        assert not is_local(bot, MIDS)
    assert sum(each["type"] == "allMids" for each in bot.venue.requests()) == 20
