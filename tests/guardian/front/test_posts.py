"""Posts over the websocket, keys in any order, and questions about a client's own signer."""

import json
from contextlib import closing

import pytest
from eth_account import Account

from guardian.front import posts
from journal.entries import AnswerEntry, RequestEntry
from tests.support.guardians import call, sdk
from tests.support.practice_socket import Socket
from tests.support.trading import (
    BTC,
    CLOSE,
    ETH,
    LONG,
    SOL,
    cancel,
    eventually,
    leverage,
    modify,
    oid_of,
    order,
    outcome,
    place,
    signed,
    stop,
)

CLOID = "0x" + "ab" * 16


class Poster(Socket):
    def send(self, number, payload, kind="action"):
        request = {"type": kind, "payload": payload}
        self.raw.send(json.dumps({"method": "post", "id": number, "request": request}))

    def answer(self):
        channel, data = self.receive()
        assert channel == "post"
        return data["id"], data["response"]["type"], data["response"]["payload"]

    def post(self, payload, kind="action"):
        self.send(7, payload, kind)
        number, answered, payload = self.answer()
        assert (number, answered) == (7, kind), payload
        return payload


@pytest.fixture
def socket(bot):
    with closing(Poster(bot)) as opened:
        yield opened


def errors(answer):
    assert answer["status"] == "ok"
    return [each["error"].partition(":")[0] for each in answer["response"]["data"]["statuses"]]


def sort_keys(body):
    return json.loads(json.dumps(body, sort_keys=True))


def test_actions_and_queries_are_answered_and_each_item_is_refused(bot, socket):
    oid = oid_of(socket.post(bot.request(place())))
    query = {"type": "openOrders", "user": bot.terms.account}
    assert socket.post(query, "info") == {"type": "openOrders", "data": bot.at_venue()}
    large = order(size="0.002")
    assert errors(socket.post(bot.request(place(order(), large)))) == ["order-too-large"] * 2
    assert errors(socket.post(bot.request(modify(oid, large)))) == ["order-too-large"]
    assert outcome(socket.post(bot.request(leverage(4)))) == "leverage-too-high"
    stranger = signed(bot.owner.secret, cancel(oid), bot.now_ms())
    assert errors(socket.post(stranger)) == ["unknown-client"]
    assert outcome(socket.post(bot.request(cancel(oid)))) == "success"
    assert len(errors(socket.post(bot.request(place(*[order(c=CLOID)] * 200))))) == 200
    assert (list(bot.placed()), bot.at_venue()) == ([oid], [])

    for payload in (None, [], {"action": {"type": "order", "orders": 7}}, {"action": {"type": []}}):
        assert outcome(socket.post(payload)) == "malformed"
    for kind, payload in (("info", []), ("info", {"type": "noSuchQuery"}), ("other", {})):
        socket.send([8], payload, kind)
        number, answered, text = socket.answer()
        assert (number, answered, text[:3] in ("400", "422")) == ([8], "error", True)


def test_slow_posts_hold_up_no_exit_and_no_other_socket(bot, socket, monkeypatch):
    monkeypatch.setattr(posts, "COMMON_QUERIES", 8)
    assert bot.tries(LONG) == "filled"
    slow = {"kind": "delay", "ms": 3000}
    faults = [{"path": "/info", "type": "userFees"}, {"path": "/exchange", "type": "order"}]
    bot.venue.control(faults=[slow | faults[0], slow | faults[1] | {"count": 1}])
    socket.send("opening", bot.request(place()))
    for number in range(5):
        socket.send(number, {"type": "userFees", "user": bot.terms.account}, "info")
    assert socket.answer() == (4, "error", "429 rate-limited: too many queries at once")
    eventually(lambda: any(r["type"] == "order" and r.get("fault") for r in bot.venue.requests()))
    assert outcome(socket.post(bot.request(CLOSE))) == "filled"
    with closing(Poster(bot)) as other:
        assert other.post({"type": "meta"}, "info")["data"] == bot.venue.info("meta")


def test_a_send_is_finished_after_a_hang_up_and_a_stop(bot, socket):
    bot.fault("delay", ms=500, after=True)
    socket.send(1, bot.request(place()))
    eventually(bot.placed)
    socket.close()
    bot.stop()
    (answer,) = [entry for entry in bot.entries(AnswerEntry) if entry.client == "bot"]
    assert (answer.outcome, "resting" in answer.answer.statuses()[0]) == ("answered", True)


def test_an_unknown_outcome_is_answered_only_once_it_is_known(bot, socket, monkeypatch):
    monkeypatch.setattr("guardian.signing.pipeline.SETTLE_WAIT_SECONDS", 0)
    lost = {"path": "/exchange", "kind": "nonsense", "after": True}
    blind = {"path": "/info", "type": "orderStatus", "kind": "nonsense"}
    bot.venue.control(feeds=False, faults=[lost, blind])
    socket.send(1, request := bot.request(place()))
    assert outcome(bot.post(request)) == "outcome-unknown"
    assert socket.drain() == []
    bot.venue.control(faults=[])
    assert [oid_of(socket.answer()[2])] == list(bot.placed())


def test_a_post_is_answered_before_a_lost_feed_closes_its_socket(bot, socket):
    eventually(lambda: socket.ask("subscribe", type="orderUpdates", user=bot.terms.account))
    bot.venue.control(faults=[{"path": "/exchange", "kind": "delay", "ms": 700, "after": True}])
    socket.send(1, bot.request(place()))
    eventually(bot.placed)
    bot.venue.control(feeds=False)
    frames = [json.loads(text) for text in iter(socket.raw.recv, "")]
    assert [frame["data"]["id"] for frame in frames if frame["channel"] == "post"] == [1]


