import msgspec
import pytest

from mandate import MandateError, parse_action

ORDER = {"a": 0, "b": True, "p": "100", "s": "0.5", "r": False, "t": {"limit": {"tif": "Gtc"}}}
STOP = {"trigger": {"isMarket": True, "triggerPx": "90", "tpsl": "sl"}}


def place(grouping="na", **changes):
    return {"type": "order", "orders": [ORDER | changes], "grouping": grouping}


@pytest.mark.parametrize(
    "wire",
    [
        None,
        {},
        {"type": ["order"]},
        {"type": "vaultTransfer", "vaultAddress": "0x" + "1" * 40, "isDeposit": True, "usd": 5},
        {"type": "scheduleCancel"},
        {"type": "updateIsolatedMargin", "asset": 1, "isBuy": True, "ntli": -5},
        place(grouping={"p": 1000}),
        place() | {"extra": 1},
        place() | {"orders": []},
        place() | {"orders": [ORDER] * 201},
        place() | {"builder": {"b": "0x" + "1" * 40, "f": -1}},
        place(extra=1),
        *(place(s=text) for text in ("NaN", "-1", "-0", "1e3", "1.0", "01", ".5", "1\n", "\u0661")),
        *(place(a=asset) for asset in (-1, True, 1.0, "1", 10_000, 109_999, 100_000_000)),
        place(p=100),
        place(p="0"),
        place(s="0"),
        place(b=1),
        place(c="0x1"),
        place(t={}),
        place(t=ORDER["t"] | STOP),
        place(t={"trigger": STOP["trigger"] | {"triggerPx": "0"}}),
        place(t={"limit": {"tif": "Gtc", "extra": 1}}),
        place("positionTpsl", t=STOP),
        {"type": "updateLeverage", "asset": 10_001, "isCross": True, "leverage": 1},
        {"type": "updateLeverage", "asset": 0, "isCross": True, "leverage": 0},
    ],
    ids=lambda wire: str(wire)[-70:],
)
def test_all_else_is_not_allowed(wire):
    with pytest.raises(MandateError) as refusal:
        parse_action(wire)
    assert refusal.value.code == "action-not-allowed"


def test_an_action_is_rebuilt_as_the_venue_hashes_it():
    order = dict(reversed((ORDER | {"c": "0x" + "AB" * 16}).items()))
    action = parse_action({"a": False, "order": order, "oid": "0x" + "CD" * 16, "type": "modify"})
    rebuilt = {"type": "modify", "oid": "0x" + "cd" * 16, "order": ORDER | {"c": "0x" + "ab" * 16}}
    assert msgspec.json.encode(action) == msgspec.json.encode(rebuilt)
