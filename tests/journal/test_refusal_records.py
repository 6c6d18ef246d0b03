"""A refusal sent nothing, so its record gives way to the room that exits need."""

from agentkey.clients import add_client
from journal.entries import RequestEntry, UnjudgedEntry
from tests.support.trading import CLOSE, LONG, order, place

TOO_LARGE = place(order(size="1"))
UNKNOWN_ACTION = {"type": "noop"}


def refusals(bot, client="bot"):
    entries = (e for e in bot.entries(RequestEntry | UnjudgedEntry) if e.client == client)
    return sum(isinstance(entry, UnjudgedEntry) or bool(entry.refused) for entry in entries)


def test_refusals_past_a_clients_share_are_answered_but_not_recorded(bot, monkeypatch):
    monkeypatch.setattr("journal.writer._REFUSAL_BYTES_PER_MINUTE", 5000)
    assert {bot.tries(TOO_LARGE) for _ in range(10)} == {"order-too-large"}
    recorded = refusals(bot)
    assert 0 < recorded < 10
    assert bot.send(UNKNOWN_ACTION)["status"] == "err"
    assert refusals(bot) == recorded

    assert bot.tries(TOO_LARGE, secret=add_client(bot.home, "other")) == "order-too-large"
    assert refusals(bot, "other") == 1
    assert bot.tries(LONG) == "filled"
    assert bot.entries(RequestEntry)[-1].approved


def test_a_nearly_full_disk_is_kept_for_the_records_of_exits(bot, monkeypatch):
    assert bot.tries(LONG) == "filled"
    monkeypatch.setattr("journal.writer._RESERVED_BYTES", 2**62)
    assert bot.tries(place()) == "state-unreadable"
    assert bot.send(UNKNOWN_ACTION)["status"] == "err"
    assert bot.tries(CLOSE) == "filled"
    assert refusals(bot) == 0
    assert bot.entries(RequestEntry)[-1].approved.is_exit
