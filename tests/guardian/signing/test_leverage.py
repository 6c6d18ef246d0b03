"""Leverage is lowered for an opening that would pass but for it, and at no other time."""

from concurrent.futures import ThreadPoolExecutor

from account.plan import LowerLeverage
from guardian.keeper import PAUSE_SECONDS
from tests.support.trading import CLOSE, ETH, LONG, SOL, eventually, leverage, order, place

SMALL = place(order(size="0.00011"))


def at_venue(bot, coin):
    return bot.at_venue("activeAssetData", coin=coin)["leverage"]


def cuts_sent(bot):
    return sum(each["type"] == "updateLeverage" for each in bot.venue.requests())


def test_only_the_market_that_opens_is_lowered_and_only_once(bot):
    assert [bot.tries(each) for each in (LONG, CLOSE, LONG)] == ["filled"] * 3
    assert [at_venue(bot, coin)["value"] for coin in ("BTC", "ETH")] == [3, 20]
    assert cuts_sent(bot) == 1
    assert bot.command("audit", "--offline").returncode == 0


def test_a_refusal_a_preview_and_an_exit_lower_nothing(account):
    bot = account(max_position_usd="100").start()
    assert bot.tries(place(order(), order("98000"))) == "position-too-large"
    assert bot.tries(leverage(4)) == "leverage-too-high"
    preview = bot.api("/v1/orders?preview=true", {"market": "BTC", "side": "buy", "usd": "50"})
    assert "error" not in preview, preview
    assert bot.tries(CLOSE) == "error"  # The venue's own: there is no position.
    assert cuts_sent(bot) == 0


def test_openings_that_arrive_together_share_one_cut(bot):
    bot.fault("delay", ms=300, type="updateLeverage")
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(bot.tries, [SMALL] * 6)) == ["resting"] * 6
    assert cuts_sent(bot) == 1


def test_a_market_that_an_amend_adds(account):
    bot = account(markets="BTC").start()
    bot.owner.amend(bot.home, markets="BTC, ETH")
    mark = bot.venue.info("allMids")["ETH"]
    assert bot.tries(place(order(str(int(float(mark)) - 10), "0.01", asset=ETH))) == "resting"
    assert at_venue(bot, "ETH")["value"] == 3


def test_all_perps(account):
    bot = account(markets="all perps").start()
    mark = bot.venue.info("allMids")["SOL"]
    assert bot.tries(place(order(str(int(float(mark)) - 1), "0.2", asset=SOL))) == "resting"
    assert (at_venue(bot, "SOL")["value"], cuts_sent(bot)) == (3, 1)


def test_a_narrower_limit_lowers_again_and_keeps_the_margin_mode(bot):
    assert bot.tries(leverage(3) | {"isCross": False}) == "ok"
    assert bot.tries(SMALL) == "resting"
    bot.home.write("policy.toml", b"max-leverage = 2")
    assert bot.tries(SMALL) == "resting"
    assert (at_venue(bot, "BTC")["value"], at_venue(bot, "BTC")["type"]) == (2, "isolated")


def test_leverage_raised_behind_the_guardians_back_is_lowered_again(bot):
    assert bot.tries(SMALL) == "resting"
    bot.directly(leverage(4))
    eventually(lambda: bot.tries(SMALL) == "resting" and at_venue(bot, "BTC")["value"] == 3)


def test_nothing_opens_while_the_cut_fails_and_a_flood_does_not_repeat_it(account, monkeypatch):
    monkeypatch.setitem(PAUSE_SECONDS, LowerLeverage, (600, 600))
    bot = account().start()
    bot.fault("status", status=429, type="updateLeverage", count=100)
    assert bot.tries(SMALL) == "leverage-too-high"
    assert {bot.tries(SMALL) for _ in range(2)} == {"leverage-too-high"}
    bot.stop()
    assert [each.client for each in bot.entries() if getattr(each, "approved", None)] == [
        "guardian"
    ]
    assert bot.placed() == {}


def test_a_cut_never_undoes_the_bots_own_lower_setting(bot):
    """Hummingbot sends its leverage and its first order at the same moment."""
    bot.fault("delay", ms=400, after=True, type="updateLeverage")
    with ThreadPoolExecutor() as pool:
        tried = pool.map(bot.tries, (leverage(2) | {"isCross": False}, SMALL))
        assert list(tried) == ["ok", "resting"]
    assert (at_venue(bot, "BTC")["value"], at_venue(bot, "BTC")["type"]) == (2, "isolated")
