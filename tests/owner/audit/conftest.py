import pytest
from hyperliquid.utils.types import Cloid

from agentkey.policy import edit_policy
from mandate.terms import DAY_MS
from tests.owner.audit.rig import GTC, Trading, entries_of, run
from tests.support.owner import PASSWORD
from tests.support.practice import Practice
from tests.support.trading import eventually


@pytest.fixture
def trading(venue, tmp_path):
    return Trading(venue, tmp_path)


@pytest.fixture(scope="session")
def week(tmp_path_factory):
    """Seven honest days that end today. Tests may read its venue, and change nothing there."""
    with Practice() as venue:
        trading = Trading(venue, tmp_path_factory.mktemp("week"), days_ago=6)
        days = (_full_day, _take_profit, _policy, _amendment, _rotation, _lost_replies, _bots)
        for number, day in enumerate(days):
            trading.advance(DAY_MS if number else 0)
            with trading.guarded():
                day(trading)
        trading.advance(120_000)
        trading.journal = trading.export()
        yield trading


def _full_day(trading):
    for side in ("buy", "sell", "buy", "sell", "buy"):
        trading.order(side=side, usd="100", price="100000")
    assert trading.order(403, usd="20")["error"]["rule"] == "daily-notional-spent"
    assert trading.api("/v1/close", {"market": "BTC"})[0] == 200


def _take_profit(trading):
    trading.order(market="ETH", usd="90", take_profit="4200", stop_loss="3800")
    trading.order(usd="50", price="90000", take_profit="110000")  # Rests until the freeze.
    trading.venue.control(marks={"ETH": "4250"})
    trading.venue.control(marks={"ETH": "4000"})
    assert trading.order(409, usd="50", price="101000", post_only=True)["error"]["sent"]


def _policy(trading):
    edit_policy(trading.home, "agent", {"max_daily_orders": 1})
    trading.order(usd="30")
    assert trading.order(403, usd="30")["error"]["source"] == "client"
    edit_policy(trading.home, "agent", {"max_daily_orders": None})
    trading.home.freeze()
    eventually(lambda: not trading.venue.info("openOrders", user=trading.address))
    trading.home.remove("frozen")


def _amendment(trading):
    trading.order(usd="100")
    trading.amend(max_order_usd="60")
    trading.order(403, usd="100")
    trading.order(usd="60")


def _rotation(trading):
    trading.order(side="sell", usd="60")
    grant = trading.owner.stage_key(trading.home, nonce=trading.now_ms(), max_order_usd="150")
    (password := trading.folder / "password").write_text(PASSWORD)
    status, text = run("submit", "--home", trading.home.path, "--password-file", password)
    assert (status, trading.home.is_current(grant)) == (0, True), text
    trading.order(side="sell", usd="150")


def _lost_replies(trading):
    trading.venue.control(faults=[{"path": "/exchange", "kind": "drop-reply", "count": 1}])
    trading.api("/v1/orders", {"market": "ETH", "side": "buy", "usd": "40"})
    eventually(lambda: entries_of(trading.export())[-1].get("outcome") == "settled")


def _bots(trading):
    import ccxt  # Slow to import, so only the worker that runs this does it.

    bot, own = trading.bot(), Cloid.from_int(7)
    assert "error" in _status(
        bot.order("ETH", True, 0.01, 4100, {"limit": {"tif": "Alo"}}, cloid=own)
    )
    assert "resting" in _status(bot.order("ETH", True, 0.01, 3900, GTC, cloid=own))
    assert "resting" in _status(bot.modify_order(own, "ETH", True, 0.02, 3800, GTC, cloid=own))
    assert _status(bot.cancel_by_cloid("ETH", own)) == "success"
    assert "filled" in _status(bot.market_open("ETH", True, 0.01))
    assert "filled" in _status(bot.order("ETH", False, 1, 3900, GTC, reduce_only=True))  # Cut down.
    assert bot.vault_usd_transfer("0x" + "ab" * 20, True, 10**6)["status"] == "err"
    urls = {"public": trading.url, "private": trading.url}
    urls["ws"] = {"public": trading.url.replace("http", "ws") + "/ws"}
    keys = {"walletAddress": trading.address, "privateKey": trading.secrets["bot"]}
    other = ccxt.hyperliquid(keys | {"urls": {"api": urls, "test": urls}, "enableRateLimit": False})
    symbol = "BTC/USDC:USDC"
    order = other.fetch_order(other.create_order(symbol, "limit", "buy", 0.0005, 90000)["id"])
    live = {"clientOrderId": order["clientOrderId"]}
    other.edit_order(order["id"], symbol, "limit", "buy", 0.0006, 91000, live)


def _status(answer):
    return answer["response"]["data"]["statuses"][0]
