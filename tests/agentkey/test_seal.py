import ctypes
import json
import sys
from pathlib import Path

import msgspec
import pytest
from argon2.low_level import Type, hash_secret_raw
from Crypto.Cipher import AES
from eth_account import Account

from agentkey.home import read_grant
from agentkey.seal import STANDARD_COST, UNSAFE_COST_FOR_TESTS, SealedKey, seal_new_key, unseal
from mandate import MandateError, Network
from tests.support.outside import PROJECT
from tests.support.owner import PASSWORD, Owner

OWNER = "0xf39Fd6e51aad88F6F4ce6aB8827279cffFb92266"
SAMPLE_AGENT = "0xf37131A90D9a65A694cA87AE71C2583aF5274eCa"
SAMPLE = json.loads((PROJECT / "tests/samples/key-1.json").read_text())


def seal(password=PASSWORD):
    return seal_new_key(password, OWNER, Network.TESTNET, UNSAFE_COST_FOR_TESTS)


def test_the_frozen_sample_unseals():
    sealed = msgspec.convert(SAMPLE, SealedKey)
    assert SAMPLE["argon2id"] == {"memoryKib": 256 * 1024, "passes": 3, "lanes": 4}
    assert sealed.argon2id == STANDARD_COST
    assert unseal(sealed, PASSWORD, OWNER, Network.TESTNET).address == SAMPLE_AGENT


def test_the_documented_format_opens_with_another_aes():
    sealed = seal()
    key = hash_secret_raw(PASSWORD.encode(), bytes.fromhex(sealed.salt), 1, 128, 1, 32, Type.ID)
    cipher, body = AES.new(key, AES.MODE_GCM, bytes.fromhex(sealed.nonce)), sealed.ciphertext
    cipher.update(f"agent-mandate-key/1 {OWNER} testnet {sealed.agent}".lower().encode())
    secret = cipher.decrypt_and_verify(bytes.fromhex(body[:64]), bytes.fromhex(body[64:]))
    assert Account.from_key(secret).address == sealed.agent


@pytest.mark.parametrize(
    "change",
    [
        {"password": PASSWORD + " "},
        {"password": ""},
        {"owner": SAMPLE_AGENT},
        {"network": Network.MAINNET},
        {"agent": SAMPLE_AGENT},
        {"salt": "00" * 16},
        {"nonce": "00" * 12},
        {"ciphertext": "00" * 48},
    ],
    ids=lambda change: next(iter(change)),
)
def test_any_change_breaks_the_seal(change):
    given = {"password": PASSWORD, "owner": OWNER, "network": Network.TESTNET}
    stored = {name: value for name, value in change.items() if name not in given}
    given = {name: change.get(name, value) for name, value in given.items()}
    with pytest.raises(MandateError) as refusal:
        unseal(msgspec.structs.replace(seal(), **stored), **given)
    assert refusal.value.code == "wrong-password"


def test_a_password_is_the_same_however_its_letters_were_composed():
    sealed = seal("caf\u00e9 \ufb01ne password")
    assert (
        unseal(sealed, "cafe\u0301 fine password", OWNER, Network.TESTNET).address == sealed.agent
    )


def test_a_password_has_twelve_characters():
    assert seal("x" * 12).agent != seal("x" * 12).agent
    with pytest.raises(MandateError, match="12 to"):
        seal("e\u0301" * 11)


@pytest.mark.parametrize(
    "change",
    [
        {"argon2id": SAMPLE["argon2id"] | {"memoryKib": 2**20 + 1}},
        {"argon2id": SAMPLE["argon2id"] | {"passes": 11}},
        {"argon2id": SAMPLE["argon2id"] | {"lanes": 0}},
        {"format": "agent-mandate-key/2"},
        {"ciphertext": "zz"},
        {"agent": OWNER},
    ],
    ids=str,
)
def test_a_damaged_or_greedy_key_is_refused_before_any_work(change):
    owner = Owner()
    document = owner.document(owner.terms(SAMPLE_AGENT))
    assert read_grant(document | {"key": SAMPLE}, owner.address).key.agent == SAMPLE_AGENT
    with pytest.raises(MandateError) as refusal:
        read_grant(document | {"key": SAMPLE | change}, owner.address)
    assert refusal.value.code == "damaged-key"


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_unsealing_locks_the_memory_where_the_system_allows_it():
    libc, sealed = ctypes.CDLL(None), seal()
    is_allowed = libc.mlockall(5) == 0
    libc.munlockall()
    assert unseal(sealed, PASSWORD, OWNER, Network.TESTNET).address == sealed.agent
    locked_kib = int(Path("/proc/self/status").read_text().split("VmLck:")[1].split()[0])
    assert (locked_kib > 0) == is_allowed
