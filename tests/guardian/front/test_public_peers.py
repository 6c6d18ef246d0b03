"""A test cannot call from a public address, so the request is given one."""

import asyncio
from unittest import mock

import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from guardian.front import server
from guardian.front.port import Port

PRIVATE = ("127.0.0.1", "::1", "172.17.0.2", "192.168.1.5", "100.64.0.7", "fd00::2", "fe80::1%eth0")
PUBLIC = ("11.1.1.1", "::ffff:11.1.1.1", "2600::1")


@pytest.mark.parametrize("peer", [*PRIVATE, *PUBLIC])
def test_a_secret_is_taken_only_from_a_private_address(peer):
    async def status(**headers):
        app = web.Application()
        app[server._NAMES], app[server._PORT] = frozenset({"guardian"}), Port()
        request = make_mocked_request("GET", "/", {"Host": "guardian", **headers}, app=app)
        handler = mock.AsyncMock(return_value=web.Response())
        request.match_info.current_app = app
        return (await server._admit(request.clone(remote=peer), handler)).status

    assert asyncio.run(status(Authorization="Bearer x")) == (403 if peer in PUBLIC else 200)
    assert asyncio.run(status()) == 200  # A signed request carries no secret.
