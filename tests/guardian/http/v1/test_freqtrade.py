"""Freqtrade itself, live, with the example configuration. Needs `freqtrade` on the PATH."""

import os
import subprocess
import time

import pytest

from tests.guardian.http.v1.rig import running
from tests.support.outside import PROJECT, program

STRATEGY = """
from freqtrade.strategy import IStrategy

class Always(IStrategy):
    INTERFACE_VERSION = 3
    timeframe, stoploss, minimal_roi = "1m", -0.1, {"0": 0.04}

    def leverage(self, **_):
        return 2

    def populate_indicators(self, dataframe, metadata):
        return dataframe

    def populate_entry_trend(self, dataframe, metadata):
        return dataframe.assign(enter_long=1)

    def populate_exit_trend(self, dataframe, metadata):
        return dataframe
"""


@pytest.mark.soak
def test_freqtrade_enters_places_its_stop_loss_and_exits(tmp_path):
    freqtrade, log = program("freqtrade"), tmp_path / "log"

    def until(found):
        for _ in range(1000):
            assert bot.poll() is None, log.read_text()
            if result := found():
                return result
            time.sleep(0.25)
        pytest.fail(log.read_text())

    def fills():
        found = rig.venue.info("userFills", user=rig.owner.address)
        return [fill["dir"] for fill in reversed(found)]

    with running(tmp_path, weight_per_minute=1200) as rig, log.open("w") as output:
        config = (PROJECT / "examples/freqtrade.json").read_text()
        assert config.count("://") == config.count("://127.0.0.1:8751") == 6
        config = config.replace("127.0.0.1:8751", rig.url.removeprefix("http://"))
        (tmp_path / "config.json").write_text(config)
        environment = {
            "PATH": os.environ["PATH"],
            "FREQTRADE__EXCHANGE__WALLET_ADDRESS": rig.owner.address,
            "FREQTRADE__EXCHANGE__PRIVATE_KEY": rig.secret,
        }
        subprocess.run([freqtrade, "create-userdir", "--userdir", "user_data"], cwd=tmp_path)
        (tmp_path / "user_data/strategies/always.py").write_text(STRATEGY)
        command = [freqtrade, "trade", "--config", "config.json", "--strategy", "Always"]
        bot = subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=output)
        try:
            (stop,) = until(lambda: [order for order in rig.at_venue() if order["isTrigger"]])
            assert (stop["reduceOnly"], stop["side"]) == (True, "A")
            assert 94_900 < float(stop["triggerPx"]) < 95_100  # 10% of the stake, at 2x.
            rig.venue.control(marks={"BTC": "103000"})
            until(lambda: fills() == ["Open Long", "Close Long"])
            assert rig.at_venue() == []

            # The next trade ends at its stop-loss, which the venue fires.
            until(lambda: any(order["isTrigger"] for order in rig.at_venue()))
            rig.home.write("frozen", b"")
            rig.venue.control(marks={"BTC": "97500"})
            until(lambda: "'stoploss_on_exchange'" in log.read_text())
            assert fills() == ["Open Long", "Close Long"] * 2
            until(lambda: "frozen: the owner has frozen trading" in log.read_text())
            assert len(fills()) == 4
        finally:
            bot.terminate()
            bot.wait()
            print(log.read_text())
        assert rig.secret not in log.read_text()
