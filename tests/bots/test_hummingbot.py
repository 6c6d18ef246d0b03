"""Hummingbot's own `hbot`, set up as `client add` says. The soak needs `python3.12` and `uv`."""

import json
import os
import platform
import re
import runpy
import shutil
import subprocess
import sys
from importlib import import_module

import pytest

from tests.bots import rig
from tests.support.outside import PROJECT
from tests.support.trading import eventually

EXAMPLE = PROJECT / "examples/hummingbot"
INSTALLS = (
    # The wheel's tag asks for glibc 2.39, but 2.36 will do. It does need the libstdc++ of GCC 13.
    ["hummingbot==20260922", "--python-platform", f"{platform.machine()}-manylinux_2_39"],
    # It depends on msgpack-python 0.5.6, whose encoding of a cloid is not the venue's.
    ["msgpack==1.1.2"],
)
WHERE = "from importlib.util import find_spec; print(find_spec('hummingbot').origin)"
# Should a later Hummingbot find a new host to call, it is stopped and the test fails.
ONLY_LOOPBACK = """
import sys

def refuse_other_hosts(event, args):
    host = args[0] if event == "socket.getaddrinfo" else None
    if event == "socket.connect" and isinstance(args[1], tuple):
        host = args[1][0]
    if host not in (None, "127.0.0.1"):
        print("OUTSIDE", host, flush=True)
        raise OSError("only loopback")

sys.addaudithook(refuse_other_hosts)
"""


def quiet_settings(venue):
    """No telemetry, no paper exchanges, rates from the guardian, and no Gateway to find."""
    return {
        "anonymized_metrics_mode": "anonymized_metrics_disabled",
        "send_error_logs": False,
        "rate_oracle_source": {"name": "hyperliquid_perpetual"},
        "global_token": {"global_token_name": "USD"},
        "paper_trade": {"paper_trade_exchanges": []},
        "gateway": {"gateway_api_host": "127.0.0.1", "gateway_api_port": venue.url.split(":")[2]},
    }


def copy_hummingbot(python, root, venue):
    """Hummingbot keeps its settings beside its package, so the test works on a copy."""
    found = subprocess.check_output([python, "-c", WHERE], text=True)
    shutil.copytree(os.path.dirname(found), root / "hummingbot")
    for folder in ("conf/connectors", "conf/scripts", "conf/strategies", "scripts", "logs"):
        (root / folder).mkdir(parents=True)
    shutil.copy(rig.HERE / "hummingbot_script.py", root / "scripts/steps.py")
    (root / "conf/scripts/steps.yml").write_text("script_file_name: steps.py\n")
    (root / "conf/conf_client.yml").write_text(json.dumps(quiet_settings(venue)))
    with (root / "hummingbot/__init__.py").open("a") as first_imported:
        first_imported.write(ONLY_LOOPBACK)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "bot"


@pytest.fixture
def connect(trading, venue, root):
    """Follows the printed lines. Returns the `hbot` command and its environment."""
    python = rig.python_with(*INSTALLS)
    copy_hummingbot(python, root, venue)
    environment = rig.environment(HOME=root, HBOT_PASSWORD="practice")
    _, export, command, answers, _ = rig.printed("hummingbot", trading).splitlines()
    shell = ["sh", "-c", f'cd "$0"; {export}; cd ~; exec "$@"', PROJECT]
    hbot = [*shell, python, "-m", "hummingbot.cli.main"]
    mode, use_vault, address = re.findall(r"(\w+)(?:,| and)", answers)

    def connect(**changes):
        keys = {
            "hyperliquid_perpetual_mode": mode,
            "use_vault": use_vault,
            "hyperliquid_perpetual_address": address,
            "hyperliquid_perpetual_secret_key": trading.secret,
        }
        typed = json.dumps(keys | changes).encode()
        rig.run([*hbot, *command.split()[1:], "--keys-stdin"], environment, input=typed)
        return hbot, environment

    return connect


