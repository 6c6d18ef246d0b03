"""Whole ceremonies with a QR wallet that shares no code with ours."""

import json

import pytest
from PIL import Image

from signer.pictures import codes_in
from tests.signer.rig import picture_of
from tests.support.cli import FORMAT_2, LIMITS
from tests.support.phone import FORMS, OTHER_MNEMONIC, OWNER, Phone, viem_accepts


def as_text(path, parts):
    path.with_suffix(".txt").write_text("\n".join(parts) + "\n")
    return [path.with_suffix(".txt")]


def as_photos(path, parts):
    paths = [path.with_name(f"{path.name} {number}.jpg") for number in range(len(parts))]
    for photo, part in zip(paths, parts, strict=True):
        picture_of(part).rotate(9, Image.BICUBIC, expand=True, fillcolor=90).save(photo, quality=60)
    return paths


IN_EVERY_RUN = {("hdkey", True), ("legacy", False)}
CASES = [
    pytest.param(form, pictures, marks=() if (form, pictures) in IN_EVERY_RUN else pytest.mark.soak)
    for form in FORMS
    for pictures in (False, True)
]


@pytest.mark.parametrize(("form", "pictures"), CASES)
def test_a_ceremony_ends_in_a_file_that_verify_and_viem_accept(cli, other, listed, form, pictures):
    phone, hand_over = Phone(form), as_photos if pictures else as_text
    sync = hand_over(cli.folder / "sync", phone.sync(fragment=150))
    accounts = cli.json("pair", *sync, "--list")["accounts"]
    assert not cli.home.path.exists()
    assert cli.json("pair", *sync) == accounts[0]
    owner, answers = accounts[0]["address"], []

    for request in cli.requests("new", *LIMITS, *FORMAT_2 * pictures):
        parts = request.with_suffix(".ur").read_text().split()
        if pictures:
            parts = codes_in(request.with_suffix(".gif").read_bytes())
        answers = hand_over(request, phone.sign(parts)) + answers
        assert phone.shown == json.loads(request.with_suffix(".json").read_text())
    done = cli.json("scan", *answers)

    assert (done["status"], listed(owner)) == ("active", [done["agent"]])
    cli.ok("export", "--out", file := cli.folder / "mandate.json")
    verified = other.json("verify", file, "--owner", owner)
    assert (verified["valid"], verified["terms"]["maxOrder"]) == (True, "100 USD")
    assert verified["terms"]["maxLoss"] == ("close out at 60 USD lost" if pictures else "none")
    assert viem_accepts(file, owner)


def test_an_account_is_picked_by_number_or_address(cli):
    sync = " ".join(Phone().sync())
    second = cli.json("pair", sync, "--list")["accounts"][1]
    assert cli.json("pair", sync, "--account", "1") == second
    assert cli.json("pair", sync, "--account", OWNER.lower())["address"] == OWNER
    cli.fails("no-such-account", "pair", sync, "--account", "0x" + "1" * 40)


def test_a_home_with_a_key_refuses_another_wallet(live):
    before = live.files()
    live.fails("no-such-account", "pair", *Phone(mnemonic=OTHER_MNEMONIC).sync())
    assert live.files() == before
