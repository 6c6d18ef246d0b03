import queue

import pytest
from hyperliquid.info import Info
from hyperliquid.utils.types import Cloid

GTC = {"limit": {"tif": "Gtc"}}
BTC = "BTC/USDC:USDC"


def status(answer):
    return answer["response"]["data"]["statuses"][0]


def test_official_sdk(venue):
    owner = venue.sdk("0x" + "01" * 32)
    user, cloid = owner.wallet.address, Cloid.from_int(7)
    bot = venue.sdk(owner.approve_agent("bot")[1], user, perp_dexs=["", "xyz"])
    assert [bot.info.name_to_asset(coin) for coin in ("SOL", "BTC", "ETH")] == [0, 3, 4]
    assert bot.update_leverage(3, "ETH")["status"] == "ok"
    oid = status(bot.order("ETH", True, 0.1, 3900, GTC))["resting"]["oid"]
    assert "resting" in status(bot.modify_order(oid, "ETH", True, 0.2, 3800, GTC, cloid=cloid))
    assert status(bot.cancel_by_cloid("ETH", cloid)) == "success"
    for coin, size in (("kPEPE", 5000), ("xyz:TSLA", 1)):
        assert "filled" in status(bot.market_open(coin, False, size))
        assert "filled" in status(bot.market_close(coin))
    assert len(bot.info.user_fills(user)) == 4
    assert bot.info.user_state(user)["assetPositions"] == []


def test_official_sdk_websocket(venue, owner):
    info, heard = Info(venue.url), queue.Queue()
    try:
        info.subscribe({"type": "userFills", "user": owner.wallet.address}, heard.put)
        assert heard.get(timeout=20)["data"]["isSnapshot"]
        owner.order(px="100000")
        assert heard.get(timeout=20)["data"]["fills"][0]["px"] == "100000.0"
    finally:
        info.disconnect_websocket()


def ccxt_settings(venue, owner, signer):
    urls = {"public": venue.url, "private": venue.url}
    urls["ws"] = {"public": venue.url.replace("http", "ws") + "/ws"}
    return {
        "walletAddress": owner.address,
        "privateKey": signer.wallet.key.to_0x_hex(),
        "enableRateLimit": False,
        "options": {"sandboxMode": True},
        "urls": {"api": urls, "test": urls},
    }


async def test_ccxt_posts_an_order_over_the_socket(venue, owner, agent):
    import ccxt.pro  # Slow to import, so only the worker that runs this does it.

    async with ccxt.pro.hyperliquid(ccxt_settings(venue, owner, agent)) as bot:
        order = await bot.create_order_ws(BTC, "limit", "buy", 0.01, 90_000)
    assert owner.status(int(order["id"])) == "open"
    assert [each["socket"] for each in venue.requests() if each["type"] == "order"] == [True]


@pytest.mark.parametrize("signer", ["owner", "agent"])
def test_ccxt(venue, owner, signer, request):
    import ccxt

    bot = ccxt.hyperliquid(ccxt_settings(venue, owner, request.getfixturevalue(signer)))
    markets = bot.load_markets()
    assert {"XYZ-TSLA/USDC:USDC", "FLX-GOLD/USDH:USDH", "PURR/USDC"} < set(markets)
    assert not markets["MATIC/USDC:USDC"]["active"]
    assert bot.fetch_balance()["USDC"]["free"] == 100_000
    assert bot.fetch_tickers()[BTC]["close"] == 100_000
    assert bot.fetch_order_book(BTC)["asks"][0][0] == 100_001
    assert len(bot.fetch_ohlcv(BTC, "5m", limit=500)) == 500
    assert bot.fetch_funding_rate_history(BTC, limit=3)[0]["fundingRate"] > 0
    assert bot.fetch_funding_history(BTC) == []

    bot.set_leverage(3, BTC, {"marginMode": "isolated"})
    order = bot.create_order(BTC, "limit", "buy", 0.01, 90_000)
    order = bot.edit_order(order["id"], BTC, "limit", "buy", 0.02, 91_000)
    assert [o["amount"] for o in bot.fetch_open_orders(BTC)] == [0.02]
    bot.cancel_order(order["id"], BTC)
    assert bot.fetch_order(order["id"], BTC)["status"] == "canceled"
    with pytest.raises(ccxt.OrderNotFound):
        bot.cancel_order(order["id"], BTC)

    stop = {"triggerPrice": 95_000, "type": "market"}
    bot.create_order(BTC, "market", "buy", 0.01, 100_000, {"stopLoss": stop})
    [position] = bot.fetch_positions()
    assert (position["contracts"], position["leverage"], position["isolated"]) == (0.01, 3, True)
    venue.control(marks={"BTC": "94000"})
    assert bot.fetch_positions() == []
    assert sorted(trade["price"] for trade in bot.fetch_my_trades(BTC)) == [94_000, 100_000]
