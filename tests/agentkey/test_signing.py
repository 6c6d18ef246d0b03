import pickle
import subprocess
import sys

import pytest
from eth_account import Account
from hyperliquid.utils.signing import sign_l1_action
from hypothesis import given
from hypothesis import strategies as st
from msgpack import packb

from agentkey.key import AgentKey
from mandate import MandateError, Network, parse_action
from mandate.action_hash import agent_digest, connection_id
from mandate.approvals import AGENT_SCHEMA, FEE_SCHEMA, Signed
from mandate.ethereum import Signature, recover
from mandate.typed_data import TypedData
from tests.support.keys import recorded, signature_by
from tests.support.outside import vectors

SECRET = b"\x11" * 32
CLOSED_LIST = {"order", "modify", "batchModify", "cancel", "cancelByCloid", "updateLeverage"}


def as_signature(wire):
    return Signature(int(wire["r"], 16), int(wire["s"], 16), wire["v"])


def test_the_signing_vectors():
    found = vectors("hyperliquid/signing-vectors.json")
    key, signed, refused = AgentKey(bytes.fromhex(found["privateKey"][2:])), 0, 0
    for case in found["published"] + found["generated"]:
        if case["scheme"] != "l1":
            continue
        wire, network, expected = case["action"], Network(case["network"]), case["signature"]
        envelope = (case["nonce"], case["vaultAddress"], case["expiresAfter"])
        digest = agent_digest(connection_id(packb(wire), *envelope), network)
        assert "0x" + digest.hex() == case["digest"]
        assert recover(digest, as_signature(expected)) == key.address
        if wire["type"] in CLOSED_LIST and not isinstance(wire.get("grouping"), dict):
            assert signature_by(key, parse_action(wire), network, *envelope) == as_signature(
                expected
            )
            signed += 1
        else:
            with pytest.raises(MandateError, match=r"allowed|grouping"):
                parse_action(wire)
            refused += 1
    assert (signed, refused) == (16, 17)
    (case,) = found["publishedHashOnly"]
    connection = connection_id(packb(case["action"]), case["nonce"], None, None)
    assert "0x" + connection.hex() == case["connectionId"]


def test_the_approval_vectors():
    found = vectors("hyperliquid/signing-vectors.json")
    schemas = {"approveAgent": AGENT_SCHEMA, "approveBuilderFee": FEE_SCHEMA}
    cases = [case for case in found["generated"] if case["action"]["type"] in schemas]
    assert len(cases) == 3
    for case in cases:
        wire = case["action"]
        schema, chain_id = schemas[wire["type"]], int(wire["signatureChainId"], 16)
        data = TypedData(schema, chain_id, {name: wire[name] for name in schema.fields})
        signed = Signed(data, as_signature(case["signature"]))
        assert (signed.signer().lower(), signed.exchange_body()["action"]) == (
            found["address"],
            wire,
        )


numbers = st.from_regex(r"[1-9][0-9]{0,6}(\.[0-9]{0,5}[1-9])?", fullmatch=True)


def hexes(size):
    return st.binary(min_size=size, max_size=size).map(lambda raw: "0x" + raw.hex())


@st.composite
def orders(draw):
    trigger = {"isMarket": draw(st.booleans()), "triggerPx": draw(numbers), "tpsl": "tp"}
    order = {
        "a": draw(st.integers(0, 9999) | st.integers(110_000, 10**6)),
        "b": draw(st.booleans()),
        "p": draw(numbers),
        "s": draw(numbers),
        "r": draw(st.booleans()),
        "t": draw(st.sampled_from([{"limit": {"tif": "Alo"}}, {"trigger": trigger}])),
    }
    return order | ({"c": draw(hexes(16))} if draw(st.booleans()) else {})


@given(
    st.lists(orders(), min_size=1, max_size=3),
    st.sampled_from(Network),
    st.integers(0, 2**63),
    st.none() | hexes(20),
    st.none() | st.integers(0, 2**63),
)
def test_the_same_bytes_as_the_official_sdk(batch, network, nonce, vault, expires):
    wire = {"type": "order", "orders": batch, "grouping": "na"}
    theirs = sign_l1_action(
        Account.from_key(SECRET), wire, vault, nonce, expires, network == "mainnet"
    )
    ours = signature_by(AgentKey(SECRET), parse_action(wire), network, nonce, vault, expires)
    assert ours == as_signature(theirs)


def test_without_coincurve_the_bytes_are_the_same():
    script = """
import sys
import eth_keys
sys.modules["coincurve"] = None
import mandate.ethereum as ethereum
from agentkey.key import AgentKey
from mandate import Network, parse_action
from tests.support.keys import signature_by
key = AgentKey(b"\\x11" * 32)
cancel = parse_action({"type": "cancel", "cancels": [{"a": 1, "o": 2}]})
signature = signature_by(key, cancel, Network.MAINNET, 3)
print(ethereum.HAS_COINCURVE, key.address, signature.hex())
print(ethereum.recover(bytes(range(32)), signature))
"""
    key = AgentKey(SECRET)
    cancel = parse_action({"type": "cancel", "cancels": [{"a": 1, "o": 2}]})
    signature = signature_by(key, cancel, Network.MAINNET, 3)
    expected = ["False", key.address, signature.hex(), recover(bytes(range(32)), signature)]
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == expected


@pytest.mark.parametrize("thing", [bytes(32), "hello", {"type": "cancel", "cancels": []}])
def test_only_typed_actions_are_signed(thing):
    with pytest.raises(TypeError):
        AgentKey(SECRET).sign(thing)
    with pytest.raises(TypeError):
        AgentKey(SECRET).sign(recorded(thing, Network.MAINNET, 1))


def test_an_action_that_is_unjudged_or_needs_no_sending_is_not_signed():
    action = parse_action({"type": "updateLeverage", "asset": 0, "isCross": True, "leverage": 20})
    unneeded = recorded(action, Network.MAINNET, 1, needs_sending=False)
    for request in (action, recorded(action, Network.MAINNET, 1).approved, unneeded):
        with pytest.raises(TypeError):
            AgentKey(SECRET).sign(request)


def test_the_key_shows_and_stores_nothing():
    key = AgentKey(SECRET)
    assert repr(key) == f"AgentKey({Account.from_key(SECRET).address})"
    with pytest.raises(TypeError):
        pickle.dumps(key)
