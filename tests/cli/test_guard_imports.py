"""The process that holds the key loads none of the owner's tools, wallets or practice venue."""

import os
import re

from tests.support.guardians import call, guardian_process

FORBIDDEN = re.compile(
    r"^import '((?:owner|signer|venue\.practice|eth_account|guardian\.front\.v1\.openapi)\b[^']*)'",
    re.MULTILINE,
)
VERBOSE = {"PYTHONVERBOSE": "1"}  # Python then names each module that it loads, however late.


def test_a_guardian_that_trades_refuses_and_stops(live):
    secret, log = live.json("client", "add", "bot", *live.password)["secret"], live.folder / "log"
    with (
        log.open("w") as err,
        guardian_process(live.home, "--set-leverage", env=os.environ | VERBOSE, stderr=err) as run,
    ):
        for usd, status in (("50", 200), ("5000", 403)):
            order = {"market": "BTC", "side": "buy", "usd": usd}
            assert call(run.url, "POST", "/v1/orders", order, secret=secret, key=usd)[0] == status
        assert live.json("status")["guardian"] == run.url
    assert "import 'guardian.service'" in log.read_text()
    assert FORBIDDEN.findall(log.read_text()) == []


def test_a_guardian_that_fails_to_start(live):
    live.password_file.write_text("not the right password")
    with live.start("guard", "--port", "0", *live.password, real_seal=True, **VERBOSE) as terminal:
        assert terminal.wait() == 1
    assert "error: wrong-password" in terminal.text and "import 'cli.failures'" in terminal.text
    assert FORBIDDEN.findall(terminal.text) == []
