"""A person at the local page, in real headless Chromium.

    with visit(url, wallet=Wallet(chain_id=1)) as person:
        person.connect_wallet()
        person.sign_with_wallet()
        assert "Done" in person.ending()

Each action waits for its step to appear, and then for the page to move on. With `refused=True` it
waits for the page's notice instead, and returns the text.
"""

import asyncio
import itertools
import json
import os
import re
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import qrcode
from PIL import Image
from playwright.sync_api import sync_playwright

from signer.pictures import codes_in
from signer.ur import Decoder
from tests.support.cli import signature
from tests.support.outside import program
from tests.support.phone import OWNER, Phone, PhoneRefused

LAPTOP = {"width": 1366, "height": 650}
PHONE_SCREEN = {"width": 390, "height": 720}
PATIENCE_S = 60
_ANNOUNCE = """
addEventListener("eip6963:requestProvider", () => {
  const info = { uuid: "0b0e7c6e-5f0a-4c55-9d0e-3f6f1c1d2a01", name: "Test Wallet", icon: "" };
  const request = async ({ method, params }) => {
    const { result, error } = await testWallet(method, params);
    if (error) throw Object.assign(new Error(error.message), error);
    return result;
  };
  const on = (name, listener) => addEventListener(name, (event) => listener(event.detail));
  const detail = { info, provider: { request, on } };
  dispatchEvent(new CustomEvent("eip6963:announceProvider", { detail }));
});
"""


@dataclass
class Wallet:
    """An EIP-6963 wallet that signs with viem. Its fields may be changed at any time."""

    chain_id: int = 42161
    address: str = OWNER  # The account it offers; the key that signs is the phone's.
    rejects: bool = False
    phone: Phone = field(default_factory=Phone)
    signed: list = field(default_factory=list)

    @classmethod
    def of(cls, owner):
        """One that signs in this process, which is quicker."""
        return cls(
            address=owner.address, phone=SimpleNamespace(sign_json=partial(signature, owner))
        )

    def request(self, method, params):
        if method == "eth_requestAccounts":
            return {"result": [self.address.lower()]}
        if method == "eth_chainId":
            return {"result": hex(self.chain_id)}
        if method != "eth_signTypedData_v4" or params[0].lower() != self.address.lower():
            return {"error": {"code": 4100, "message": "not authorized"}}
        data = json.loads(params[1])
        if data["domain"]["chainId"] != self.chain_id:
            return {"error": {"code": -32603, "message": "chainId must match the active chain"}}
        if self.rejects:
            return {"error": {"code": 4001, "message": "user rejected the request"}}
        self.signed.append(data)
        return {"result": self.phone.sign_json(data)}


