"""The controls that make reads, feeds and requests late, doubled or refused."""

import asyncio
import json
import time
from contextlib import closing

import aiohttp
import pytest
import websocket

from tests.support.practice_socket import Socket
from venue.practice.past import KEPT_CHANGES, Past
from venue.practice.rows import Rows
from venue.practice.server import PracticeVenue
from venue.practice.state import State

CLOID = "0x" + "ab" * 16
NOW_MS = 1_800_000_000_000


def trade(owner, count):
    """Makes that many pushes on `userFills`, and returns their order ids."""
    return [owner.order(px="100000")["filled"]["oid"] for _ in range(count)]


def oids(messages):
    return [data["fills"][0]["oid"] for channel, data in messages if channel == "userFills"]


@pytest.fixture
def fills(owner, socket):
    socket.ask("subscribe", type="userFills", user=owner.address)
    return socket


def test_each_query_lags_by_its_own_amount(venue, owner):
    trade(owner, 1)
    now = venue.control(
        advanceMs=100_000, readLagMs={"clearinghouseState": 300_000, "*": 200_000, "userFills": 0}
    )["time"]
    assert now - 300_000 <= owner.ask("clearinghouseState")["time"] < now - 250_000
    assert (len(owner.ask("userFills")), owner.ask("userFillsByTime", startTime=0)) == (1, [])
    venue.control(advanceMs=100_001, marks={"BTC": "90000"})
    assert (len(owner.ask("userFillsByTime", startTime=0)), owner.positions()) == (1, {})
    assert venue.info("allMids")["BTC"] == "90000.0"
    venue.control(readLagMs={"allMids": 100_000})
    assert (venue.info("allMids")["BTC"], owner.positions()) == ("100000.0", {"BTC": "0.01"})


def test_lagging_reads_show_an_order_as_it_was(venue, owner):
    first = owner.rest(c=CLOID)
    venue.control(advanceMs=100_000, readLagMs={"*": 50_000})
    owner.act("modify", oid=first, order=owner.spec(px="91000", c=CLOID))
    assert [order["oid"] for order in owner.ask("openOrders")] == [first]
    seen = owner.ask("orderStatus", oid=CLOID)["order"]
    assert (seen["order"]["oid"], seen["status"]) == (first, "open")
    assert len(owner.ask("historicalOrders")) == 1
    venue.control(advanceMs=50_001)
    assert owner.ask("orderStatus", oid=CLOID)["order"]["order"]["limitPx"] == "91000.0"
    assert owner.status(first) == "canceled"


def test_a_lagging_state_holds_exactly_the_fills_up_to_its_time(venue, owner):
    venue.control(readLagMs={"clearinghouseState": 7})
    states = [trade(owner, 1) and owner.ask("clearinghouseState") for _ in range(30)]
    times = [row["time"] for row in owner.ask("userFills")]
    for state in states:
        held = sum(float(item["position"]["szi"]) for item in state["assetPositions"])
        assert round(held * 100) == sum(at <= state["time"] for at in times)


def test_a_lag_longer_than_the_venue_remembers_gives_the_true_time_of_its_oldest_state():
    state = State(lambda: NOW_MS)
    past = Past(state)
    for offset_ms in range(KEPT_CHANGES + 10):
        state.clock_offset_ms = state.revision = offset_ms
        past.record(state)
    oldest = past.at(NOW_MS)
    assert (oldest.now_ms(), oldest.revision) == (NOW_MS + 10, 10)
    state.clock_offset_ms = 20
    past.record(state)
    assert past.at(NOW_MS + 500).revision == state.revision


def test_snapshots_of_a_history_outlive_its_trimming():
    rows, snapshots = Rows(3), []
    for number in range(10):
        rows.append(number)
        snapshots.append(rows.snapshot())
    assert [list(each) for each in snapshots] == [list(range(n + 1))[-3:] for n in range(10)]


def test_one_feed_lags_behind_another(venue, owner, fills):
    fills.ask("subscribe", type="orderUpdates", user=owner.address)
    venue.control(feedFaults=[{"channel": "userFills", "lagMs": 100}])
    started = time.monotonic()
    [oid] = trade(owner, 1)
    assert fills.receive()[0] == "orderUpdates"
    assert oids([fills.receive()]) == [oid]
    assert time.monotonic() - started >= 0.099


def test_jitter_reorders_messages(venue, owner, fills):
    venue.control(feedFaults=[{"channel": "userFills", "stall": True}])
    sent = trade(owner, 8)
    venue.control(seed=1, feedFaults=[{"jitterMs": 100}])
    heard = oids(fills.receive() for _ in sent)
    assert heard != sent == sorted(heard)


