"""A unified account's money is in its spot balance, and its perp balance is 0."""

from tests.support.trading import LONG


def unified(account):
    bot = account()
    bot.venue.control(unified={bot.terms.account: True})
    return bot.start()


def test_a_unified_accounts_equity_is_its_usdc_with_no_margin_counted_twice(account):
    bot = unified(account)
    assert bot.tries(LONG) == "filled"
    assert 0 < float(bot.at_venue("clearinghouseState")["marginSummary"]["accountValue"]) < 100
    state = bot.api("/v1/state")
    assert (state["equity_usd"], state["warning"]) == ("99999.955", None)  # Less the fee.


def test_a_balance_that_cannot_be_read_is_a_warning_and_hides_no_position(account):
    bot = unified(account)
    assert bot.tries(LONG) == "filled"
    bot.fault("status", "/info", type="userAbstraction", status=500)
    state = bot.api("/v1/state")
    assert (len(state["positions"]), state["warning"]) == (1, "equity_usd could not be read afresh")
    bot.venue.control(faults=[])
    assert bot.api("/v1/state")["equity_usd"] == "99999.955"