class Camera:
    """The file behind Chromium's fake camera, which rereads it for every frame."""

    SIZE = (640, 480)
    FRAMES = 12

    def __init__(self, path):
        self.path = path
        path.touch()
        self.show([])

    def show(self, parts):
        assert len(parts) <= self.FRAMES
        frames = itertools.cycle([self._frame(text) for text in parts or [None]])
        with open(self.path, "r+b") as file:  # Same length, so Chromium never meets a cut frame.
            file.write(b"YUV4MPEG2 W%d H%d F5:1 Ip A1:1 C420jpeg\n" % self.SIZE)
            file.writelines(itertools.islice(frames, self.FRAMES))

    def _frame(self, text):
        scene = Image.new("L", self.SIZE, 70)
        if text:
            code = qrcode.QRCode(error_correction=qrcode.ERROR_CORRECT_L, box_size=4)
            code.add_data(text)
            held = code.make_image().get_image().convert("L")
            held = held.rotate(6, Image.Resampling.BILINEAR, expand=True, fillcolor=70)
            scene.paste(held, ((scene.width - held.width) // 2, (scene.height - held.height) // 2))
        return b"FRAME\n" + scene.tobytes() + b"\x80" * (scene.width * scene.height // 2)


class Person:
    def __init__(self, tab, camera):
        self.tab = tab  # Playwright's page.
        self.camera = camera

    def at(self, kind):
        """Waits for a step of this kind (pair, sign, wait or end) and gives its visible text."""
        self.tab.wait_for_selector(f"body[data-kind={kind}]")
        return self.tab.inner_text("body")

    def ending(self):
        self.at("end")
        return self.tab.inner_text("#rest")

    def terms(self):
        self.at("sign")
        names, values = (
            self.tab.locator(f"#rows {tag}").all_inner_texts() for tag in ("dt", "code")
        )
        return dict(zip(names, values, strict=True))

    def notice(self, containing=""):
        return self.tab.locator("#notice:visible", has_text=containing).inner_text()

    def screenshot(self, path, theme="light"):
        self.tab.emulate_media(color_scheme=theme)
        self.tab.screenshot(path=path)

    def shoot(self, name):
        """With SCREENSHOTS set to a folder, saves the page there, dark and light."""
        if folder := os.environ.get("SCREENSHOTS"):
            for theme in ("dark", "light"):
                self.screenshot(Path(folder) / f"{name}-{theme}.png", theme)

    def warnings(self):
        return self.tab.inner_text("#warnings:visible")

    def switch_account(self, wallet, owner):
        wallet.address, wallet.phone = owner.address, Wallet.of(owner).phone
        event = "(detail) => dispatchEvent(new CustomEvent('accountsChanged', { detail }))"
        self.tab.evaluate(event, [owner.address.lower()])

    def pick(self, address):
        return self.step("pair", self.tab.locator("#accounts button", has_text=address).click)

    def hold_up(self, parts):
        """Puts these codes before the camera, and leaves them there."""
        self.camera.show(parts)
        if self.tab.is_visible("#camera:enabled"):
            self.tab.click("#camera")

    def paste(self, parts):
        self.tab.fill("#paste", "\n".join(parts))
        self.tab.press("#paste", "Enter")

    def read_answer(self, phone, fragment=None):
        """The phone's answer to the frames that screenshots of the page catch."""
        self.at("sign")
        decoder, parts, deadline = Decoder(), [], time.monotonic() + PATIENCE_S
        self.tab.wait_for_selector("#code")
        area = self.tab.locator("#paper").bounding_box()
        while time.monotonic() < deadline:
            for text in set(codes_in(self.tab.screenshot(clip=area))) - set(parts):
                parts.append(text)
                # The phone's decoder can need a few more mixed parts than ours.
                if decoder.add(text) and len(parts) % 3 == 0:
                    try:
                        return phone.sign(parts, fragment)
                    except PhoneRefused as refusal:
                        if "before the UR was complete" not in str(refusal):
                            raise
        raise TimeoutError(f"the code on the page gave only {len(parts)} parts")

    def pair_by_camera(self, phone, address=None, refused=False):
        """Picks `address`, or the first account, unless the page knows the owner already."""

        def act():
            picks = self.tab.is_hidden("#expected")
            self.hold_up(phone.sync(fragment=200))
            if picks and not refused:
                self.tab.locator("#accounts button", has_text=address or "0x").first.click()

        return self.step("pair", act, refused)

    def sign_by_camera(self, phone, fragment=None, refused=False):
        return self.step("sign", lambda: self.hold_up(self.read_answer(phone, fragment)), refused)

    def sign_by_paste(self, phone, refused=False):
        return self.step("sign", lambda: self.paste(self.read_answer(phone)), refused)

    def connect_wallet(self, refused=False):
        """Also confirms the account, if the page asks for that."""

        def act():
            turn = self.tab.get_attribute("body", "data-turn")
            with self.tab.expect_response(re.compile("/connect")):
                self.tab.click("#wallets button")
            if not refused:
                offered = self.tab.locator("#accounts button", has_text="Use this account")
                moved_on = self.tab.locator(f'body:not([data-turn="{turn}"])')
                moved_on.or_(offered).first.wait_for()
                if not moved_on.count():
                    offered.click()

        return self.step("pair", act, refused)

    def sign_with_wallet(self, refused=False):
        return self.step("sign", lambda: self.tab.click("#wallets button"), refused)

    def step(self, kind, act, refused=False):
        self.at(kind)
        turn = self.tab.get_attribute("body", "data-turn")
        act()
        if refused:
            return self.tab.inner_text("#notice:not(.calm):visible")
        self.tab.wait_for_selector(f'body:not([data-turn="{turn}"])')
        return None


@contextmanager
def browser(allow_camera=True):
    """One Chromium for several visits. It gives a function like `visit`."""
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        camera = Camera(Path(folder) / "camera.y4m")
        chromium = playwright.chromium.launch(
            executable_path=program("chromium", "chromium-browser", "google-chrome"),
            args=[
                "--use-fake-device-for-media-stream",
                f"--use-file-for-fake-video-capture={camera.path}",
                "--use-fake-ui-for-media-stream" + ("" if allow_camera else "=deny"),
            ],
        )
        # Playwright marks its loop as running on this thread, where the tests between two visits
        # need to run loops of their own.
        loop = asyncio.get_running_loop()

        @contextmanager
        def open_tab(*arguments):
            asyncio._set_running_loop(loop)
            try:
                with _open_tab(chromium, camera, *arguments) as person:
                    yield person
            finally:
                asyncio._set_running_loop(None)

        asyncio._set_running_loop(None)
        try:
            yield open_tab
        finally:
            asyncio._set_running_loop(loop)
            chromium.close()


@contextmanager
def visit(url, wallet=None, allow_camera=True):
    """Also fails if the page throws, breaks its CSP or fetches anything from elsewhere."""
    with browser(allow_camera) as open_tab, open_tab(url, wallet) as person:
        yield person


@contextmanager
def _open_tab(chromium, camera, url, wallet=None, screen=LAPTOP):
    faults = []
    camera.show([])
    with chromium.new_context(viewport=screen) as context:
        tab = context.new_page()
        tab.set_default_timeout(PATIENCE_S * 1000)
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        tab.on("request", lambda sent: sent.url.startswith(url) or faults.append(sent.url))
        if wallet:
            tab.expose_function("testWallet", lambda method, params: wallet.request(method, params))
            tab.add_init_script(_ANNOUNCE)
        tab.goto(url)
        yield Person(tab, camera)
    assert not faults
