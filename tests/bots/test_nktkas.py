"""nktkas's TypeScript SDK itself. Needs Node 22.12 or later on the PATH."""

import pytest

from tests.bots import rig
from tests.support.outside import program

pytestmark = pytest.mark.soak
PACKAGES = ["@nktkas/hyperliquid@0.33.3", "viem@2.58.13"]
IS_NEW_ENOUGH = (
    "process.exit(+(process.version.localeCompare('v22.12', 'en', {numeric: true}) < 0))"
)


@pytest.mark.parametrize(
    ("trading", "transport"),
    [("own", "websocket"), ("sub-account", "websocket"), ("own", "http")],
    indirect=["trading"],
)
def test_nktkas_places_modifies_cancels_and_is_refused(trading, transport):
    node = rig.interpreter("node", ["-e", IS_NEW_ENOUGH], "Node 22.12 or later")
    flags = ["--prefix", ".", "--ignore-scripts", "--no-audit", "--no-fund"]
    folder = rig.installed([program("npm"), "install", *flags, *PACKAGES])
    lines, socket = rig.printed("nktkas", trading), trading.url.replace("http", "ws") + "/ws"
    if transport == "http":
        by_http = f'HttpTransport({{ apiUrl: "{trading.url}", rpcUrl: "{trading.url}" }})'
        lines = lines.replace(f'WebSocketTransport({{ url: "{socket}" }})', by_http)
        assert by_http in lines
    script = (lines + (rig.HERE / "nktkas_bot.mjs").read_text()).encode()
    environment = rig.environment(ACCOUNT=trading.terms.account, SOCKET=socket)
    output = rig.run([node, "--input-type=module"], environment, cwd=folder, input=script)
    heard = dict(rig.reports(output))
    for step, rule in [
        ("large order", "order-too-large"),
        ("large modify", "order-too-large"),
        ("high leverage", "leverage-too-high"),
        ("withdrawal", "action-not-allowed"),
    ]:
        error = heard.pop(step)
        assert error.startswith("ApiRequestError: ") and f"{rule}: " in error
    assert heard == {
        "placed": ["99000.0"],
        "modified": ["98000.0"],
        "modified in a batch": ["97000.0"],
        "cancelled": [],
        "fill": "Open Long",
        "the signer's position": "0.0005",
    }
    assert rig.prices_placed(trading) == ["99000.0", "98000.0", "97000.0", "101000.0", "99000.0"]
    assert rig.fills(trading) == [("Open Long", "0.0005"), ("Close Long", "0.0005")]
