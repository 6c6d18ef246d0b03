"""The venue's weight that the real Freqtrade spends, with and without the guardian."""

import os
import shutil
import subprocess
import time
from collections import Counter
from contextlib import ExitStack, contextmanager

from agentkey.clients import add_client
from benchmarks.goals import Goal
from benchmarks.orders import scratch
from tests.bots.rig import LOSS_LIMIT
from tests.bots.test_freqtrade import STRATEGY
from tests.support.guardians import guardian_process
from tests.support.outside import PROJECT
from tests.support.owner import Owner
from tests.support.practice import Practice
from venue.weights import WEIGHT_PER_MINUTE

SETTLING_SECONDS, MINUTES = 30, 3


@contextmanager
def _freqtrade(folder, url, account, secret):
    config = (PROJECT / "examples/freqtrade.json").read_text()
    assert config.count("://") == config.count("://127.0.0.1:8751")
    config = config.replace("127.0.0.1:8751", url.removeprefix("http://"))
    # The practice venue takes signatures for Testnet. The file's test URLs are on loopback too.
    config = config.replace('"options": {', '"options": {"sandboxMode": true, ')
    (folder / "config.json").write_text(config)
    (folder / "user_data/strategies").mkdir(parents=True)
    (folder / "user_data/strategies/always.py").write_text(STRATEGY)
    environment = {
        "PATH": os.environ["PATH"],
        "FREQTRADE__EXCHANGE__WALLET_ADDRESS": account,
        "FREQTRADE__EXCHANGE__PRIVATE_KEY": secret,
    }
    command = ["freqtrade", "trade", "--config", "config.json", "--strategy", "Always"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, env=environment, stderr=log) as bot,
    ):
        try:
            yield
        except AssertionError:
            print((folder / "log").read_text()[-3000:])
            raise
        finally:
            bot.terminate()


def _start(stack, *, has_guardian, has_bot):
    """Each case has a venue of its own, whose count is then that case's alone."""
    enter, owner = stack.enter_context, Owner()
    folder, venue = enter(scratch()), enter(Practice())
    venue.control(realPace=True, balances={owner.address: "10000"})
    url, secret = venue.url, "0x" + owner.secret.hex()
    if has_guardian:
        home = owner.make_home(folder / "home", venue.url, **LOSS_LIMIT)
        secret, flags = add_client(home, "bot"), ("--budget", WEIGHT_PER_MINUTE)
        url = enter(guardian_process(home, *flags, stderr=subprocess.DEVNULL)).url
    if has_bot:
        enter(_freqtrade(folder, url, owner.address, secret))
    return venue, owner.address


def _wait_for_stop_loss(venue, account):
    """Reads the log, since a query would add to the weight."""
    deadline = time.monotonic() + 120
    while sum(each["type"] == "order" for each in venue.requests()) < 2:
        assert time.monotonic() < deadline, f"Freqtrade did not trade for {account}"
        time.sleep(1)


def measure():
    if not shutil.which("freqtrade"):
        print("not run: the weight that Freqtrade spends, since `freqtrade` is not on the PATH")
        return
    with ExitStack() as stack:
        cases = {
            "direct": _start(stack, has_guardian=False, has_bot=True),
            "through": _start(stack, has_guardian=True, has_bot=True),
            "idle": _start(stack, has_guardian=True, has_bot=False),
        }
        trading, weights = [cases["direct"], cases["through"]], {}
        for case in trading:
            _wait_for_stop_loss(*case)
        time.sleep(SETTLING_SECONDS)
        since_ms = cases["idle"][0].control()["time"]
        time.sleep(MINUTES * 30)
        for venue, _ in trading:
            venue.control(marks={"BTC": "103000"})  # It takes its profit, and enters again.
        time.sleep(MINUTES * 30)
        for name, (venue, _) in cases.items():
            weights[name] = Counter()
            for each in venue.requests():
                weights[name][each["type"]] += each["weight"] * (each["time"] >= since_ms)
        for venue, account in trading:
            assert "Close Long" in [fill["dir"] for fill in venue.info("userFills", user=account)]
    names = {
        "direct": "Freqtrade alone",
        "through": "Freqtrade and the guardian together",
        "idle": "a guardian with no bot",
    }
    for name, spent in weights.items():
        most = ", ".join(f"{kind} {weight / MINUTES:.0f}" for kind, weight in spent.most_common(4))
        title = f"the venue's weight a minute, {names[name]}"
        yield Goal(title, spent.total() / MINUTES, f"most on {most}", at_most=WEIGHT_PER_MINUTE)
