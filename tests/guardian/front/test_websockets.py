"""Local websockets share a few to the venue, and none can harm the others."""

import asyncio
import json
import socket
from contextlib import ExitStack, suppress

import pytest
import websocket

from guardian.front import client_feeds, websockets
from tests.support.owner import Owner
from tests.support.trading import CLOSE, LONG, place


class Client:
    def __init__(self, url, **options):
        self.link = websocket.create_connection(url.replace("http", "ws") + "/ws", 10, **options)

    def ask(self, method, kind, **arguments):
        subscription = {"type": kind, **arguments}
        self.link.send(json.dumps({"method": method, "subscription": subscription}))

    def frames(self):
        """Until the socket closes."""
        with suppress(websocket.WebSocketConnectionClosedException, ConnectionError):
            while text := self.link.recv():
                yield json.loads(text)

    def next(self, *channels):
        return next(each.get("data") for each in self.frames() if each["channel"] in channels)

    def subscribe(self, kind, **arguments):
        """The confirmation, or the error's text."""
        self.ask("subscribe", kind, **arguments)
        return self.next("subscriptionResponse", "error")

    def so_far(self):
        self.link.send('{"method": "ping"}')
        return list(iter(self.frames().__next__, {"channel": "pong"}))


@pytest.fixture
def connect(bot):
    bot.venue.control(socketLimits={})
    with ExitStack() as stack:

        def connect(**options):
            client = Client(bot.url, **options)
            stack.callback(client.link.shutdown)
            return client

        yield connect


def test_many_sockets_share_one_and_each_gets_only_what_it_asked_for(bot, guard, connect):
    bot.stop()
    guard(bot)
    bot.venue.control(socketLimits={"connections": 2})
    coins = ["BTC", "ETH"] * 20
    clients = [connect() for _ in coins]
    for client, coin in zip(clients, coins, strict=True):
        assert client.subscribe("l2Book", coin=coin)["subscription"]["coin"] == coin
        assert client.next("l2Book")["coin"] == coin
    clients[0].ask("unsubscribe", "l2Book", coin="BTC")
    assert clients[0].next("subscriptionResponse")["method"] == "unsubscribe"
    bot.venue.control(marks={"BTC": "90000"})
    while float(clients[2].next("l2Book")["levels"][0][0]["px"]) > 90000:
        pass
    assert clients[0].so_far() == []
    assert {each["data"]["coin"] for each in clients[1].so_far()} <= {"ETH"}


def test_a_late_joiner_gets_a_whole_snapshot_and_no_old_event(bot, connect):
    early, late, user = connect(), connect(), bot.terms.account
    early.subscribe("orderUpdates", user=user)
    early.subscribe("userFills", user=user)
    assert early.next("userFills")["fills"] == []
    assert bot.tries(LONG) == "filled"
    fills = early.next("userFills")["fills"]
    late.subscribe("userFills", user=user.lower())
    assert late.next("userFills") == {"isSnapshot": True, "user": user.lower(), "fills": fills}
    late.subscribe("orderUpdates", user=user)
    assert late.so_far() == []
    assert bot.tries(CLOSE) == "filled"
    assert late.next("orderUpdates")[0]["order"]["side"] == "A"


def test_other_users_are_kept_apart_and_cannot_crowd_out_the_account(bot, connect):
    greedy, ours = connect(), connect()
    answers = [greedy.subscribe("orderUpdates", user=Owner().address) for _ in range(12)]
    assert ["rate-limited" in answer for answer in answers] == [False] * 5 + [True] * 7
    assert ours.subscribe("orderUpdates", user=bot.terms.account)["method"] == "subscribe"
    assert bot.tries(place()) == "resting"
    assert ours.next("orderUpdates")[0]["status"] == "open"
    assert greedy.so_far() == []


def test_the_venues_refusal_goes_only_to_who_asked(connect):
    right, wrong = connect(), connect()
    right.subscribe("allMids")
    assert "Error parsing" in wrong.subscribe("noSuchFeed")
    wrong.link.send('{"method": "subscribe", "subscription": 7}')
    assert wrong.next("error").startswith("malformed")
    assert {each["channel"] for each in right.so_far()} <= {"allMids"}


