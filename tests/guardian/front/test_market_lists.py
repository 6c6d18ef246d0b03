"""Repeats of a query for a dex's markets cost the venue one request."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from guardian.front import market_lists
from tests.support.guardians import call

XYZ = {"type": "metaAndAssetCtxs", "dex": "xyz"}


@pytest.fixture(autouse=True)
def long_life(monkeypatch):
    """So that a slow computer does not let an answer expire."""
    monkeypatch.setattr(market_lists, "MAX_AGE_SECONDS", 600)


def ask(bot, query):
    return call(bot.url, "POST", "/info", query)


def cost(bot, *queries):
    """How many of these queries, sent at once, reach the venue. Each must get its own answer."""

    def count():
        return sum(request["type"] in market_lists.KINDS for request in bot.venue.requests())

    wanted, before = [(200, bot.venue.post("/info", query)) for query in queries], count()
    with ThreadPoolExecutor(len(queries)) as pool:
        assert list(pool.map(lambda query: ask(bot, query), queries)) == wanted
    return count() - before


def test_repeats_share_a_request_and_other_queries_do_not(account):
    bot = account().start()
    bot.venue.control(latencyMs=30)
    assert cost(bot, XYZ, XYZ, XYZ, XYZ | {"dex": "flx"}, *[{"type": "allPerpMetas"}] * 2) == 3
    assert cost(bot, XYZ) == 0
    assert cost(bot, XYZ | {"more": 1}, XYZ | {"more": 1}) == 2


def test_the_flag_turns_it_off(account):
    assert cost(account().start(local_answers=False), XYZ, XYZ) == 2


async def test_an_answer_lasts_from_when_it_was_asked_for_and_an_error_does_not_last():
    now, replies = 0, [(429, b""), (200, b"first"), (200, b"second")]
    lists = market_lists.MarketLists(lambda: now)

    async def slow_venue():
        nonlocal now
        now += 100
        return replies.pop(0)

    async def body():
        return (await lists.answer(("metaAndAssetCtxs", ""), slow_venue))[1]

    assert [await body(), await body()] == [b"", b"first"]
    now = 700
    assert await body() == b"first"
    now = 701
    assert await body() == b"second"
