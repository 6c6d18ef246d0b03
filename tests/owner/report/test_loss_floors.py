"""The line of `max-loss` in the report's plot agrees with the guardian's count."""

import json
from decimal import Decimal

import pytest

from guardian.control import ask_guardian
from owner.context import at_venue
from owner.report.loss_floors import fresh_counts
from owner.status.counts import read_profit
from tests.owner.audit.rig import run
from tests.support.owner import Owner
from tests.support.trading import LONG, Trading, eventually, order, place
from venue.activation import activate

LIMITS = {"format": 2, "max_loss_usd": "60"}


def counted(bot, profit_usd):
    """Waits until the guardian has saved this profit for the current key."""

    def is_saved():
        ask_guardian(bot.home, {"command": "status"})
        profit, agent = read_profit(bot.home), bot.home.require_current().mandate.terms.agent
        return profit and (profit.agent, profit.profit_usd) == (agent, profit_usd)

    eventually(is_saved)


@pytest.mark.parametrize(
    ("mark", "made", "is_fresh", "carried"),
    [
        ("80000", "-20.081", False, "-20.081"),
        ("120000", "19.901", False, "0"),
        ("80000", "-20.081", True, "0"),
    ],
    ids=["loss", "gain", "after-revoke"],
)
def test_a_new_key_takes_over_a_loss_and_no_gain(venue, tmp_path, mark, made, is_fresh, carried):
    bot = Trading(venue, tmp_path, **LIMITS).start()
    try:
        assert bot.tries(LONG) == "filled"
        venue.control(marks={"BTC": mark})
        close = place(order(mark, buy=False, exit=True, tif="Ioc"))
        eventually(
            lambda: bot.tries(close) == "filled"
        )  # Until then the old mark bounds its price.
        counted(bot, Decimal(made))
        bot.stop()
        grant = bot.owner.stage_key(bot.home, **LIMITS)
        if is_fresh:
            bot.home.update_identity(fresh_nonce=grant.mandate.terms.nonce)
        at_venue(venue.url, lambda venue: activate(bot.home, venue, grant))
        counted(bot.start(), Decimal(carried))
    finally:
        bot.stop()
    report = json.loads(run("report", "--json", "--home", bot.home.path)[1])
    first, second = (Decimal(floor["usd"]) for floor in report["loss_floors"])
    room_usd = Decimal(report["profit_usd"]) - second
    assert (first, room_usd) == (-60, 60 + Decimal(carried))


def test_a_key_that_the_journal_shows_to_have_begun_its_own_count_took_over_nothing():
    owner, keys = Owner(), [f"0x{byte * 40}" for byte in "1234"]
    markets = ("BTC", "BTC", "BTC", "BTC, ETH")
    mandates = [
        owner.terms(key, nonce=nonce, markets=listed)
        for key, nonce, listed in zip(keys, (100, 200, 300, 400), markets, strict=True)
    ]
    assert fresh_counts(mandates, began_ms=[110, 210, 410]) == {200}
