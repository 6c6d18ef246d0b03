import cbor2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mandate.errors import MandateError
from signer.pairing import Account, accounts_in
from signer.sources import read_sources
from signer.ur import UR
from tests.signer.rig import refusal
from tests.support.outside import vectors

CASES = {case["id"]: case for case in vectors("qr/pairing.json")}
PUBLIC = bytes.fromhex(CASES["keystone-standard"]["decoded"]["public_key"])
SECRET = bytes(range(1, 33))


def key(changes=()):
    """Keystone's standard export, with some fields replaced."""
    return cbor2.loads(bytes.fromhex(CASES["keystone-standard"]["cbor_hex"])) | dict(changes)


def path(*components, fingerprint=7):
    return cbor2.CBORTag(304, {1: components, 2: fingerprint})


def code(fields, kind="crypto-hdkey"):
    return [UR(kind, cbor2.dumps(fields))]


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name]["accounts"]])
def test_published_sync_codes(name):
    case = CASES[name]
    fingerprint = int(case["fingerprint_to_send"], 16)
    expected = [Account(each["address"], each["path"], fingerprint) for each in case["accounts"]]
    assert accounts_in(read_sources(case["parts"]), 3) == list(dict.fromkeys(expected))


def test_keycard_legacy_leaves_the_wildcard_out():
    found = accounts_in(code(key({7: path(False)})), 3)
    expected = CASES["keystone-ledger-legacy"]["accounts"]
    assert [{"path": each.path, "address": each.address} for each in found] == expected


def test_wrapped_key_without_a_fingerprint_takes_its_containers():
    leaf = {3: PUBLIC, 6: cbor2.CBORTag(40304, {1: [44, True, 60, True, 2, True] + [0, False] * 2})}
    wrapped = cbor2.CBORTag(308, cbor2.CBORTag(403, cbor2.CBORTag(303, leaf)))
    [account] = accounts_in(code({1: 99, 2: [wrapped]}, "crypto-account"))
    assert (account.path, account.fingerprint) == ("m/44'/60'/2'/0/0", 99)


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (code(key({2: True})), "private-key"),
        (code({1: True, 3: b"\0" + SECRET, 4: SECRET}), "private-key"),
        (code(key({3: b"\0" + SECRET}), "hdkey"), "private-key"),
        (code({1: 7, 2: [key(), {2: True, 3: SECRET}]}, "crypto-multi-accounts"), "private-key"),
        (code(key()) + code({1: SECRET}, "crypto-seed"), "private-key"),
        (code({1: ["test"] * 12}, "crypto-bip39"), "private-key"),
        (code({2: True, 3: SECRET}, "crypto-eckey"), "private-key"),
        (read_sources(CASES["multi-no-ethereum"]["parts"]), "no-account"),
        (code(key({6: path(84, True, 0, True, 0, True)})), "no-account"),
        (code({3: PUBLIC}), "no-account"),
        (code({}, "eth-signature"), "wrong-type"),
        (code({}, SECRET.hex()), "wrong-type"),
        ([b'{"key": "%s"}' % SECRET.hex().encode()], "wrong-type"),
        (code({1: 7, 2: [key()] * 129}, "crypto-account"), "too-large"),
        (code(key({3: b"\2" + bytes(31) + b"\5"})), "bad-code"),
        (code(key({3: b"\2" + b"\xff" * 32})), "bad-code"),
        (code(key({3: SECRET})), "bad-code"),
        (code(key({4: b"short"})), "bad-code"),
        (code(key({7: path([], True)})), "bad-code"),
        (code(key({7: path(*[0, False] * 13)})), "bad-code"),
        (code(key({7: path(2**31, False)})), "bad-code"),
        (code([1, 2]), "bad-code"),
    ],
)
def test_refusals_repeat_nothing(found, expected):
    error = refusal(accounts_in, found)
    assert error.code == expected
    assert SECRET.hex() not in error.message + error.hint


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.binary(max_size=33) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.integers(1, 3), inner),
    max_leaves=6,
)


@given(st.dictionaries(st.integers(1, 8), JUNK, max_size=2))
def test_any_field_may_hold_anything(changes):
    try:
        assert accounts_in(code(key(changes)), 1)[0].path.startswith("m/")
    except MandateError as error:
        assert error.code in ("bad-code", "no-account", "private-key")
