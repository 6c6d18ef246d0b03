from dataclasses import replace

import cbor2
import pytest

from mandate.ethereum import Signature, recover
from signer import keypath
from signer.offline import OfflineRequest, SoftwareWallet
from signer.pairing import accounts_in
from signer.qr import write_gif
from signer.request import match_answer, read_answer, request_ur
from signer.sources import read_sources
from signer.ur import UR, ur_part
from tests.signer.rig import asks, picture_of, plain_parts, refusal
from tests.support.outside import vectors
from tests.support.phone import FORMS, OWNER, Phone

SIGNING = vectors("qr/signing.json")
WALLET, STRANGER = SoftwareWallet(b"\1" * 32), SoftwareWallet(b"\2" * 32)
ASKS = asks(accounts_in([WALLET.sync_ur()])[0])


def pictures(folder, parts):
    folder.mkdir()
    for number, text in enumerate(parts):
        picture_of(text).save(folder / f"{number}.png")
    return [str(path) for path in folder.iterdir()]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.soak
def test_the_phone_pairs_and_signs_by_text_and_by_picture(form, tmp_path):
    phone = Phone(form)
    sync = phone.sync(fragment=150)
    accounts = accounts_in(read_sources(sync))
    assert accounts_in(read_sources(pictures(tmp_path / "sync", sync))) == accounts
    assert (accounts[0].address == OWNER) == (form != "legacy")

    wanted = asks(accounts[-1])
    ask = wanted[FORMS.index(form) % 3]
    write_gif(tmp_path / "request.gif", request_ur(ask))
    [request] = read_sources([str(tmp_path / "request.gif")])
    answer = phone.sign(plain_parts(request), fragment=60)
    assert phone.shown == ask.data.to_json()
    for sources in (answer, pictures(tmp_path / "answer", answer)):
        [item] = read_sources(sources)
        matched, signed = match_answer(item, wanted)
        assert (matched, signed.signer()) == (ask, accounts[-1].address)


def test_the_phone_reads_mixed_parts_alone():
    ask = asks()[0]
    answer = Phone().sign([ur_part(request_ur(ask), 100, n) for n in range(500, 600)])
    assert match_answer(*read_sources(answer), [ask])[1].signer() == OWNER


def test_a_bare_signature_finds_its_request():
    wanted = asks()
    [signature] = read_sources([Phone().sign_json(wanted[1].data.to_json())])
    assert match_answer(signature, wanted)[0] == wanted[1]


@pytest.mark.parametrize("case", SIGNING, ids=lambda case: case["id"])
def test_published_requests_and_answers(case):
    [ur], known = read_sources(case["parts"]), case["decoded"]
    if case["type"] == "eth-sign-request":
        path = keypath.encode(known["path"], int(known["source_fingerprint"], 16))
        assert cbor2.dumps(path) in ur.cbor
    elif known["v"] == 19:
        assert refusal(read_answer, ur).code == "bad-signature"
    else:
        request_id, signature = read_answer(ur)
        assert request_id.hex() == known["request_id"]
        assert signature.to_bytes()[:64].hex() == known["signature"][:128]
        if "signer" in case:
            assert recover(bytes.fromhex(case["digest"][2:]), signature) == case["signer"]


def test_a_signature_from_keystones_firmware_recovers():
    case = vectors("qr/keystone3-typed-data.json")
    digest = bytes.fromhex(case["digest"][2:])
    assert recover(digest, *read_sources([case["signature"]])) == case["signer"]


def test_without_pairing_the_request_has_the_standard_path_and_no_fingerprint():
    fields = cbor2.loads(request_ur(replace(ASKS[0], account=None)).cbor)
    assert list(fields) == [1, 2, 3, 5, 6]
    assert cbor2.dumps(fields[5]).hex() == "d90130a1018a182cf5183cf500f500f400f4"


def test_an_old_answer_is_refused():
    answer = WALLET.answer(OfflineRequest(ASKS[0].data, bytes(16), None))
    assert refusal(match_answer, answer, ASKS).code == "wrong-request"


def test_another_account_is_named_only_when_the_request_is_known():
    request = OfflineRequest(ASKS[1].data, ASKS[1].request_id, None)
    named = refusal(match_answer, STRANGER.answer(request), ASKS)
    unnamed = refusal(match_answer, STRANGER.sign(request), ASKS)
    assert named.code == unnamed.code == "wrong-signer"
    assert STRANGER.address in named.message
    assert unnamed.message.count("0x") == 1


def test_the_right_id_on_other_data_is_refused():
    answer = WALLET.answer(OfflineRequest(ASKS[2].data, ASKS[1].request_id, None))
    assert refusal(match_answer, answer, ASKS).code == "wrong-signer"


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (WALLET.sync_ur(), "wrong-type"),
        (request_ur(ASKS[0]), "wrong-type"),
        (b"{}", "wrong-type"),
        (UR("eth-signature", cbor2.dumps({2: b"short"})), "bad-signature"),
        (UR("eth-signature", cbor2.dumps({1: 5})), "bad-code"),
        (Signature(0, 0, 27), "wrong-signer"),
    ],
)
def test_what_is_no_answer(answer, code):
    assert refusal(match_answer, answer, ASKS[:1]).code == code
