import hashlib
import json
from dataclasses import replace
from decimal import Decimal

import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from eth_account import Account
from eth_utils import keccak

from mandate.approvals import agent_approval, fee_approval
from mandate.card import card
from mandate.ethereum import ZERO_ADDRESS
from mandate.terms import Network
from signer.keystore import decrypt, read_keystore
from signer.offline import OfflineRequest, SoftwareWallet, describe, read_request
from signer.pairing import accounts_in
from signer.request import match_answer, request_ur
from signer.sources import read_sources
from tests.signer.rig import AGENT, BUILDER, NOW_MS, asks, refusal, terms
from tests.support.outside import vectors

SECRET = bytes(range(1, 33))
WALLET = SoftwareWallet(SECRET)
MANDATE, APPROVAL, FEE = ASKS = asks(accounts_in([WALLET.sync_ur()])[0])


def changed(ask, **fields):
    document = ask.data.to_json()
    return json.dumps(document | {"message": document["message"] | fields}).encode()


def words(data):
    return " ".join(describe(read_request(data.to_bytes())).split())


def keystore(kdf="scrypt", **parameters):
    document = Account.encrypt(SECRET, "pässword", kdf=kdf, iterations=4)
    document["crypto"]["kdfparams"] |= parameters
    return document


@pytest.mark.parametrize("ask", ASKS, ids=lambda ask: ask.title)
def test_it_signs_what_eth_account_would(ask):
    expected = Account.sign_typed_data(SECRET, full_message=ask.data.to_json()).signature
    for item in (request_ur(replace(ask, account=None)), ask.data.to_bytes()):
        matched, signed = match_answer(WALLET.answer(read_request(item)), ASKS)
        assert (matched, signed.signature.to_bytes()) == (ask, expected)


def test_each_request_is_put_in_words():
    assert card(terms(WALLET.address, fee=True)) in describe(read_request(request_ur(MANDATE)))
    assert "until 2027-04-15 08:00 UTC, as the agent named 'mandate-1f'" in words(APPROVAL.data)
    assert "charge up to 0.05% of each order on Hyperliquid Mainnet" in words(FEE.data)
    withdrawal = fee_approval(Network.TESTNET, BUILDER, Decimal(0), NOW_MS)
    assert words(withdrawal).startswith("Withdraws this builder's approval")
    revocation = agent_approval(Network.TESTNET, ZERO_ADDRESS, "a\x1b[2J", None, NOW_MS)
    assert words(revocation).startswith(r"Revokes the agent named 'a\x1b[2J'")
    assert "\x1b" not in words(revocation)


@pytest.mark.parametrize(
    "item",
    [
        changed(MANDATE, maxOrder="100.00 USD"),
        changed(MANDATE, note="shown but not signed"),
        changed(APPROVAL, agentName="no term"),
        changed(APPROVAL, agentName="far valid_until 9999999999999999"),
        changed(APPROVAL, hyperliquidChain="Other"),
        changed(FEE, maxFeeRate="0.101%"),
        changed(FEE, maxFeeRate="NaN%"),
        APPROVAL.data.to_bytes().replace(b"ApproveAgent", b"Withdraw"),
        APPROVAL.data.to_bytes().replace(b"HyperliquidSignTransaction", b"Exchange"),
        b'{"primaryType": []}',
        b"[]",
    ],
    ids=range(11),
)
def test_nothing_else_is_signed(item):
    assert refusal(read_request, item).code == "not-signable"


def test_no_published_request_is_signed():
    items = [read_sources(case["parts"])[0] for case in vectors("qr/signing.json")]
    outcomes = {(item.type, refusal(read_request, item).code) for item in items}
    assert outcomes == {("eth-sign-request", "not-signable"), ("eth-signature", "wrong-type")}


def test_it_signs_only_for_its_own_address():
    for item in (request_ur(APPROVAL), MANDATE.data.to_bytes()):
        assert refusal(SoftwareWallet.random().sign, read_request(item)).code == "wrong-signer"


def test_a_request_that_was_never_read_is_checked_too():
    endless = agent_approval(Network.MAINNET, AGENT, "name", None, NOW_MS)
    assert refusal(WALLET.sign, OfflineRequest(endless, None, None)).code == "not-signable"


@pytest.mark.parametrize("kdf", ["scrypt", "pbkdf2"])
def test_a_keystore_unlocks(kdf, tmp_path):
    text = json.dumps(keystore(kdf, N=2**40, C=2**40), indent=1).replace('"crypto"', '"Crypto"')
    (tmp_path / "key").write_text("\ufeff" + text, newline="\r\n")
    loaded = read_keystore(tmp_path / "key")
    assert (
        repr(SoftwareWallet(decrypt(loaded, "pässword")))
        == f"SoftwareWallet({Account.from_key(SECRET).address})"
    )
    assert refusal(decrypt, loaded, "password").code == "wrong-password"


def test_a_key_that_old_geth_stored_as_31_bytes_signs(tmp_path):
    short, document = SECRET[1:], keystore("pbkdf2")
    crypto = document["crypto"]
    salt, iv = (
        bytes.fromhex(crypto["kdfparams"]["salt"]),
        bytes.fromhex(crypto["cipherparams"]["iv"]),
    )
    derived = hashlib.pbkdf2_hmac("sha256", "pässword".encode(), salt, 4)
    sealed = Cipher(algorithms.AES(derived[:16]), modes.CTR(iv)).encryptor().update(short)
    crypto |= {"ciphertext": sealed.hex(), "mac": keccak(derived[16:] + sealed).hex()}
    (tmp_path / "key").write_text(json.dumps(document))
    wallet = SoftwareWallet(decrypt(read_keystore(tmp_path / "key"), "pässword"))
    signature = wallet.sign(OfflineRequest(APPROVAL.data, None, None))
    assert APPROVAL.data.signer(signature) == Account.from_key(b"\0" + short).address


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (keystore(n=2**30), "more memory or time"),
        (keystore(n=2, r=1, p=2**22), "more memory or time"),
        (keystore("pbkdf2", c=2**40), "more memory or time"),
        (keystore(dklen=2**31), "damaged"),
        (keystore(n=3), "damaged"),
        (keystore(salt="xyz"), "damaged"),
        (keystore() | {"padding": "x" * 70_000}, "larger than 64 KiB"),
        (SECRET.hex(), "not a version 3 keystore"),
        (None, "no such file"),
    ],
    ids=range(9),
)
def test_bad_keystores(document, cause, tmp_path):
    if document:
        (tmp_path / "key").write_text(json.dumps(document))
    error = refusal(read_keystore, tmp_path / "key")
    assert error.code == "bad-keystore"
    assert cause in error.message