@pytest.mark.soak
@pytest.mark.parametrize(("changes", "passes"), [({}, True), ({"use_vault": "no"}, False)])
def test_the_secret_passes_hummingbots_check_only_as_a_vaults(connect, changes, passes):
    hbot, environment = connect(**changes)
    output = rig.run([*hbot, "connect"], environment)
    assert ("not a valid API wallet key" not in output) == passes
    assert bool(re.search(r"hyperliquid_perpetual +\| yes +\| yes", output)) == passes
    assert "OUTSIDE" not in output


@pytest.mark.soak
@pytest.mark.parametrize("trading", ["own", "sub-account"], indirect=True)
def test_hummingbot_places_cancels_is_refused_and_sees_its_fills(connect, trading, venue, root):
    venue.control(dexes=11)  # As on Mainnet. It reads each of them several times as it starts.
    rig.owners_stop(trading)
    (hbot, environment), log = connect(), root / "log"
    start = [*hbot, "start", "steps.yml", "--foreground"]
    with log.open("w") as file:
        bot = subprocess.Popen(start, cwd=root, env=environment, stdout=file, stderr=file)
    try:
        rig.fire_backstop_after(trading, fills=3)
        eventually(lambda: len(rig.reports(log.read_text())) == 10 or bot.poll() is not None, 150)
    finally:
        bot.kill()
        bot.wait()
        output = "".join(path.read_text() for path in (log, *root.glob("logs/*.log")))
        print(output)
    heard = rig.reports(output)
    assert [name for name, _ in heard] == [
        "BuyOrderCreatedEvent",
        "OrderCancelledEvent",
        "MarketOrderFailureEvent",
        "OrderFilledEvent",
        "BuyOrderCreatedEvent",
        "OrderCancelledEvent",
        "OrderFilledEvent",
        "OrderFilledEvent",
        "Flat",
        "MarketOrderFailureEvent",
    ]
    assert "loss-limit-reached: " in heard[-1][1]
    rig.assert_no_client_named_a_backstop(trading)
    assert "order-too-large: " in heard[2][1]
    # The owner's stop outlived the cancel-all. The venue ended it when the position closed.
    assert rig.endings(trading)[:5] == ["reduceOnlyCanceled", *["canceled", "filled"] * 2]
    assert rig.fills(trading) == [("Open Long", "0.0005"), ("Close Long", "0.0005")] * 2
    assert trading.at_venue("activeAssetData", coin="BTC")["leverage"]["value"] == 2
    for unwanted in (
        "OUTSIDE",
        "rate-limited",
        "Approve this API wallet",
        trading.secret.removeprefix("0x"),
    ):
        assert unwanted not in output
    rig.assert_not_frozen(trading)


@pytest.fixture
def load_candle_constants(tmp_path, monkeypatch):
    """Imports a module of that name, with the given source, under the example's hook."""
    name = "hummingbot.data_feed.candles_feed.hyperliquid_perpetual_candles.constants"

    def load(source):
        path = tmp_path.joinpath(*name.split(".")).with_suffix(".py")
        path.parent.mkdir(parents=True)
        path.write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(sys, "meta_path", sys.meta_path.copy())
        runpy.run_path(str(EXAMPLE / "sitecustomize.py"))
        return import_module(name)

    yield load
    for loaded in [each for each in sys.modules if each.split(".")[0] == "hummingbot"]:
        del sys.modules[loaded]


@pytest.mark.parametrize(
    ("typed", "address"), [("", "127.0.0.1:8751"), ("http://guardian:9000/\r\n", "guardian:9000")]
)
def test_the_example_sets_the_urls(load_candle_constants, monkeypatch, typed, address):
    monkeypatch.setenv("GUARDIAN", typed)
    module = load_candle_constants("REST_URL = WSS_URL = 'elsewhere'")
    assert (f"http://{address}/info", f"ws://{address}/ws") == (module.REST_URL, module.WSS_URL)


def test_the_example_stops_a_hummingbot_that_has_renamed_a_url(load_candle_constants):
    with pytest.raises(RuntimeError, match="has no WSS_URL"):
        load_candle_constants("REST_URL = SOCKET_URL = 'elsewhere'")
