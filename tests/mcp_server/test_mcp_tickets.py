"""One ticket places one order, whatever is repeated, restarted or lost."""

import asyncio
import time
from contextlib import asynccontextmanager

import pytest
from aiohttp import ClientSession, web
from aiohttp.test_utils import RawTestServer

from tests.mcp_server.hosts import BUY, in_process

ORDER = BUY | {"stop_loss": "95000", "reason": "A dip."}


def an_hour_on():
    return time.time() + 3600


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("mcp_server.api.PAUSE_SECONDS", (0, 0))


@asynccontextmanager
async def relay(rig, after_acting):
    """Passes requests to the guardian, and awaits `after_acting` before each action's answer."""

    async def forward(request):
        names = ("Authorization", "Idempotency-Key")
        headers = {name: request.headers[name] for name in names if name in request.headers}
        url, data = rig.url + request.path_qs, await request.read()
        async with session.request(request.method, url, data=data, headers=headers) as reply:
            answer = web.Response(
                status=reply.status, body=await reply.read(), headers=reply.headers
            )
        if "Idempotency-Key" in headers:
            await after_acting(request)
        return answer

    async with ClientSession() as session, RawTestServer(forward) as server:
        yield str(server.make_url("")).rstrip("/")


async def test_a_used_ticket_gives_its_first_answer_for_ever(rig):
    async with in_process(rig) as host:
        ticket = await host.ticket(**ORDER)
        calls = (host.ok("place_order", ticket=ticket, **ORDER) for _ in range(3))
        answers = await asyncio.gather(*calls)
        assert sorted("repeat" in answer for answer in answers) == [False, True, True]
        reworded = ORDER | {"usd": 90.0, "reason": "Again.", "reduce_only": False}
        answers.append(await host.ok("place_order", ticket=ticket, **reworded))
    rig.restart()
    async with in_process(rig, an_hour_on) as host:
        answers.append(await host.ok("place_order", ticket=ticket, **ORDER))
    assert answers[-1]["repeat"] and answers[-2]["repeat"]
    assert (len({answer["oid"] for answer in answers}), rig.sent()) == (1, 1)


async def test_a_second_preview_warns_of_the_order_just_placed(rig):
    async with in_process(rig) as host:
        first = await host.ok("preview_order", **ORDER)
        await host.ok("place_order", ticket=first["ticket"], **ORDER)
        second = await host.ok("preview_order", **ORDER)
    assert first["ticket"] != second["ticket"]
    assert len(second["warnings"]) == len(first["warnings"]) + 1


async def test_a_ticket_is_good_for_its_own_order_client_and_minutes_alone(shared_rig, tmp_path):
    async with in_process(shared_rig) as host:
        ticket = await host.ticket(**ORDER)
        changes = {"market": "ETH", "side": "sell", "usd": "91", "price": "99000"}
        changes |= {"stop_loss": "9500", "take_profit": "110000", "reduce_only": True}
        for order in (BUY, *(ORDER | {name: value} for name, value in changes.items())):
            assert "ticket-mismatch" in await host.refused("place_order", ticket=ticket, **order)
        for invented in ("order-1", ticket[:-1], 7, ["x"]):
            assert "bad-ticket" in await host.refused("place_order", ticket=invented, **ORDER)
        assert "Next: call preview_order" in await host.refused("place_order", **ORDER)
    async with in_process(shared_rig, an_hour_on) as host:
        assert "ticket-expired" in await host.refused("place_order", ticket=ticket, **ORDER)
        extended = "t1-f" + ticket[4:]
        assert "ticket-mismatch" in await host.refused("place_order", ticket=extended, **ORDER)
    (other := tmp_path / "other.secret").touch(0o600)
    other.write_text(shared_rig.other)
    async with in_process(shared_rig, file=other) as host:
        assert "ticket-mismatch" in await host.refused("place_order", ticket=ticket, **ORDER)


async def test_a_ticket_is_no_approval(rig):
    async with in_process(rig) as host:
        ticket = await host.ticket(**BUY)
        rig.home.write("policy.toml", b"max-order = 20")
        text = await host.refused("place_order", ticket=ticket, **BUY)
    assert text.startswith("order-too-large") and "preview_order" in text
    assert rig.sent() == 0


async def test_a_lost_answer_is_asked_for_again_and_nothing_is_done_twice(rig):
    losses = []

    async def lose(request):
        if losses and losses.pop():
            request.transport.abort()

    async with relay(rig, lose) as url, in_process(rig, url=url) as host:
        ticket, losses[:] = await host.ticket(**BUY), [True] * 3
        text = await host.refused("place_order", ticket=ticket, **BUY)
        assert text.startswith("outcome-unknown") and "same ticket" in text
        assert (await host.ok("place_order", ticket=ticket, **BUY))["repeat"]
        losses[:] = [True]
        closed = await host.ok("close_position", market="BTC", percent=50)
    assert (closed["filled_size"], "repeat" in closed, rig.sent()) == ("0.00044", False, 2)


async def test_a_cancelled_call_is_seen_through(rig):
    arrived, release, retried = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def hold_then_lose(request):
        if arrived.is_set():
            retried.set()
            return
        arrived.set()
        await release.wait()
        request.transport.abort()

    async with relay(rig, hold_then_lose) as url, in_process(rig, url=url) as host:
        placing = asyncio.create_task(
            host.ok("place_order", ticket=await host.ticket(**BUY), **BUY)
        )
        await arrived.wait()
        placing.cancel()
        await host.ok("get_state")  # By now the server has read the cancellation.
        release.set()
        async with asyncio.timeout(30):
            await retried.wait()
    assert rig.sent() == 1
