import json

import msgspec
import pytest

from tests.support.outside import vectors
from venue.practice.actions import Envelope
from venue.practice.signing import connection_id, signer_of

MODELLED = {
    *("order", "modify", "batchModify", "cancel", "cancelByCloid", "updateLeverage", "noop"),
    *("createSubAccount", "subAccountTransfer", "vaultTransfer", "setReferrer"),
    *("approveAgent", "approveBuilderFee"),
}
RECORDING_KEY = "0x19e7e376e7c213b7e7e7e46cc70a5dd086daff2a"


def test_signing_vectors_hash_alike_and_only_testnet_recovers():
    file = vectors("hyperliquid/signing-vectors.json")
    cases = [
        c for c in file["published"] + file["generated"] if c["action"].get("type") in MODELLED
    ]
    assert len(cases) == 25
    for case in cases:
        envelope = msgspec.convert({"nonce": case["action"].get("nonce"), **case}, Envelope)
        if case["scheme"] == "l1":
            assert "0x" + connection_id(envelope).hex() == case["connectionId"], case["name"]
        is_ours = case["scheme"] == "user" or case["network"] == "testnet"
        assert (signer_of(envelope) == file["address"]) == is_ours, case["name"]


def test_recorded_requests_recover_unless_signed_for_mainnet_or_misspelled():
    recovered, misspelled = 0, []
    for step in vectors("hyperliquid/loopback-requests.json"):
        for request in step["requests"]:
            if "source" not in request:
                continue
            if json.loads(request["body"])["action"]["type"] not in MODELLED:
                continue
            signer = signer_of(msgspec.json.decode(request["body"], type=Envelope))
            if request["source"] == "a":
                assert signer != RECORDING_KEY
            elif signer == RECORDING_KEY:
                recovered += 1
            else:
                misspelled.append(step["step"])
    assert recovered >= 15
    assert misspelled == [
        "py: cancel_by_cloid, upper-case cloid",
        "py: order, builder dict given f first",
    ]


def test_key_order_on_the_wire_is_free(agent):
    envelope = agent.sign({"type": "order", "orders": [agent.spec()], "grouping": "na"})
    assert "resting" in agent.send(json.loads(json.dumps(envelope, sort_keys=True)))[0]


@pytest.mark.parametrize("fault", ["trailing zero", "false flag", "unknown key", "edit", "mainnet"])
def test_wrong_hash_does_not_exist(owner, agent, fault):
    spec = agent.spec(px="90000.0" if fault == "trailing zero" else "90000")
    extra = {"false flag": {"a": False}, "unknown key": {"x": 1}}.get(fault, {})
    action = {"type": "modify", "oid": owner.rest(), "order": spec, **extra}
    envelope = agent.sign(action, mainnet=fault == "mainnet")
    if fault == "edit":
        spec["s"] = "0.02"
    for _ in range(2):
        assert agent.send(envelope).endswith("does not exist.")


def test_impossible_signature_is_refused(agent):
    envelope = agent.sign({"type": "noop"})
    envelope["signature"]["r"] = "0x0"
    assert agent.send(envelope) == "Unable to recover signer."
