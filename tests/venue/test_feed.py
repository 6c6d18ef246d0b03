"""The feed, against a websocket that says what the practice venue never would."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from guardian.front.client_feeds import NEW_FEEDS_PER_MINUTE
from venue import feed as feed_module
from venue.client import Venue
from venue.feed import Feed


@asynccontextmanager
async def feed_of(replies):
    """`replies` gives the texts that answer a message. Yields the feed and the sockets so far."""
    sockets = asyncio.Queue()

    async def serve(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        sockets.put_nowait(socket)
        await socket.send_str("Websocket connection established.")
        async for frame in socket:
            for text in replies(frame.json()):
                await socket.send_str(text)
        return socket

    app = web.Application()
    app.router.add_get("/ws", serve)
    async with TestServer(app) as server, Venue(f"http://127.0.0.1:{server.port}") as venue:
        feed = Feed(venue, lambda channel, data: None, lambda: None)
        running = asyncio.create_task(feed.run())
        try:
            yield feed, sockets
            assert not running.done()
        finally:
            running.cancel()
            await asyncio.wait([running], timeout=20)
        assert running.cancelled()


@pytest.mark.parametrize("answers_pings", [True, False])
async def test_a_silent_socket_is_replaced(monkeypatch, answers_pings):
    monkeypatch.setattr(feed_module, "PING_SECONDS", 0.2)
    async with feed_of(lambda _: ['{"channel": "pong"}'] * answers_pings) as (_, sockets):
        await sockets.get()
        second = asyncio.ensure_future(sockets.get())
        await asyncio.wait([second], timeout=1.5 if answers_pings else 20)
        assert second.cancel() == answers_pings


async def test_a_venue_that_keeps_hanging_up_is_not_asked_for_too_many_sockets(monkeypatch):
    pauses, sleep = asyncio.Queue(), asyncio.sleep

    async def hurry(seconds):
        if seconds > feed_module.MAX_RECONNECT_SECONDS:
            pauses.put_nowait(seconds)
            await asyncio.Event().wait()
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", hurry)
    async with feed_of(lambda _: []) as (_, sockets):
        for _ in range(feed_module.NEW_SOCKETS_PER_MINUTE):
            socket = await sockets.get()
            await socket.send_str('{"channel": "pong"}')
            await socket.close()
        assert 30 < await pauses.get() <= 62
        assert sockets.empty()
    # The guardian's feed, the alerts process's, and the two kinds of feed for clients.
    assert 2 * feed_module.NEW_SOCKETS_PER_MINUTE + 2 * NEW_FEEDS_PER_MINUTE < 30


async def test_it_stops_when_cancelled_just_after_a_new_subscription():
    heard = asyncio.Event()
    async with feed_of(lambda _: heard.set() or []) as (feed, _):
        feed.subscribe("allMids")
        await heard.wait()
        feed.subscribe("l2Book", coin="BTC")
