"""NautilusTrader itself, which trades only over the websocket. Needs `python3.12` and `uv`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from journal.entries import RequestEntry
from tests.bots import rig

pytestmark = pytest.mark.soak


# Set to Mainnet, it attaches its builder at a fee of 0. The mandate still decides the network.
@pytest.mark.parametrize(
    ("trading", "network"), [("own", "MAINNET"), ("sub-account", "TESTNET")], indirect=["trading"]
)
def test_nautilus_places_modifies_cancels_is_rejected_and_sees_its_fills(
    trading, network, tmp_path
):
    python = rig.python_with(["nautilus_trader==1.231.0"])
    rig.owners_stop(trading)
    lines = rig.printed("nautilus", trading).replace("TESTNET", network)
    (tmp_path / "printed.py").write_text(lines)
    with ThreadPoolExecutor() as pool:
        firing = pool.submit(rig.fire_backstop_after, trading, fills=3)
        environment = rig.environment(PYTHONPATH=tmp_path)
        output = rig.run([python, rig.HERE / "nautilus_bot.py"], environment, 120)
        firing.result()
    heard = rig.reports(output)
    assert [name for name, _ in heard] == [
        "QuoteTick",
        "OrderAccepted",
        "OrderUpdated",
        "QuoteTick",
        "OrderCanceled",
        "OrderRejected",
        "OrderFilled",
        "OrderAccepted",
        "OrderCanceled",
        "OrderFilled",
        "OrderFilled",
        "QuoteTick",
        "OrderRejected",
    ]
    assert "loss-limit-reached" in heard[-1][1] and "Residual Position" not in output
    assert "order-too-large: the order is worth 196 USD" in output  # The modify.
    assert "order-too-large: the order is worth 198 USD" in heard[5][1]
    assert rig.prices_placed(trading)[1:3] == ["99000.0", "98000.0"]
    # The owner's stop outlived the cancel-all. The venue ended it when the position closed.
    assert rig.endings(trading)[:6] == [
        "reduceOnlyCanceled",
        "canceled",
        *["canceled", "filled"] * 2,
    ]
    assert rig.fills(trading) == [("Open Long", "0.0005"), ("Close Long", "0.0005")] * 2
    assert rig.resting(trading) == []
    rig.assert_no_client_named_a_backstop(trading)
    asked = b"".join(bytes(entry.request) for entry in trading.entries(RequestEntry))
    assert (b'"builder"' in asked) == (network == "MAINNET")
    rig.assert_not_frozen(trading)
