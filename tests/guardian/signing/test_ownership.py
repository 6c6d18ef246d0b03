"""Who placed an order is known across a restart, and a client can freeze itself."""

import asyncio

import pytest

from agentkey.clients import add_client
from guardian import service
from journal.entries import EventEntry
from tests.support.trading import CLOSE, LONG, eventually, modify, oid_of, order, place, stop


@pytest.fixture
def ask(monkeypatch):
    """Calls a member of the newest guardian's `Access`, on that guardian's own loop."""
    made, real = [], service.Access

    def make(**parts):
        made.append((real(**parts), asyncio.get_running_loop()))
        return made[-1][0]

    async def call(member, *values):
        return getattr(made[-1][0], member)(*values)

    monkeypatch.setattr(service, "Access", make)
    return lambda *what: asyncio.run_coroutine_threadsafe(call(*what), made[-1][1]).result(30)


def test_orders_and_fills_keep_their_client_across_a_restart(ask, account):
    bot = account(shared=True).start()  # Or the owner's order would freeze the home.
    llm = add_client(bot.home, "llm")
    bracket = place(order("100000", tif="Ioc"), stop("97000", "90000"), grouping="normalTpsl")
    assert bot.tries(bracket, secret=llm) == "filled"
    assert bot.tries(modify(oid_of(bot.send(place())), order("98000"))) == "resting"
    bot.directly(place(order("96000")))
    for _ in range(2):
        found = {o["limitPx"]: ask("placed_by", o["oid"], o.get("cloid")) for o in bot.at_venue()}
        assert {float(p): c for p, c in found.items()} == {90000: "llm", 98000: "bot", 96000: None}
        (fill,) = bot.at_venue("userFills")
        assert ask("placed_by", fill["oid"], fill["cloid"]) == "llm"
        assert ask("placed_by", None, fill["cloid"]) == "llm"
        bot.start()


def test_a_client_that_freezes_itself_stays_frozen_and_can_exit(ask, account):
    bot = account().start()
    llm = add_client(bot.home, "llm")
    assert bot.tries(LONG, secret=llm) == "filled"
    bot.send(place(), secret=llm)
    kept = oid_of(bot.send(place()))
    ask("freeze_self", "llm")
    eventually(lambda: [row["oid"] for row in bot.at_venue()] == [kept])
    bot.start()
    assert [bot.tries(place(), secret=llm), bot.tries(place())] == ["frozen", "resting"]
    assert bot.tries(CLOSE, secret=llm) == "filled"
    events = [(e.event, e.detail) for e in bot.entries(EventEntry) if "client-" in e.event]
    assert events == [("client-froze-itself", "llm")]