def test_an_odd_spelling_neither_ends_anothers_subscription_nor_harms_the_guardian(bot, connect):
    right, odd, user = connect(), connect(), bot.terms.account
    right.subscribe("orderUpdates", user=user)
    assert odd.subscribe("orderUpdates", user=user, coin="BTC")["method"] == "subscribe"
    odd.ask("unsubscribe", "orderUpdates", user=user, coin="BTC")
    odd.next("subscriptionResponse")
    for value in (1.5, 2**70, "\ud800", [{}], json.loads("[" * 200 + "]" * 200)):
        assert isinstance(odd.subscribe("l2Book", coin=value), str)
    assert bot.tries(place()) == "resting"
    assert right.next("orderUpdates")[0]["status"] == "open"


def test_a_flood_of_subscriptions_gives_way_to_others(bot, connect, monkeypatch):
    monkeypatch.setattr(client_feeds, "MAIN_FEED_SUBSCRIPTIONS", 12)
    monkeypatch.setattr(websockets, "MAX_SUBSCRIPTIONS_PER_SOCKET", 4)
    earlier = connect()
    earlier.subscribe("allMids")
    for coin in ("BTC", "ETH", "SOL", "APT", "ARB", "ATOM"):
        greedy = connect()
        answers = [
            greedy.subscribe("candle", coin=coin, interval=interval)
            for interval in ("1m", "5m", "15m", "1h", "4h")
        ]
        assert ["at most" in answer for answer in answers] == [False] * 4 + [True]
    later = connect()
    later.subscribe("l2Book", coin="BTC")
    assert later.next("l2Book")["coin"] == "BTC"
    earlier.so_far()
    bot.venue.control(marks={"BTC": "90000"})
    assert earlier.next("allMids")["mids"]


@pytest.mark.parametrize(
    ("unread_bytes", "pushes"),
    [(256 * 1024, 100), pytest.param(websockets.MAX_UNREAD_BYTES, 200, marks=pytest.mark.soak)],
)
def test_a_client_that_stops_reading_is_dropped_and_stalls_nobody(
    bot, connect, monkeypatch, unread_bytes, pushes
):
    monkeypatch.setattr(websockets, "MAX_UNREAD_BYTES", unread_bytes)
    deaf = connect(sockopt=[(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)])
    reading, user = connect(), bot.terms.account
    for _ in range(2):
        assert bot.directly(place(*place()["orders"] * 100))["status"] == "ok"
    for client in (deaf, reading):
        client.subscribe("openOrders", user=user)
    for _ in range(pushes):  # At 65 KB each, that is more than the kernel and the guardian hold.
        bot.venue.control(marks={"ETH": "4000"})
        assert len(reading.next("openOrders")["orders"]) == 200
    assert len(list(deaf.frames())) < pushes


def test_sockets_close_when_the_venues_does_and_new_ones_work(bot, connect):
    client = connect()
    client.subscribe("allMids")
    bot.venue.control(feeds=False)
    assert {each["channel"] for each in client.frames()} <= {"allMids"}
    bot.venue.control(feeds=True)
    assert connect().subscribe("allMids")["method"] == "subscribe"


def test_ccxt_watches_and_unwatches(bot):
    import ccxt.pro  # Slow to import, so only the worker that runs this does it.

    async def watch():
        urls = {"public": bot.url, "private": bot.url}
        urls["ws"] = {"public": bot.url.replace("http", "ws") + "/ws"}
        options = {"sandboxMode": True, "fetchMarkets": {"types": ["swap"]}}
        settings = {"urls": {"api": urls, "test": urls}, "options": options}
        settings["enableRateLimit"] = False
        async with asyncio.timeout(20), ccxt.pro.hyperliquid(settings) as exchange:
            book = await exchange.watch_order_book("BTC/USDC:USDC")
            best_bid = book["bids"][0][0]
            await exchange.un_watch_order_book("BTC/USDC:USDC")
            return best_bid, await exchange.watch_ohlcv("ETH/USDC:USDC")

    best_bid, candles = asyncio.run(watch())
    assert (99_000 < best_bid <= 100_000, candles[-1][4]) == (True, 4000)
