"""Requests built as the official Rust SDK's source builds them. The SDK itself is not run.

It hashes its structs' fields in their declared order, as for Testnet when the URL is its local
one, and then sends the action with its keys sorted. `r` and `s` have no leading zeros.
"""

import json
import re

import pytest

from tests.bots import rig
from tests.support.guardians import call
from tests.support.trading import (
    BTC,
    CLOSE,
    LONG,
    cancel,
    leverage,
    modify,
    oid_of,
    order,
    outcome,
    place,
    stop,
)

CLOID = "0x1e60610f0b3d420597c88c1fed2ad5ee"


def post(trading, path, body):
    text = json.dumps(body, sort_keys=True, separators=(",", ":")).encode()
    status, answer = call(trading.url, "POST", path, text, headers={"Host": "localhost:3001"})
    assert status == 200, answer
    return answer


@pytest.mark.parametrize("trading", ["own", "sub-account"], indirect=True)
def test_it_places_modifies_cancels_and_is_refused(trading):
    secret, vault = re.findall(r'"(0x\w+)"', rig.printed("rust", trading))

    def send(action):
        request = trading.request(action, secret, vault=vault.lower())
        del request["expiresAfter"]
        return post(trading, "/exchange", request)

    # What `ExchangeClient::new` reads.
    assert post(trading, "/info", {"type": "meta"})["universe"][BTC]["name"] == "BTC"
    token = post(trading, "/info", {"type": "spotMeta"})["tokens"][0]
    assert re.fullmatch("0x[0-9a-f]{32}", token["tokenId"])

    assert outcome(send(leverage(2))) == "ok"
    oid = oid_of(send(modify(oid_of(send(place())), order("98000"))))
    assert outcome(send(cancel(oid))) == "success"
    assert outcome(send(place(order("97000", c=CLOID)))) == "resting"
    by_cloid = {"type": "cancelByCloid", "cancels": [{"asset": BTC, "cloid": CLOID}]}
    assert outcome(send(by_cloid)) == "success"

    refused = send(place(order(size="0.002")))  # The SDK reads this as `Err(String)`.
    assert refused.keys() == {"status", "response"} and outcome(refused) == "order-too-large"
    outcomes = [outcome(send(action)) for action in (LONG, place(stop("95000", "90000")), CLOSE)]
    assert outcomes == ["filled", "resting", "filled"]
    assert rig.prices_placed(trading)[:3] == ["99000.0", "98000.0", "97000.0"]
    assert rig.fills(trading) == [("Open Long", "0.001"), ("Close Long", "0.001")]


def test_a_signature_without_its_leading_zero_is_taken(trading):
    while len((request := trading.request(leverage(2)))["signature"]["r"]) == 66:
        pass
    assert outcome(post(trading, "/exchange", request)) == "ok"
