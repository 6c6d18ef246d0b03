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
        "bbo": {"coin": "BTC"},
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
    assert [level["px"] for level in heard["bbo"]["bbo"]] == ["89999.0", "90001.0"]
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
        ("subscribe", {"type": "trades", "coin": "NOPE"}),
        ("subscribe", {"type": "userEvents"}),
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


def test_a_posted_query_gets_the_answer_of_info_under_its_type(socket):
    request = {"type": "info", "payload": {"type": "outcomeMeta"}}
    socket.raw.send(json.dumps({"method": "post", "id": 8, "request": request}))
    payload = {"type": "outcomeMeta", "data": {"outcomes": [], "questions": []}}
    assert socket.receive() == ("post", {"id": 8, "response": {"type": "info", "payload": payload}})


@pytest.mark.parametrize("name", ["userEvents", "user"])
def test_user_events_carry_new_fills_slices_and_funding(venue, owner, socket, name):
    owner.order(px="100000")
    assert list(dict(socket.ask("subscribe", type=name, user=owner.address))) == [
        "subscriptionResponse"
    ]
    owner.order(px="100000")
    assert socket.drain() == [("user", {"fills": owner.ask("userFills")[:1]})]
    venue.control(twaps=[{"user": owner.address, "coin": "BTC", "isBuy": True, "size": "0.01"}])
    assert socket.drain() == [("user", {"twapSliceFills": owner.ask("userTwapSliceFills")})]
    venue.control(funding={"BTC": "0.0001"})
    venue.control(advanceMs=3_600_000)
    channel, data = socket.drain()[0]
    assert (channel, data["funding"]["coin"], data["funding"]["usdc"]) == ("user", "BTC", "-0.3")


def test_trades_name_the_takers_side_and_then_the_buyer_first(venue, owner, socket):
    socket.ask("subscribe", type="trades", coin="BTC")
    owner.order(px="4000", asset=4)
    owner.order("sell", px="100000")
    owner.rest("sell", px="101000")
    venue.control(marks={"BTC": "102000"})
    trades = [trade for _, rows in socket.drain() for trade in rows]
    assert [(trade["side"], trade["px"], trade["users"][1]) for trade in trades] == [
        ("A", "100000.0", owner.address),
        ("B", "101000.0", owner.address),
    ]


def test_transfers_are_pushed_after_a_snapshot(owner, socket):
    feed = "userNonFundingLedgerUpdates"
    snapshot = dict(socket.ask("subscribe", type=feed, user=owner.address))[feed]
    assert snapshot == {"isSnapshot": True, "user": owner.address, "nonFundingLedgerUpdates": []}
    owner.act("vaultTransfer", vaultAddress="0x" + "ab" * 20, isDeposit=True, usd=5_000_000)
    (row,) = dict(socket.drain())[feed]["nonFundingLedgerUpdates"]
    assert [row] == owner.ask(feed, startTime=0)
