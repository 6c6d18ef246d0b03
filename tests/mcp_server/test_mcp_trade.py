"""Each official client trades through a real `mandate mcp`, guardian and practice venue."""

from decimal import Decimal

import pytest

from tests.mcp_server.hosts import BUY, command, in_process, python_host, typescript_host


async def whole_trade(host, rig):
    def stops():
        return [Decimal(order["triggerPx"]) for order in rig.at_venue()]

    def held():
        positions = rig.venue.info("clearinghouseState", user=rig.owner.address)["assetPositions"]
        return [each["position"]["szi"] for each in positions]

    state = await host.ok("get_state")
    assert (state["can_trade"], state["client"], state["positions"]) == (True, "llm", [])
    market = await host.ok("get_market", market="BTC", candles=3, interval="1h")
    assert (market["mark"], len(market["candles"])) == ("100000", 3)

    order = {"market": "BTC", "side": "buy", "size": "0.0008", "stop_loss": "95000"}
    assert "`stoploss`" in await host.refused("preview_order", **BUY, stoploss="95000")
    assert "order-too-large" in await host.refused("preview_order", **order | {"size": "1"})
    ticket = await host.ticket(**order)
    assert rig.sent() == 0
    other = order | {"size": "0.0009"}
    assert "ticket-mismatch" in await host.refused("place_order", ticket=ticket, **other)
    placed = await host.ok("place_order", ticket=ticket, **order)
    again = await host.ok("place_order", ticket=ticket, **order)
    assert (again["repeat"], again["oid"], "repeat" in placed) == (True, placed["oid"], False)
    assert (held(), stops()) == (["0.0008"], [95000])
    assert (await host.ok("get_order", id=placed["oid"]))["filled_size"] == "0.0008"

    await host.ok("set_stops", market="BTC", stop_loss="98000")
    assert stops() == [98000]
    await host.ok("close_position", market="BTC", percent="50")
    assert held() == ["0.0004"]
    await host.ok("close_position", market="BTC")
    assert held() == []
    fills = [(fill["side"], fill["size"]) for fill in (await host.ok("get_fills"))["fills"]]
    assert fills == [("sell", "0.0004"), ("sell", "0.0004"), ("buy", "0.0008")]
    return ticket, order


@pytest.mark.parametrize(("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
async def test_the_python_client_in_each_era(rig, mode, version):
    async with python_host(command(rig), mode) as host:
        assert host.client.protocol_version == version
        assert "Accept a refusal" in host.client.instructions
        await whole_trade(host, rig)


async def test_the_typescript_client_and_then_its_ticket_in_a_new_server(rig):
    async with typescript_host(command(rig)) as host:
        ticket, order = await whole_trade(host, rig)
    sent = rig.sent()
    async with in_process(rig) as host:
        assert (await host.ok("place_order", ticket=ticket, **order))["repeat"]
    assert rig.sent() == sent


async def test_the_other_tools_act_at_the_venue(rig):
    async with in_process(rig) as host:
        await host.ok("set_leverage", market="ETH", leverage=2, mode="isolated")
        eth = (await host.ok("get_state"))["markets"]["ETH"]
        assert (eth["leverage"], eth["mode"]) == (2, "isolated")
        oids = []
        for market, price in (("BTC", 99000), ("BTC", 98000), ("ETH", 3950.5)):
            order = BUY | {"market": market, "price": price, "post_only": True}
            placed = await host.ok("place_order", ticket=await host.ticket(**order), **order)
            oids.append(placed["oid"])
        assert "goes alone" in await host.refused("cancel_orders", id=oids[0], market="ETH")
        for arguments, left in (
            ({"id": oids[0]}, oids[1:]),
            ({"market": "BTC"}, oids[2:]),
            ({}, []),
        ):
            await host.ok("cancel_orders", **arguments)
            assert [order["oid"] for order in rig.at_venue()] == left


async def test_a_model_that_froze_itself_can_still_get_out(rig):
    async with in_process(rig) as host:
        await host.ok("place_order", ticket=await host.ticket(**BUY), **BUY)
        await host.ok("freeze", reason="I am confused.")
        assert (await host.refused("preview_order", **BUY)).startswith("frozen: ")
        await host.ok("set_stops", market="BTC", stop_loss="99000")
        assert (await host.ok("close_position", market="BTC"))["status"] == "filled"
    assert rig.state(secret=rig.other)["can_trade"]


async def test_a_confined_model_is_told_what_its_walls_need(rig):
    others = rig.placed(BUY | {"price": "99000"}, secret=rig.other)["oid"]
    rig.home.write("policy.toml", b'[clients.llm]\nexits = "own"\nstop-within = "5%"')
    async with in_process(rig) as host:
        await host.refused("cancel_orders", id=others)
        text = await host.refused("preview_order", **BUY)
        assert text.startswith("stop-required") and "stop" in text.partition("Next:")[2]
        order = BUY | {"stop_loss": "97000"}
        await host.ok("place_order", ticket=await host.ticket(**order), **order)
    assert others in [order["oid"] for order in rig.at_venue()]
