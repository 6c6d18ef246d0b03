import json
from contextlib import closing

import pytest
import websocket

from tests.support.practice_socket import Socket


def test_state_feeds_push_on_subscribing_and_when_a_mark_moves(venue, owner, socket):
    owner.order(px="100000")
    oid = owner.rest(px="80000")
    user = {"user": owner.wallet.address}
    feeds = {
        "allMids": {},
        "activeAssetCtx": {"coin": "BTC"},
        "activeAssetData": {"coin": "BTC", **user},
        "clearinghouseState": user,
        "allDexsClearinghouseState": user,
        "openOrders": {"dex": "", **user},
        "l2Book": {"coin": "BTC"},
        "candle": {"coin": "BTC", "interval": "1m"},
    }
    for feed, args in feeds.items():
        heard = dict(socket.ask("subscribe", type=feed, **args))
        assert heard["subscriptionResponse"]["subscription"] == {"type": feed, **args}
        assert feed in heard
    venue.control(marks={"BTC": "90000"})
    heard = dict(socket.drain())
    assert heard["allMids"]["mids"]["BTC"] == heard["candle"]["c"] == "90000.0"
    assert (
        heard["activeAssetCtx"]["ctx"]["markPx"] == heard["activeAssetData"]["markPx"] == "90000.0"
    )
    states = dict(heard["allDexsClearinghouseState"]["clearinghouseStates"])
    assert list(states) == ["", "xyz", "flx"]
    for state in (states[""], heard["clearinghouseState"]["clearinghouseState"]):
        assert state["marginSummary"]["accountValue"] == "99899.55"
    assert [order["oid"] for order in heard["openOrders"]["orders"]] == [oid]
    owner.act("updateLeverage", asset=3, isCross=True, leverage=3)
    assert dict(socket.drain())["activeAssetData"]["leverage"]["value"] == 3


def test_state_is_pushed_again_unprompted(socket):
    socket.ask("subscribe", type="allMids", dex="xyz")
    assert json.loads(socket.raw.recv())["data"]["mids"]["xyz:TSLA"] == "400.0"


def test_events_reach_only_their_accounts_subscribers(owner, key, socket):
    owner.order(px="100000")
    snapshot = dict(socket.ask("subscribe", type="userFills", user=owner.address))["userFills"]
    assert (snapshot["isSnapshot"], len(snapshot["fills"])) == (True, 1)
    socket.ask("subscribe", type="orderUpdates", user=owner.address)
    other = key(3)
    other.equity()
    assert "filled" in other.order(px="100000")
    assert socket.drain() == []
    oid = owner.order(px="100000")["filled"]["oid"]
    heard = dict(socket.drain())
    assert [row["status"] for row in heard["orderUpdates"]] == ["open", "filled"]
    assert [fill["oid"] for fill in heard["userFills"]["fills"]] == [oid]
    socket.ask("unsubscribe", type="userFills", user=owner.wallet.address)
    owner.order(px="100000")
    assert [channel for channel, _ in socket.drain()] == ["orderUpdates"]


def test_bad_messages_get_an_error_and_the_socket_lives(owner, socket):
    socket.ask("subscribe", type="orderUpdates", user=owner.address)
    for method, subscription in [
        ("subscribe", {"type": "orderUpdates", "user": owner.address}),
        ("subscribe", {"type": "activeAssetCtx", "coin": "NOPE"}),
        ("subscribe", {"type": "userFills"}),
        ("subscribe", {"type": "gossip"}),
        ("unsubscribe", {"type": "allMids"}),
        ("post", {}),
    ]:
        assert [channel for channel, _ in socket.ask(method, **subscription)] == ["error"]


def test_frozen_info_predates_an_order_and_events_follow_the_thaw(venue, owner, socket):
    socket.ask("subscribe", type="userFills", user=owner.address)
    venue.control(freezeInfo=True)
    before = owner.ask("clearinghouseState")
    venue.control(advanceMs=5000)
    oid = owner.order(px="100000")["filled"]["oid"]
    assert owner.ask("clearinghouseState") == before
    assert owner.ask("orderStatus", oid=oid) == {"status": "unknownOid"}
    heard = dict(socket.ask("subscribe", type="clearinghouseState", user=owner.address))
    assert heard["clearinghouseState"]["clearinghouseState"] == before
    assert "userFills" not in heard
    venue.control(freezeInfo=False)
    assert dict(socket.drain())["userFills"]["fills"][0]["oid"] == oid
    assert owner.positions() == {"BTC": "0.01"}


def test_feeds_can_be_cut_and_restored(venue, socket):
    socket.drain()
    venue.control(feeds=False)
    with pytest.raises((websocket.WebSocketConnectionClosedException, ConnectionError)):
        socket.drain()
    with pytest.raises(websocket.WebSocketBadStatusException):
        Socket(venue)
    venue.control(feeds=True)
    with closing(Socket(venue)) as again:
        assert again.drain() == []


def test_a_posted_action_that_cannot_be_read_gets_the_status_as_text(socket):
    request = {"type": "action", "payload": {"action": "nonsense"}}
    socket.raw.send(json.dumps({"method": "post", "id": 7, "request": request}))
    answer = json.loads(socket.raw.recv())["data"]
    assert (answer["id"], answer["response"]["type"]) == (7, "error")
    assert answer["response"]["payload"].startswith("422 ")