def test_the_seed_chooses_which_messages_are_lost_and_doubled(venue, owner, fills):
    def copies(seed):
        fault = {"channel": "userFills", "loseChance": 0.3, "doubleChance": 0.5}
        venue.control(seed=seed, feedFaults=[fault])
        sent = trade(owner, 12)
        heard = oids(fills.drain())
        return [heard.count(oid) for oid in sent]

    first = copies(1)
    assert set(first) == {0, 1, 2}
    assert first == copies(1) != copies(2)


def test_a_stalled_socket_stays_open_and_catches_up_in_order(venue, owner, fills):
    venue.control(feedFaults=[{"channel": "pong"}, {"stall": True}])
    sent = trade(owner, 3)
    assert fills.drain() == []
    venue.control(feedFaults=[])
    assert oids(fills.drain()) == sent


@pytest.mark.parametrize("after", [False, True])
def test_a_request_that_arrives_twice_acts_once(venue, owner, after):
    answers = []
    venue._venue.on_action = lambda signer, _, answer: answers.append((signer, answer["status"]))
    venue.control(faults=[{"path": "/exchange", "kind": "duplicate", "after": after}])
    reply = owner.act("order", orders=[owner.spec()], grouping="na")
    assert ("duplicate nonce" in reply) == after
    assert answers == [(owner.address, "ok"), (owner.address, "err")]
    assert len(owner.ask("openOrders")) == 1


def test_limits_on_connections(venue, socket):
    def refused():
        with pytest.raises(websocket.WebSocketBadStatusException) as caught:
            Socket(venue)
        return caught.value.status_code == 429

    venue.control(socketLimits={"connections": 1})
    assert refused()
    venue.control(socketLimits={"newPerMinute": 1})
    Socket(venue).close()
    assert refused()
    venue.control(advanceMs=60_000)
    with closing(Socket(venue)) as again:
        assert again.drain() == []


def test_limits_on_subscriptions_count_all_sockets(venue, owner, key, fills):
    venue.control(socketLimits={"subscriptions": 2, "users": 1})
    with closing(Socket(venue)) as second:
        heard = dict(second.ask("subscribe", type="userFills", user=key(3).address))
        assert heard == {"error": "Cannot track more than 1 total users."}
        assert "userFills" in dict(second.ask("subscribe", type="userFills", user=owner.address))
        assert "more than 2 channels" in dict(second.ask("subscribe", type="allMids"))["error"]
        fills.ask("unsubscribe", type="userFills", user=owner.address)
        assert "allMids" in dict(second.ask("subscribe", type="allMids"))


def test_at_the_real_pace_accounts_are_pushed_a_fifth_as_often(venue, owner, monkeypatch):
    monkeypatch.setattr("venue.practice.feeds.PUSH_INTERVAL_S", 0.01)
    venue.control(realPace=True)
    feed = "allDexsClearinghouseState"
    with closing(Socket(venue)) as socket:
        socket.ask("subscribe", type="allMids")
        socket.ask("subscribe", type=feed, user=owner.address)
        venue.control(marks={"BTC": "90000"})
        channels = [socket.receive()[0] for _ in range(18)]
    assert (channels.count("allMids"), channels.count(feed)) == (15, 3)


def test_latency_delays_queries_actions_and_sockets(venue, owner, socket):
    venue.control(latencyMs=60)
    envelope = owner.sign({"type": "noop"})
    post = json.dumps(
        {"method": "post", "id": 1, "request": {"type": "action", "payload": envelope}}
    )
    for round_trip in (
        lambda: venue.info("allMids"),
        lambda: owner.act("noop"),
        lambda: socket.raw.send(post) and socket.receive(),
    ):
        started = time.monotonic()
        assert round_trip()
        assert time.monotonic() - started >= 0.058


async def test_venue_runs_on_its_callers_clock_and_transport():
    venue = PracticeVenue(8752, clock_ms=lambda: NOW_MS)
    server = await asyncio.get_running_loop().create_server(await venue.start(), "127.0.0.1", 0)
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/info"
    venue.control({"advanceMs": 5})
    async with aiohttp.ClientSession(headers={"Host": "127.0.0.1:8752"}) as session:
        reply = await session.post(url, json={"type": "exchangeStatus"})
        assert (await reply.json())["time"] == NOW_MS + 5
    server.close()
    await venue.stop()
