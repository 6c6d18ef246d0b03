from owner.alerts.destinations import add_destination
from tests.support.owner import Owner
from tests.support.trading import LONG, Trading, eventually, outcome


def test_a_trade_in_a_sub_account_is_journaled_once_and_freezes_nothing(
    venue, tmp_path, monkeypatch
):
    def trades():
        return news(bot)

    def trade():
        answer = venue.sdk(bot.owner.secret, vault_address=sub).market_open("BTC", True, 0.001)
        assert outcome(answer) == "filled"

    monkeypatch.setattr("guardian.outside.other_accounts._TURN_SECONDS", 0)
    bot, sub = Trading(venue, tmp_path), Owner().address.lower()
    venue.control(subAccounts={sub: bot.owner.address})
    add_destination(bot.home, "json://127.0.0.1:9/unused", 0, is_heartbeat=False)
    bot.start()
    try:
        trade()
        assert eventually(trades, 8)[0].startswith(f"{sub} has traded, most recently with order")
        assert bot.tries(LONG) == "filled"
        bot.stop()
        trade()
        bot.start()
        eventually(lambda: len(trades()) > 1, 8)
    finally:
        bot.stop()
    assert len(trades()) == len(set(trades())) == 2


def with_sub_accounts(venue, tmp_path, count):
    bot, subs = Trading(venue, tmp_path), sorted(Owner().address.lower() for _ in range(count))
    venue.control(subAccounts=dict.fromkeys(subs, bot.owner.address))
    add_destination(bot.home, "json://127.0.0.1:9/unused", 0, is_heartbeat=False)
    return bot, subs


def news(bot):
    return [e.detail for e in bot.entries() if getattr(e, "event", "") == "other-account-trade"]


def rest(bot, sub):
    sdk = bot.venue.sdk(bot.owner.secret, vault_address=sub)
    assert outcome(sdk.order("BTC", True, 0.001, 90_000, {"limit": {"tif": "Gtc"}})) == "resting"


def test_three_sub_accounts_are_told_of_at_once_and_a_busy_one_only_once(venue, tmp_path):
    bot, subs = with_sub_accounts(venue, tmp_path, 5)
    bot.start()
    try:
        rest(bot, subs[0])
        eventually(lambda: news(bot), 8)
        for sub in (subs[0], subs[0], subs[3], subs[1]):
            rest(bot, sub)
        venue.sdk(bot.owner.secret, vault_address=subs[2]).market_open("BTC", True, 0.001)
        eventually(lambda: len(news(bot)) >= 3, 8)
        assert bot.tries(LONG) == "filled"
    finally:
        bot.stop()
    assert [each.partition(",")[0] for each in news(bot)] == [
        f"{subs[0]} has placed orders",
        f"{subs[1]} has placed orders",
        f"{subs[2]} has traded",
    ]
    assert "to buy 0.001 BTC at 90000" in news(bot)[0]


def test_an_order_in_an_account_beyond_the_feed_is_found_in_its_turn(venue, tmp_path):
    bot, subs = with_sub_accounts(venue, tmp_path, 4)
    bot.start()
    try:
        rest(bot, subs[3])
        assert eventually(lambda: news(bot), 8)[0].startswith(f"{subs[3]} has placed orders")
    finally:
        bot.stop()
