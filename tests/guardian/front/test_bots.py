"""Unmodified clients, set up with the very lines that `mandate client add` prints."""

import queue
import re
from functools import partial

import pytest
from hyperliquid.info import Info
from hyperliquid.utils.types import Cloid

from journal.entries import RequestEntry
from tests.bots import rig
from tests.support.owner import PASSWORD, ROOMY, Owner
from tests.support.trading import oid_of, outcome

GTC = {"limit": {"tif": "Gtc"}}
BTC = "BTC/USDC:USDC"


@pytest.fixture(params=["own account", "sub-account"])
def bot(account, venue, request):
    owner, sub = Owner(), Owner().address
    venue.control(subAccounts={sub: owner.address})
    traded = sub if request.param == "sub-account" else None
    return account(owner=owner, account=traded, **ROOMY, **rig.LOSS_LIMIT).start()


def pasted(bot, heading):
    password = bot.home.path.with_name("password")
    password.write_text(PASSWORD)
    printed = bot.command("client", "add", "pasted", "--password-file", password).stdout
    lines = re.search(rf"^# {heading}\n(.*?)\n\n", printed, re.DOTALL | re.MULTILINE)[1]
    assert set(re.findall(r"://([^/\"]+)", lines)) == {bot.url.removeprefix("http://")}
    exec(lines, names := {})
    return names["exchange"]


def test_the_official_sdk(bot):
    exchange, cloid = pasted(bot, "The official Python SDK"), Cloid.from_int(7)
    listed = partial(exchange.info.open_orders, bot.terms.account)
    assert outcome(exchange.update_leverage(2, "BTC")) == "ok"
    oid = oid_of(exchange.order("BTC", True, 0.0005, 99000, GTC))
    oid = oid_of(exchange.modify_order(oid, "BTC", True, 0.001, 98000, GTC))
    assert [(each["sz"], each["oid"]) for each in listed()] == [("0.001", oid)]
    assert outcome(exchange.cancel("BTC", oid)) == "success"
    assert outcome(exchange.order("BTC", True, 0.001, 99000, GTC, cloid=cloid)) == "resting"
    assert outcome(exchange.cancel_by_cloid("BTC", cloid)) == "success"
    assert outcome(exchange.market_open("BTC", True, 0.01)) == "order-too-large"

    def leg(is_buy, price, kind):
        sides = {"is_buy": is_buy, "reduce_only": not is_buy}
        return {"coin": "BTC", "sz": 0.0009, "limit_px": price, "order_type": kind, **sides}

    legs = [leg(True, 101000, {"limit": {"tif": "Ioc"}})] + [
        leg(False, price, {"trigger": {"triggerPx": price, "isMarket": True, "tpsl": tpsl}})
        for price, tpsl in ((120000, "tp"), (70000, "sl"))
    ]
    assert outcome(exchange.bulk_orders(legs, grouping="normalTpsl")) == "filled"
    assert len(rig.resting(bot)) == 2

    owners = rig.owners_stop(bot)
    assert outcome(exchange.order("BTC", True, 0.001, 97000, GTC)) == "resting"
    statuses = exchange.bulk_cancel(every := listed())["response"]["data"]["statuses"]
    assert len(statuses) == 4
    assert [o["oid"] for o, s in zip(every, statuses, strict=True) if s != "success"] == [owners]
    assert rig.resting(bot) == [owners] and len(rig.backstops(bot)) == 1
    assert outcome(exchange.market_close("BTC")) == "filled"
    assert bot.at_venue("clearinghouseState")["assetPositions"] == []
    assert outcome(exchange.usd_transfer(1, Owner().address)) == "action-not-allowed"

    info, heard = Info(bot.url), queue.Queue()
    try:
        info.subscribe({"type": "userFills", "user": bot.terms.account}, heard.put)
        assert len(heard.get(timeout=30)["data"]["fills"]) == 2
    finally:
        info.disconnect_websocket()

    assert outcome(exchange.market_open("BTC", True, 0.0009)) == "filled"
    rig.lower_the_loss_limit(bot)
    oid = rig.fire_backstop(bot)
    assert exchange.info.user_fills(bot.terms.account)[0]["oid"] == oid
    assert exchange.info.query_order_by_oid(bot.terms.account, oid)["order"]["status"] == "filled"
    assert (listed(), exchange.market_close("BTC")) == ([], None)
    assert outcome(exchange.market_open("BTC", True, 0.0009)) == "loss-limit-reached"
    rig.assert_no_client_named_a_backstop(bot)
    rig.assert_not_frozen(bot)


@pytest.mark.parametrize("asks_for_a_referrer", [False, True])
def test_ccxt(bot, asks_for_a_referrer):
    import ccxt  # Slow to import, so only the worker that runs this does it.

    exchange, before = pasted(bot, "ccxt"), len(bot.venue.requests())
    exchange.enableRateLimit, exchange.options["refSet"] = False, not asks_for_a_referrer
    exchange.set_leverage(2, BTC)
    order = exchange.create_order(BTC, "limit", "buy", 0.0005, 99_000)
    live = {"clientOrderId": order["clientOrderId"]}
    order = exchange.edit_order(order["id"], BTC, "limit", "buy", 0.001, 98_000, live)
    assert [each["amount"] for each in exchange.fetch_open_orders(BTC)] == [0.001]
    exchange.cancel_order(order["id"], BTC)
    with pytest.raises(ccxt.ExchangeError, match="order-too-large"):
        exchange.create_order(BTC, "market", "buy", 0.01, 100_000)
    exits = {"stopLoss": {"triggerPrice": 70_000}, "takeProfit": {"triggerPrice": 120_000}}
    exchange.create_order(BTC, "market", "buy", 0.0009, 100_000, exits)
    assert len(rig.resting(bot)) == 2

    owners = rig.owners_stop(bot)
    listed = [each["id"] for each in exchange.fetch_open_orders(BTC)]
    with pytest.raises(ccxt.ExchangeError, match="not-own-exit"):  # It raises on any one error.
        exchange.cancel_orders(listed, BTC)
    assert rig.resting(bot) == [owners] and len(rig.backstops(bot)) == 1
    exchange.create_order(BTC, "market", "sell", 0.0009, 100_000, {"reduceOnly": True})
    assert exchange.fetch_positions() == []

    sent = {each["type"] for each in bot.venue.requests()[before:] if each["path"] == "/exchange"}
    assert sent == {"updateLeverage", "order", "batchModify", "cancel"}
    assert all("builderFee" not in fill for fill in bot.at_venue("userFills"))
    assert bot.entries(RequestEntry)[-1].situation.usage.orders == 3

    exchange.create_order(BTC, "market", "buy", 0.0009, 100_000)
    rig.lower_the_loss_limit(bot)
    oid = str(rig.fire_backstop(bot))
    assert (exchange.fetch_positions(), exchange.fetch_open_orders(BTC)) == ([], [])
    sells = [order for order in exchange.fetch_closed_orders(BTC) if order["id"] == oid]
    assert [(order["side"], order["filled"]) for order in sells] == [("sell", 0.0009)]
    assert exchange.fetch_my_trades(BTC)[-1]["order"] == oid
    with pytest.raises(ccxt.ExchangeError, match="loss-limit-reached"):
        exchange.create_order(BTC, "limit", "buy", 0.0009, 90_000)
    rig.assert_no_client_named_a_backstop(bot)
    rig.assert_not_frozen(bot)
