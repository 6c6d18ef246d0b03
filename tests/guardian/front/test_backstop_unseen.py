"""A client meets the backstop in no list or feed of orders, until it has filled."""

import asyncio
from decimal import Decimal

import aiohttp
import pytest

from tests.bots.rig import LOSS_LIMIT, backstops, fire_backstop
from tests.support.guardians import call
from tests.support.owner import ROOMY
from tests.support.trading import eventually

BUY = {"market": "BTC", "side": "buy", "size": "0.009"}
LISTS = ("openOrders", "frontendOpenOrders", "historicalOrders")


@pytest.fixture(params=["with a cloid", "without"])
def bot(account, venue, request):
    venue.control(stopFacts={"keepsCloid": request.param == "with a cloid"})
    return account(**ROOMY, **LOSS_LIMIT, max_order_usd="10000").start()


def listed(bot, kind):
    rows = call(bot.url, "POST", "/info", {"type": kind, "user": bot.terms.account})[1]
    # The close-out may send a close before it hears of the stop's fill, and the venue rejects it.
    rows = (row for row in rows if row.get("status") != "reduceOnlyRejected")
    return {row.get("order", row)["oid"] for row in rows}


def state_with(bot, condition):
    return eventually(lambda: condition(state := bot.api("/v1/state")) and state)


def test_no_list_shows_it_until_it_fills_and_then_the_client_learns_of_it(bot):
    opened = [bot.api("/v1/orders", BUY, key="first")["oid"]]
    (first,) = eventually(lambda: backstops(bot))
    opened.append(bot.api("/v1/orders", BUY, key="second")["oid"])  # This moves it.
    (stop,) = eventually(lambda: [each for each in backstops(bot) if each != first])
    state = state_with(bot, lambda state: state["positions"][0]["size"] == "0.018")
    (held,) = state["positions"]
    assert state["open_orders"] == []
    assert Decimal(held["backstop_price"]) == Decimal(stop["triggerPx"])
    assert 50 < Decimal(held["loss_at_backstop_usd"]) < 60
    assert f"limits the loss, to about {held['loss_at_backstop_usd']} USD" in held["warnings"][1]
    assert [listed(bot, kind) for kind in LISTS] == [set(), set(), set(opened)]
    bot.start()
    state_with(bot, lambda state: state["positions"][0]["backstop_price"])
    assert [listed(bot, kind) for kind in LISTS] == [set(), set(), set(opened)]

    assert bot.api(f"/v1/orders/{stop['oid']}", method="DELETE")["error"]["code"] == "not-own-exit"
    oid = fire_backstop(bot)
    state = state_with(bot, lambda state: state["closed_positions"] and not state["can_trade"])
    assert [each["cause"] for each in state["closed_positions"]] == ["backstop"]
    assert [each["code"] for each in state["reasons"]] == ["loss-limit-reached"]
    fill = bot.api("/v1/fills")["fills"][0]
    assert (fill["cause"], fill["oid"], fill["size"]) == ("backstop", oid, "0.018")
    assert listed(bot, "historicalOrders") == {*opened, oid}
    assert bot.api(f"/v1/orders/{oid}")["filled_size"] == "0.018"


def test_a_clients_own_stops_work_beside_it(bot):
    bot.api("/v1/orders", BUY | {"stop_loss": "97000"}, key="k")
    eventually(lambda: backstops(bot))
    for price in ("98000", "99000"):
        moved = bot.api("/v1/stops", {"market": "BTC", "stop_loss": price})
        assert (moved["status"], moved["warnings"], len(moved["cancelled"])) == ("done", [], 1)
        assert [order["trigger_price"] for order in moved["resting"]] == [price]
    assert bot.api("/v1/cancel", {})["cancelled"] == []
    assert len(bot.at_venue()) == 2 and len(listed(bot, "openOrders")) == 1
    bot.venue.control(marks={"BTC": "98990"})
    state = state_with(bot, lambda state: state["closed_positions"])
    assert (state["closed_positions"][0]["cause"], state["can_trade"]) == ("stop_loss", True)


async def test_no_feed_shows_it_until_it_fills(bot):
    user, heard = bot.terms.account, []

    async def hear_until(wanted):
        while not wanted(message := await socket.receive_json(timeout=30)):
            heard.append(message)
        return message

    def filled(message):
        updates = message["data"] if message["channel"] == "orderUpdates" else []
        return [each["order"]["oid"] for each in updates if each["status"] == "filled"]

    async with aiohttp.ClientSession() as session, session.ws_connect(bot.url + "/ws") as socket:
        for kind in ("orderUpdates", "userEvents", "openOrders"):
            subscription = {"type": kind, "user": user}
            await socket.send_json({"method": "subscribe", "subscription": subscription})
        await hear_until(lambda message: message["channel"] == "openOrders")
        for key in ("first", "second"):
            await asyncio.to_thread(bot.api, "/v1/orders", BUY, key=key)
        await asyncio.to_thread(eventually, lambda: len(bot.placed()) == 4)
        query = {"type": "info", "payload": {"type": "frontendOpenOrders", "user": user}}
        await socket.send_json({"method": "post", "id": 1, "request": query})
        answer = await hear_until(lambda message: message["channel"] == "post")
        assert answer["data"]["response"]["payload"]["data"] == []

        oid = await asyncio.to_thread(fire_backstop, bot)
        update = await hear_until(lambda message: oid in filled(message))
    assert [each["status"] for each in update["data"]] == ["filled"]
    hidden = [oid for oid, order in bot.placed().items() if order["isPositionTpsl"]]
    orders = str([message for message in heard if "fills" not in message["data"]])
    assert len(hidden) == 2 and not any(str(oid) in orders for oid in hidden)
    assert sum(len(filled(message)) for message in heard) == 2


@pytest.mark.parametrize("side", ["buy", "sell"])
def test_the_headroom_and_a_preview_give_the_size_that_stops_can_cover(account, side):
    bot = account(**ROOMY, **LOSS_LIMIT, max_order_usd="10000").start()

    def preview(usd):
        return bot.api("/v1/orders?preview=true", {"market": "BTC", "side": side, "usd": str(usd)})

    state = state_with(bot, lambda state: state["can_trade"])
    room = state["headroom"]["loss_limit_opening_usd"]
    assert room == state["markets"]["BTC"][f"max_{side}_usd"] and 4000 < Decimal(room) < 6000
    error = preview(Decimal(room) * Decimal("1.03"))["error"]
    assert error["code"] == "loss-limit-too-near"
    assert preview(room)["status"] == preview(error["would_pass"]["value"])["status"] == "preview"
