"""What the guardian's port takes, and from whom."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import websocket

from agentkey.clients import add_client, remove_client
from journal.entries import RequestEntry, UnjudgedEntry
from mandate.actions import CLOID_PREFIX
from mandate.terms import DAY_MS
from tests.support.guardians import call, sdk
from tests.support.owner import Owner
from tests.support.trading import LONG, leverage, order, outcome, place, signed

OFF_THE_LIST = [
    {"type": "vaultTransfer", "vaultAddress": "0x" + "11" * 20, "isDeposit": True, "usd": 10**7},
    {"type": "scheduleCancel"},
    {"type": "updateIsolatedMargin", "asset": 3, "isBuy": True, "ntli": -1},
    place(grouping={"p": 100}),
    place(order("NaN")),
    place(order(size="-0.001")),
    place(order(size=0.001)),
    place(order(asset=10_000)),
    place(order(note="x")),
    place(note="x"),
    place(*[order()] * 201),
    leverage(True),
]


def test_what_is_off_the_list_is_refused_journaled_and_never_sent(bot):
    before = [each for each in bot.venue.requests() if each["path"] == "/exchange"]
    assert {bot.tries(action) for action in OFF_THE_LIST} == {"action-not-allowed"}
    assert len(bot.entries(UnjudgedEntry)) == len(OFF_THE_LIST)
    assert [each for each in bot.venue.requests() if each["path"] == "/exchange"] == before


def test_a_body_that_is_no_request_is_refused_in_the_venues_shape(bot):
    good = json.dumps(bot.request(place()))
    bodies = {
        b"": "malformed",
        b"\xff\xfe{": "malformed",
        b"[" * 100_000: "malformed",
        b" " * 200_000: "too-large",
        good.replace('"nonce"', '"nonce": 1, "nonce"').encode(): "malformed",
        good.replace('"nonce"', '"extra": 1, "nonce"').encode(): "malformed",
        good.replace('"a": 3', f'"a": {2**70}').encode(): "malformed",
        good.replace('"99000"', '"\\ud800"').encode(): "malformed",
        good.replace('"99000"', '"98000"').encode(): "unknown-client",
    }
    assert {body: outcome(bot.post(body)) for body in bodies} == bodies
    zipped = call(bot.url, "POST", "/exchange", b"no gzip", headers={"Content-Encoding": "gzip"})
    assert (outcome(zipped[1]), bot.placed()) == ("malformed", {})


def test_only_a_present_client_may_ask(bot):
    for secret in (Owner().secret, bot.owner.secret):
        assert bot.tries(place(), secret=secret) == "unknown-client"
    second = add_client(bot.home, "second")
    assert bot.tries(place(), secret=second) == "resting"
    remove_client(bot.home, "second")
    assert bot.tries(place(), secret=second) == "unknown-client"


def test_a_clients_secret_is_worthless_at_the_venue(bot):
    assert "does not exist" in bot.venue.post("/exchange", bot.request(place()))["response"]


def test_the_venue_gets_the_object_that_was_judged_whatever_its_key_order(bot):
    backwards = dict(reversed(place(dict(reversed(order().items()))).items()))
    answer = bot.send(backwards)
    assert outcome(answer) == "resting"
    assert "signature" not in json.dumps(answer)
    sent = bot.venue.requests()[::-1]
    assert next(each["signer"] for each in sent if "signer" in each) == bot.terms.agent.lower()


def test_an_old_or_expired_request_is_not_revived(bot):
    stale = signed(bot.secret, place(), bot.now_ms() - 2 * DAY_MS - 5000)
    assert outcome(bot.post(stale)) == "bad-nonce"
    assert bot.tries(place(), expires=bot.now_ms() - 5000) == "request-expired"
    assert bot.tries(place(), expires=(soon := bot.now_ms() + 8000)) == "resting"
    assert bot.entries(RequestEntry)[-1].expires_after_ms == soon


def test_the_guardians_cloids_are_its_own(bot):
    assert bot.tries(place(order(c=CLOID_PREFIX + "00" * 12))) == "reserved-cloid"
    assert bot.tries(place(order(), order())) == "resting"
    cloids = {each["cloid"] for each in bot.at_venue()}
    assert [cloid[:10] for cloid in cloids] == [CLOID_PREFIX] * 2


def test_web_pages_are_refused(bot):
    foreign = [{"Host": "evil.example"}, {"Origin": "https://evil.example"}, {"Origin": "null"}]
    foreign += [{"Host": "127.0.0.1.evil.example:8751"}, {"Origin": "http://127.0.0.1:1"}]
    for headers in foreign:
        for method, path in (("POST", "/exchange"), ("POST", "/info"), ("GET", "/ws")):
            status, answer = call(bot.url, method, path, bot.request(place()), headers=headers)
            assert (status, answer["error"]["code"]) == (403, "foreign-origin")
    assert bot.placed() == {}


def test_queries_pass_through(bot):
    assert call(bot.url, "POST", "/info", {"type": "meta"}) == (200, bot.venue.info("meta"))
    assert call(bot.url, "POST", "/info", [])[0] == 422


def test_the_websocket_carries_subscriptions_and_no_strangers_action(bot):
    with closing(websocket.create_connection(bot.url.replace("http", "ws") + "/ws", 30)) as socket:

        def ask(message, channel):
            socket.send(json.dumps(message))
            frames = (json.loads(text) for text in socket if text.startswith("{"))
            return next(frame["data"] for frame in frames if frame["channel"] == channel)

        mids = ask({"method": "subscribe", "subscription": {"type": "allMids"}}, "allMids")
        assert mids["mids"]["BTC"] == "100000.0"
        posted = {"type": "action", "payload": signed(bot.owner.secret, place(), bot.now_ms())}
        answer = ask({"method": "post", "id": 7, "request": posted}, "post")
    assert (answer["id"], "unknown-client" in str(answer["response"]["payload"])) == (7, True)
    assert bot.placed() == {}


@pytest.mark.parametrize("kind", ["allMids", "meta", "userFills"])
def test_a_flood_of_queries_cannot_starve_an_exit(account, kind):
    bot = account()
    bot.venue.control(budget=1200)
    assert bot.start(weight_per_minute=1200).tries(LONG) == "filled"
    exchange = sdk(bot.url, bot.secret, bot.terms.account)
    query = {"type": kind, "user": "0x" + "11" * 20, "dex": "xyz"}
    statuses = [call(bot.url, "POST", "/info", query)[0] for _ in range(650)]
    assert (statuses[0], statuses[-1]) == (200, 429)
    assert outcome(exchange.market_close("BTC")) == "filled"


def test_a_flood_of_an_exits_own_queries_shares_the_reserve(account):
    bot = account().start(weight_per_minute=1200, local_answers=False)
    with ThreadPoolExecutor(100) as pool:
        asking = [
            pool.submit(call, bot.url, "POST", "/info", {"type": "allMids"}) for _ in range(600)
        ]
    assert {each.result()[0] for each in asking} == {200}
    assert sum(each["type"] == "allMids" for each in bot.venue.requests()) < 350
