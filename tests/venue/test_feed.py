"""The feed and its posts, against a websocket that says what the practice venue never would."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from venue import feed as feed_module
from venue import posts
from venue.client import Venue
from venue.errors import VenueUnreachable
from venue.feed import Feed
from venue.shapes import Answer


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
        while not feed.posts.is_ready():
            await asyncio.sleep(0.01)
        try:
            yield feed, sockets
            assert not running.done()
        finally:
            running.cancel()
            await asyncio.wait([running])


def reply(number, payload):
    response = f'{{"type": "action", "payload": {payload}}}'
    return f'{{"channel": "post", "data": {{"id": {number}, "response": {response}}}}}'


async def test_only_the_first_reply_with_its_own_id_answers_a_post():
    def replies(post):
        for number, text in ((post["id"] + 1, "stray"), (post["id"], "own"), (post["id"], "twice")):
            yield reply(number, f'{{"status": "err", "response": "{text}"}}')

    async with feed_of(replies) as (feed, _):
        assert await feed.posts.send(b"{}") == Answer("err", "own")
        assert feed.posts.is_ready()


def error(text):
    return json.dumps({"channel": "error", "data": text})


@pytest.mark.parametrize(
    ("text", "logged", "maybe_done"),
    [
        (reply(1, '"429 Too Many Requests"'), "429 Too", False),
        (reply(1, '"500 Internal Server Error"'), "500 Internal", True),
        (error("too many pending post requests id=1"), "too many pending", True),
        (error('Error parsing JSON: {"id":1,"signature":"0xabc"}'), "Error parsing", True),
    ],
)
async def test_a_refusal_ends_posting_and_only_a_429_leaves_no_doubt(
    caplog, text, logged, maybe_done
):
    async with feed_of(lambda _: [text]) as (feed, _):
        with pytest.raises(VenueUnreachable) as failure:
            await feed.posts.send(b"{}")
        assert (failure.value.maybe_done, feed.posts.is_ready()) == (maybe_done, False)
    assert logged in caplog.text and "0xabc" not in caplog.text


@pytest.mark.parametrize(
    "text",
    [reply(1, '{"status": "maybe"}'), reply(1, "[" * 10**5 + "]" * 10**5), error('{"oid":1}')],
    ids=["unknown", "deep", "of another"],
)
async def test_nonsense_is_no_answer_and_no_answer_ends_posting(text):
    async with feed_of(lambda _: [text]) as (feed, _):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(feed.posts.send(b"{}"), 0.5)
        assert not feed.posts.is_ready()


async def test_nothing_is_posted_to_a_socket_that_has_gone_quiet(monkeypatch):
    monkeypatch.setattr(posts, "QUIET_SECONDS", 0.5)
    async with feed_of(lambda _: []) as (feed, sockets):
        await asyncio.sleep(0.6)
        assert not feed.posts.is_ready()
        await (await sockets.get()).send_json({"channel": "pong"})
        while not feed.posts.is_ready():
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("answers_pings", [True, False])
async def test_a_silent_socket_is_replaced(monkeypatch, answers_pings):
    monkeypatch.setattr(feed_module, "PING_SECONDS", 0.2)
    async with feed_of(lambda _: ['{"channel": "pong"}'] * answers_pings) as (_, sockets):
        await sockets.get()
        second = asyncio.ensure_future(sockets.get())
        await asyncio.wait([second], timeout=1.5 if answers_pings else 20)
        assert second.cancel() == answers_pings
