"""A connection for actions is kept open."""

import asyncio

import aiohttp

from guardian import connections
from guardian.host import THIS_COMPUTER
from tests.support.trading import CLOSE, LONG, eventually


def test_actions_use_the_connection_that_was_kept_warm(account, monkeypatch):
    used, post = [], aiohttp.ClientSession.post

    def noting_the_session(session, url, *, data, **more):
        used.append((session, url.rpartition("/")[2], data.decode()))
        return post(session, url, data=data, **more)

    def warmed():
        return [session for session, _, body in used if "exchangeStatus" in body]

    bot = account()
    monkeypatch.setattr(aiohttp.ClientSession, "post", noting_the_session)
    monkeypatch.setattr("guardian.service.is_loopback", lambda url: False)
    monkeypatch.setattr(connections, "WARM_SECONDS", 0.05)
    bot.fault("drop-reply", "/info", type="exchangeStatus", count=4)
    bot.start(weight_per_minute=1200)
    eventually(lambda: len(warmed()) > 6)  # Failures do not end it.
    assert [bot.tries(LONG), bot.tries(CLOSE)] == ["filled"] * 2
    assert {session for session, path, _ in used if path == "exchange"} == set(warmed()[-1:])


def test_the_pause_is_shorter_than_an_idle_connections_life():
    async def life_seconds():
        async with THIS_COMPUTER.connector() as connector:
            return connector._keepalive_timeout

    assert asyncio.run(life_seconds()) >= connections.WARM_SECONDS + 5
