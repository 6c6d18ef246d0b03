from owner.alerts.destinations import add_destination
from tests.support.owner import Owner
from tests.support.trading import LONG, Trading, eventually, outcome


def test_a_trade_in_a_sub_account_is_journaled_once_and_freezes_nothing(
    venue, tmp_path, monkeypatch
):
    def trades():
        return [e.detail for e in bot.entries() if getattr(e, "event", "") == "other-account-trade"]

    def trade():
        answer = venue.sdk(bot.owner.secret, vault_address=sub).market_open("BTC", True, 0.001)
        assert outcome(answer) == "filled"

    monkeypatch.setattr("guardian.outside.polls._OTHER_ACCOUNT_SECONDS", 0)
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
