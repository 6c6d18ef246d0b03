"""Freqtrade itself, live, with the example configuration. Needs `python3.12` and `uv`."""

import subprocess
import time

import pytest

from tests.bots import rig
from tests.support.outside import PROJECT

STRATEGY = """
import os
from freqtrade.strategy import IStrategy

class Always(IStrategy):
    INTERFACE_VERSION = 3
    timeframe, stoploss, minimal_roi = "1m", -0.1, {"0": 0.04}

    def leverage(self, **_):
        return 2

    def custom_entry_price(self, proposed_rate, **_):
        return proposed_rate * (0.99 if os.path.exists("bid-low") else 1)

    def populate_indicators(self, dataframe, metadata):
        return dataframe

    def populate_entry_trend(self, dataframe, metadata):
        return dataframe.assign(enter_long=1)

    def populate_exit_trend(self, dataframe, metadata):
        return dataframe
"""


@pytest.mark.soak
def test_freqtrade_enters_places_its_stop_loss_exits_and_cancels_all(trading, venue, tmp_path):
    python, log = rig.python_with(["freqtrade==2026.9", "ccxt==4.5.98"]), tmp_path / "log"
    freqtrade = [python, "-m", "freqtrade"]

    def until(found):
        for _ in range(1000):
            assert bot.poll() is None
            if result := found():
                return result
            time.sleep(0.25)
        pytest.fail("it never happened")

    def fills():
        return [direction for direction, _ in rig.fills(trading)]

    def its_orders():
        return [each for each in trading.at_venue("frontendOpenOrders") if each["oid"] != owners]

    config = (PROJECT / "examples/freqtrade.json").read_text()
    assert config.count("://") == config.count("://127.0.0.1:8751") == 6
    config = config.replace("127.0.0.1:8751", trading.url.removeprefix("http://"))
    (tmp_path / "config.json").write_text(config)
    environment = rig.environment(
        FREQTRADE__EXCHANGE__WALLET_ADDRESS=trading.terms.account,
        FREQTRADE__EXCHANGE__PRIVATE_KEY=trading.secret,
        FREQTRADE__CANCEL_OPEN_ORDERS_ON_EXIT="true",
    )
    rig.run([*freqtrade, "create-userdir", "--userdir", "user_data"], environment, cwd=tmp_path)
    (tmp_path / "user_data/strategies/always.py").write_text(STRATEGY)
    owners = rig.owners_stop(trading)
    command = [*freqtrade, "trade", "--config", "config.json", "--strategy", "Always"]
    with log.open("w") as output:
        bot = subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=output)
    try:
        (stop,) = until(lambda: [order for order in its_orders() if order["isTrigger"]])
        assert (stop["reduceOnly"], stop["side"]) == (True, "A")
        assert 94_900 < float(stop["triggerPx"]) < 95_100  # 10% of the stake, at 2x.
        venue.control(marks={"BTC": "103000"})
        until(lambda: fills() == ["Open Long", "Close Long"])
        assert rig.endings(trading)[0] == "reduceOnlyCanceled"  # The venue ended the owner's stop.

        # The next trade ends at its stop-loss, which the venue fires.
        until(lambda: any(order["isTrigger"] for order in its_orders()))
        trading.command("freeze", "--client", "bot", check=True)
        venue.control(marks={"BTC": "97500"})
        until(lambda: "'stoploss_on_exchange'" in log.read_text())
        until(lambda: "frozen: this client is frozen" in log.read_text())
        assert fills() == ["Open Long", "Close Long"] * 2

        # The last entry rests, and Freqtrade cancels all its orders as it stops.
        (tmp_path / "bid-low").touch()
        owners = rig.owners_stop(trading)
        (trading.home.path / "frozen-clients/bot.owner").unlink()
        until(its_orders)
    finally:
        bot.terminate()
        bot.wait()
        print(log.read_text())
    assert [each["oid"] for each in trading.at_venue()] == [owners]
    assert len(fills()) == 4
    assert trading.secret not in log.read_text()
    rig.assert_not_frozen(trading)
