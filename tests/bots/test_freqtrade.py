"""Freqtrade itself, live, with the example configuration. Needs `python3.12` and `uv`."""

import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager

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


def trades(folder):
    with closing(sqlite3.connect(folder / "tradesv3.sqlite")) as database:
        return database.execute("select is_open, exit_reason from trades").fetchall()


@contextmanager
def trading_live(trading, tmp_path):
    """Yields its log, and a way to wait for something while it runs."""
    python, log = rig.python_with(["freqtrade==2026.9", "ccxt==4.5.98"]), tmp_path / "log"
    freqtrade = [python, "-m", "freqtrade"]

    def until(found):
        for _ in range(400):
            assert bot.poll() is None
            if result := found():
                return result
            time.sleep(0.25)
        pytest.fail("it never happened")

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
    command = [*freqtrade, "trade", "--config", "config.json", "--strategy", "Always"]
    with log.open("w") as output:
        bot = subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=output)
    try:
        yield log, until
    finally:
        bot.terminate()
        bot.wait()
        print(log.read_text())


@pytest.mark.soak
def test_freqtrade_enters_places_its_stop_loss_exits_and_cancels_all(trading, venue, tmp_path):
    def fills():
        return [direction for direction, _ in rig.fills(trading)]

    def its_orders():
        listed = trading.at_venue("frontendOpenOrders")
        return [each for each in listed if each["oid"] != owners and not each["isPositionTpsl"]]

    owners = rig.owners_stop(trading)
    with trading_live(trading, tmp_path) as (log, until):
        (stop,) = until(lambda: [order for order in its_orders() if order["isTrigger"]])
        assert (stop["reduceOnly"], stop["side"]) == (True, "A")
        assert 94_900 < float(stop["triggerPx"]) < 95_100  # 10% of the stake, at 2x.
        venue.control(marks={"BTC": "103000"})
        until(lambda: fills() == ["Open Long", "Close Long"])
        assert rig.endings(trading)[0] == "reduceOnlyCanceled"  # The venue ended the owner's stop.

        # The next trade ends at its stop-loss, which the venue fires.
        until(lambda: any(order["isTrigger"] for order in its_orders()))
        trading.command_process("freeze", "--client", "bot", check=True)
        venue.control(marks={"BTC": "97500"})
        until(lambda: "'stoploss_on_exchange'" in log.read_text())
        until(lambda: "frozen: this client is frozen" in log.read_text())
        assert fills() == ["Open Long", "Close Long"] * 2

        # The last entry rests, and Freqtrade cancels all its orders as it stops.
        (tmp_path / "bid-low").touch()
        owners = rig.owners_stop(trading)
        (trading.home.path / "frozen-clients/bot.owner").unlink()
        until(lambda: its_orders() and len(trades(tmp_path)) == 3)
    assert rig.resting(trading) == [owners]
    assert len(fills()) == 4
    rig.assert_no_client_named_a_backstop(trading)
    assert trading.secret not in log.read_text()
    rig.assert_not_frozen(trading)


@pytest.mark.soak
def test_freqtrade_closes_its_trade_after_the_backstop_fires(trading, tmp_path):
    trading.home.write("policy.toml", b'max-loss = "2 USD"')  # Nearer than its own stop-loss.
    with trading_live(trading, tmp_path) as (_, until):
        until(lambda: len(rig.resting(trading)) == 1 and rig.fills(trading))
        rig.fire_backstop(trading)
        until(lambda: [is_open for is_open, _ in trades(tmp_path)] == [0])
    assert [direction for direction, _ in rig.fills(trading)] == ["Open Long", "Close Long"]
    assert rig.resting(trading) == []
    rig.assert_no_client_named_a_backstop(trading)
    rig.assert_not_frozen(trading)
