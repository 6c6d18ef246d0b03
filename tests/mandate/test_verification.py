import json
from dataclasses import replace
from decimal import Decimal

import pytest

from mandate import MandateError, Network, verify
from mandate.approvals import agent_approval
from mandate.terms import DAY_MS, MINUTE_MS
from tests.support.outside import PROJECT, shared
from tests.support.owner import Owner

OWNER = "0xf39Fd6e51aad88F6F4ce6aB8827279cffFb92266"
AGENT = "0x19E7E376E7C213B7E7e7e46cc70A5dD086DAff2A"
AT_MS = 1797292800000  # 2026-12-15
SAMPLE = (PROJECT / "tests/samples/mandate-1.json").read_text()
SAMPLE_2 = (PROJECT / "tests/samples/mandate-2.json").read_text()
CODES = [
    "approval-mismatch",
    "bad-signature",
    "expired",
    "malformed",
    "outlives-key",
    "term-too-long",
    "valid",
    "valid-fee-and-dex",
    "wrong-owner",
]


def outcome(file, owner=OWNER, at_ms=AT_MS):
    try:
        verify(json.dumps(file) if isinstance(file, dict) else file, owner).require_in_force(at_ms)
    except MandateError as error:
        assert error.hint and "\n" not in error.message
        return error.code
    return "valid"


@pytest.mark.parametrize("name", CODES)
def test_files_made_with_viem(name):
    file = shared(f"vectors/mandate/{name}.json").read_bytes()
    assert outcome(file) == name.removesuffix("-fee-and-dex")


def test_the_frozen_sample_opens_whole():
    mandate = verify(SAMPLE, OWNER.lower())
    terms = mandate.terms
    assert (terms.agent, terms.network, terms.expires_ms) == (AGENT, Network.TESTNET, 1803902400000)
    assert (terms.fee.max_tenths_bp, terms.limits.max_daily_loss_usd) == (50, Decimal("12.5"))
    listed = [name in terms.limits.markets for name in ("DOGE", "xyz:TSLA", "xyz:NVDA")]
    assert listed == [True, True, False]
    assert (mandate.agent_name, mandate.to_json()) == ("mandate-7f3a", json.loads(SAMPLE))


def test_the_frozen_sample_of_format_2_opens_whole():
    mandate, first = verify(SAMPLE_2, OWNER), verify(SAMPLE, OWNER).terms
    added = {"max_loss_usd": 60, "closes_at_max_loss": True, "max_position_total_usd": 1500}
    assert mandate.terms == replace(first, format=2, limits=replace(first.limits, **added))
    assert mandate.to_json() == json.loads(SAMPLE_2)


@pytest.mark.parametrize(
    "edits",
    [
        {"agent-mandate/2": "agent-mandate/1"},
        {'"version": "2"': '"version": "1"'},
        {"agent-mandate/2": "agent-mandate/1", '"version": "2"': '"version": "1"'},
        {"agent-mandate/2": "agent-mandate/3", '"version": "2"': '"version": "3"'},
        {'"agent-mandate/2"': '["agent-mandate/2"]'},
        {" filled or open": ""},
        {" lost today": ""},
        {" in all markets": ""},
        {"close out at 60 USD lost": "close out at 0 USD lost"},
        {"close out at 60 USD lost": "close out at 60 USD"},
        {"close out at 60 USD lost": "Close out at 60 USD lost"},
        {"close out at 60 USD lost": "liquidate at 60 USD lost"},
        {"close out at 60 USD lost": "close out"},
    ],
    ids=str,
)
def test_an_unknown_format_or_spelling_is_never_guessed(edits):
    file = SAMPLE_2
    for old, new in edits.items():
        file = file.replace(old, new)
    assert outcome(file) == "malformed"