def test_exits_pass_while_the_venue_takes_no_socket_and_the_feed_follows(bot, socket, monkeypatch):
    monkeypatch.setattr("guardian.front.shared_feed.RETRY_SECONDS", 0.5)
    assert outcome(bot.send(LONG)) == "filled"
    bot.venue.control(feeds=False)
    assert socket.ask("subscribe", type="allMids") == []
    assert outcome(socket.post(bot.request(CLOSE))) == "filled"
    bot.venue.control(feeds=True)
    assert [socket.receive()[0] for _ in range(2)] == ["subscriptionResponse", "allMids"]


def test_every_action_may_be_sent_with_sorted_keys(bot):
    def send(action):
        return bot.post(sort_keys(bot.request(action)))

    oid = oid_of(send(modify(oid_of(send(place())), order("98000"))))
    changed = {"type": "modify", "oid": oid, "order": order("97000", c=CLOID)}
    by_cloid = {"type": "cancelByCloid", "cancels": [{"asset": BTC, "cloid": CLOID}]}
    actions = changed, by_cloid, leverage(2), LONG
    assert [outcome(send(each)) for each in actions] == ["ok", "success", "ok", "filled"]
    assert outcome(send(cancel(oid_of(send(place(stop("95000", "90000"))))))) == "success"
    builder = {"b": "0x" + "11" * 20, "f": 10}
    assert outcome(send(place(builder=builder))) == "fee-not-allowed"
    assert outcome(send(place(builder=builder | {"f": 0}))) == "resting"
    tampered = sort_keys(bot.request(place()))
    tampered["action"]["orders"][0]["s"] = "0.0009"
    assert outcome(bot.post(tampered)) == "unknown-client"


def test_a_request_is_one_request_in_any_order_and_by_either_route(bot, socket):
    request = bot.request(place())
    signed_as_sorted = signed(bot.secret, sort_keys(place()), request["nonce"])
    first = socket.post(sort_keys(request))
    for copy in (request, sort_keys(request), signed_as_sorted):
        assert bot.post(copy) == socket.post(copy) == first
    assert list(bot.placed()) == [oid_of(first)]


def test_the_same_order_gets_the_same_verdict_by_all_three_routes(bot, socket):
    def verdicts(market, asset, price, size, *, buy=True, exit=False):
        action = place(order(price, size, asset=asset, buy=buy, exit=exit))
        bot.send(action)
        socket.post(bot.request(action))
        plain = {"market": market, "side": "buy" if buy else "sell", "size": size, "price": price}
        bot.api("/v1/orders", plain | {"reduce_only": exit}, key=f"key-{len(bot.entries())}")

        def judged():
            entries = [entry for entry in bot.entries(RequestEntry) if entry.client == "bot"]
            return entries[len(seen) :] if len(entries) == len(seen) + 3 else None

        seen.extend(entries := eventually(judged))
        return {entry.refused.rule if entry.refused else "approved" for entry in entries}

    assert bot.tries(LONG) == "filled"
    seen = eventually(lambda: [e for e in bot.entries(RequestEntry) if e.client == "bot"])
    assert verdicts("BTC", BTC, "99000", "0.001") == {"approved"}
    assert verdicts("BTC", BTC, "99000", "0.002") == {"order-too-large"}
    assert verdicts("SOL", SOL, "150", "0.1") == {"market-not-allowed"}
    assert verdicts("ETH", ETH, "1000", "0.01", buy=False) == {"price-too-far"}
    bot.home.write("frozen", b"")
    assert verdicts("ETH", ETH, "3990", "0.01") == {"frozen"}
    assert verdicts("BTC", BTC, "101000", "0.0002", buy=False, exit=True) == {"approved"}


def test_a_question_about_a_clients_signer_is_answered_for_the_account(bot, socket):
    signer, account = Account.from_key(bot.secret).address, bot.terms.account.lower()

    def receive_until(wanted):
        heard = []
        while not wanted(heard):
            heard.append(socket.receive())
        return heard

    asked = [{"type": "userFills", "user": user} for user in (signer, account)]
    asked.append({"type": "user", "user": signer})  # Hummingbot's name for `userEvents`.
    for subscription in asked:
        socket.raw.send(json.dumps({"method": "subscribe", "subscription": subscription}))
    heard = receive_until(lambda heard: len(heard) == 5)
    for subscription in asked:
        confirmed = {"method": "subscribe", "subscription": subscription}
        assert ("subscriptionResponse", confirmed) in heard

    exchange = sdk(bot.url, bot.secret, None)
    assert outcome(exchange.market_open("BTC", True, 0.0005)) == "filled"
    heard = receive_until(lambda heard: len(heard) == 3)
    assert {(channel, data.get("user"), len(data["fills"])) for channel, data in heard} == {
        ("userFills", signer.lower(), 1),
        ("userFills", account, 1),
        ("user", None, 1),
    }
    socket.ask("unsubscribe", **asked[0])
    assert outcome(exchange.market_close("BTC")) == "filled"
    heard = receive_until(lambda heard: len(heard) == 2) + socket.drain()
    assert [data["user"] for channel, data in heard if channel == "userFills"] == [account]
    assert call(bot.url, "POST", "/info", {"type": "extraAgents", "user": signer})[1] == []
