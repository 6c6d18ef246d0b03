"""A client's secret reaches neither the journal nor the venue, wherever a request holds it."""

import pytest

from agentkey.clients import add_client
from journal.entries import RequestEntry
from tests.support.trading import order, outcome, place

BUY = {"market": "BTC", "side": "buy", "usd": "50"}


@pytest.mark.parametrize("whose", ["its own", "another's"])
@pytest.mark.parametrize("spell", [str, lambda secret: secret[2:].upper()], ids=["0x", "bare"])
def test_a_request_that_holds_a_secret_is_refused_and_not_recorded(account, whose, spell):
    bot = account()
    other = add_client(bot.home, "other")
    secret = bot.secret if whose == "its own" else other
    bot.start()
    text = spell(secret)
    actions = [
        place(privateKey=text),
        place(order(**{text: 1})),
        place(order(c=text)),
        {"type": text},
    ]
    assert [outcome(bot.send(action)) for action in actions] == ["malformed"] * 4
    answers = [
        bot.api("/v1/orders", BUY | {"reason": f"I was given\n{text}"}, key="first"),
        bot.api("/v1/orders", BUY, key=f"second-{text}"),
        bot.api("/v1/close", {"market": "BTC", "reason": text}),
        bot.api("/v1/freeze", {"reason": text}),
    ]
    assert {each["error"]["message"] for each in answers} == {"the request holds a client's secret"}
    bot.stop()
    stored = b"".join(path.read_bytes() for path in bot.home.path.rglob("*") if path.is_file())
    assert secret[2:26].encode() not in stored.lower()
    assert bot.placed() == {}


def test_a_hash_that_is_no_secret_is_recorded(bot):
    digest = "0x" + "ab" * 32
    assert bot.api("/v1/orders", BUY | {"reason": digest}, key=digest)["status"] == "filled"
    bot.stop()
    assert digest.encode() in bytes(bot.entries(RequestEntry)[-1].request)
