from dataclasses import replace

import pytest

from signer.page.server import Page
from tests.signer.page.rig import LONGEST, begin
from tests.signer.rig import ACCOUNT, asks, picture_of
from tests.support.browser import LAPTOP, Wallet, visit
from tests.support.phone import OTHER_OWNER, OWNER, Phone

APPROVAL = asks()[1]
pytestmark = pytest.mark.soak  # tests/cli/test_page.py goes the main ways in every run.


def test_pairing_and_two_signatures_by_camera():
    phone = Phone("multi")
    with Page(0) as page, visit(page.url) as person:
        paired = begin(page.pair)
        person.pair_by_camera(phone, OWNER)
        assert paired.result() == ACCOUNT

        signed = begin(page.sign, LONGEST, 1, 2)
        assert person.terms() == {name: str(value) for name, value in LONGEST.data.message.items()}
        for text in ("Signature 1 of 2", "a brake, not a cap", *LONGEST.notes):
            assert text in person.at("sign")
        for part in ("#rows", "#code", "#video"):
            person.tab.wait_for_selector(part)
            box = person.tab.locator(part).bounding_box()
            assert box["y"] + box["height"] <= LAPTOP["height"]
            assert box["x"] + box["width"] <= LAPTOP["width"]
        answer = person.read_answer(phone, fragment=40)
        person.hold_up(answer[:2])
        person.tab.wait_for_selector("text=2 of 3 parts read")
        person.step("sign", lambda: person.hold_up(answer))
        assert (signed.result().data, signed.result().signer()) == (LONGEST.data, OWNER)

        signed = begin(page.sign, APPROVAL, 2, 2)
        assert "ignored" in person.notice('still the answer to "Sign the mandate"')
        person.tab.select_option("#density", label="Medium")
        person.tab.select_option("#speed", label="Fast")
        person.sign_by_camera(phone)
        assert (signed.result().data, signed.result().signer()) == (APPROVAL.data, OWNER)

        page.finish("Done", "All is signed.")
        assert "All is signed." in person.ending()
        person.tab.wait_for_selector("#video[hidden]", state="attached")


def test_a_browser_wallet_goes_on_after_each_mishap():
    wallet = Wallet(chain_id=1, address=OTHER_OWNER)
    with Page(0) as page, visit(page.url, wallet) as person:
        paired = begin(page.pair, OWNER)
        assert f"offers {OTHER_OWNER}" in person.connect_wallet(refused=True)
        wallet.address = OWNER
        person.connect_wallet()
        assert paired.result() == OWNER

        page.wait("Type the <b>password</b>")
        person.tab.reload()
        assert "Type the <b>password</b>" in person.at("wait")
        other = person.tab.context.browser.new_page()
        other.goto(page.url)
        assert "run the command again" in other.locator("#text", has_text="another").inner_text()
        other.close()

        signed = begin(page.sign, replace(APPROVAL, account=None), 1, 1)
        person.tab.click("#use-code")
        assert "needs mandate pair first" in person.at("sign")
        wallet.address = OTHER_OWNER
        assert "Switch to the owner's account" in person.sign_with_wallet(refused=True)
        wallet.address, wallet.rejects = OWNER, True
        assert "rejected in Test Wallet" in person.sign_with_wallet(refused=True)
        wallet.rejects = False
        person.sign_with_wallet()
        assert signed.result().data == replace(APPROVAL.data, chain_id=1)
        assert signed.result().signer() == OWNER


def test_a_refused_camera_leaves_pictures_and_paste(tmp_path):
    phone = Phone()
    picture_of(*phone.sync()).save(tmp_path / "sync.png")
    with Page(0) as page, visit(page.url, allow_camera=False) as person:
        paired = begin(page.pair, OWNER)
        notice = person.pair_by_camera(phone, refused=True)
        assert "refused the camera" in notice
        assert "paste" in notice
        person.step("pair", lambda: person.tab.set_input_files("#file", tmp_path / "sync.png"))
        assert paired.result() == ACCOUNT

        signed = begin(page.sign, APPROVAL, 1, 1)
        assert "private key" in person.step("sign", lambda: person.paste(["ab" * 32]), refused=True)
        assert person.tab.input_value("#paste") == ""
        person.sign_by_paste(phone)
        assert signed.result().signer() == OWNER

        page.finish("Stopped", "The venue is down.", ok=False)
        assert "The venue is down." in person.ending()