@pytest.mark.parametrize(
    "file",
    [
        json.dumps(json.loads(SAMPLE), sort_keys=True, indent="\t"),
        b"\xef\xbb\xbf" + SAMPLE.replace("\n", "\r\n").encode(),
        "\ufeff" + SAMPLE,
        SAMPLE.encode("utf-16"),
        SAMPLE.replace(AGENT, AGENT.lower()),
        json.dumps(json.loads(SAMPLE) | {"note": "anything"}),
    ],
    ids=["reordered", "bom-crlf", "bom-in-text", "utf-16", "lower-case-address", "other-key"],
)
def test_a_file_saved_another_way_still_verifies(file):
    assert outcome(file) == "valid"


@pytest.mark.parametrize(
    "file",
    [
        "",
        "[]",
        SAMPLE[:-50],
        b"\xff\xfe\x00",
        "[" * 50_000,
        SAMPLE + " " * 2**21,
        SAMPLE.replace('"maxOrder": "100 USD"', '"maxOrder": "1 USD", "maxOrder": "100 USD"'),
        SAMPLE.replace('"maxOrder": "100 USD"', '"maxOrder": "100 USD", "minOrder": "1 USD"'),
        SAMPLE.replace('"maxOrder": "100 USD"', '"maxOrder": 100'),
        SAMPLE.replace('"maxOrder": "100 USD"', '"maxOrder": "\\ud800"'),
        SAMPLE.replace('"nonce": 1796126400000', '"nonce": true'),
        SAMPLE.replace('"nonce": 1796126400000', '"nonce": 1' + "0" * 5000),
        SAMPLE.replace('"chainId": 1', '"chainId": -1'),
        SAMPLE.replace("Agent Mandate", "Another App"),
        SAMPLE.replace('"uint64"', '"uint256"'),
        SAMPLE.replace("agent-mandate/1", "agent-mandate/2"),
        SAMPLE.replace(AGENT, AGENT.replace("E7", "e7", 1)),
        SAMPLE.replace('"signature": "0x', '"signature": "0x00'),
    ],
    ids=lambda file: str(len(file)),
)
def test_a_damaged_file_is_malformed(file):
    assert outcome(file) == "malformed"


@pytest.mark.parametrize("signature", ["00" * 64 + "1b", "ff" * 64 + "1c", "11" * 64 + "05"])
def test_an_impossible_signature_is_bad(signature):
    file = json.loads(SAMPLE)
    file["approval"]["signature"] = "0x" + signature
    assert outcome(file) == "bad-signature"


def test_a_forged_file_is_bad_before_it_is_anyone_elses():
    assert outcome(SAMPLE.replace("100 USD", "900 USD"), owner=AGENT) == "bad-signature"


def test_the_edges_of_the_term():
    owner = Owner()
    terms = owner.terms(AGENT, nonce=AT_MS, days=180)
    file = owner.document(terms)
    moments = (AT_MS - 5 * MINUTE_MS - 1, AT_MS - 5 * MINUTE_MS, terms.expires_ms - 1)
    found = [outcome(file, owner.address, at) for at in (*moments, AT_MS + 180 * DAY_MS)]
    assert found == ["not-yet-valid", "valid", "valid", "expired"]
    longer = owner.document(replace(terms, nonce=AT_MS - 1))
    assert outcome(longer, owner.address) == "term-too-long"


@pytest.mark.parametrize(
    ("network", "until_ms", "code"),
    [
        (Network.TESTNET, AT_MS + DAY_MS, "valid"),
        (Network.TESTNET, AT_MS + DAY_MS - 1, "outlives-key"),
        (Network.TESTNET, None, "approval-mismatch"),
        (Network.MAINNET, AT_MS + DAY_MS, "approval-mismatch"),
    ],
)
def test_the_approval_must_fit_the_mandate(network, until_ms, code):
    owner = Owner()
    approval = owner.sign(agent_approval(network, AGENT, "bot", until_ms, AT_MS, chain_id=8453))
    file = owner.document(owner.terms(AGENT, nonce=AT_MS, days=1))
    assert outcome(file | {"approval": approval.to_json()}, owner.address) == code
