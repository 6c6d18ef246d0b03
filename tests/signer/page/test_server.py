import json
import signal
import socket
import subprocess
import sys
from dataclasses import replace
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from signer.offline import OfflineRequest, SoftwareWallet
from signer.page.server import Page
from signer.pairing import accounts_in
from signer.sources import MAX_FILE_BYTES
from tests.signer.page.rig import begin
from tests.signer.rig import asks, plain_parts, refusal
from tests.support.outside import PROJECT
from tests.support.phone import OWNER

WALLET = SoftwareWallet(b"\1" * 32)
[ACCOUNT] = accounts_in([WALLET.sync_ur()])
ASK = asks(ACCOUNT)[1]


class Client:
    def __init__(self, url):
        self.url = urlsplit(url)
        self.turn = None

    def send(self, method, path, body=None, headers=()):
        usual = {"Origin": f"http://{self.url.netloc}", "X-Browser-Key": "k" * 32}
        sent = {name: value for name, value in (usual | dict(headers)).items() if value}
        connection = HTTPConnection(self.url.netloc, timeout=30)
        connection.request(method, path, body, sent)
        response = connection.getresponse()
        response.body = response.read()
        connection.close()
        return response

    def post(self, action, value, headers=()):
        body = value if isinstance(value, bytes) else json.dumps(value)
        path = f"{self.url.path}{action}?turn={self.turn}"
        return json.loads(self.send("POST", path, body, headers).body)

    def refused(self, action, value, headers=()):
        return self.post(action, value, headers)["error"]["code"]

    def at(self, kind):
        view = self.post("state", -1)
        while view["kind"] != kind:
            view = self.post("state", view["revision"])
        self.turn = view["turn"]
        return view


@pytest.fixture
def page():
    with Page(0) as page:
        yield page
        client = Client(page.url)
        client.post("state", -1)
        begin(client.at, "end")  # Or closing would wait for a browser to fetch the last screen.


@pytest.fixture
def client(page):
    return Client(page.url)


def signature(chain_id=42161, wallet=WALLET):
    return wallet.sign(OfflineRequest(replace(ASK.data, chain_id=chain_id), None, None)).hex()


def test_files_come_only_from_the_secret_address_and_under_the_policy(client):
    home = client.url.path
    statuses = {home: 200, home + "page.js": 200, home + "../gate.py": 404, "/": 403, "/x/": 403}
    for path, status in statuses.items():
        response = client.send("GET", path, headers={"Origin": None})
        assert response.status == status
        assert response.headers["Content-Security-Policy"].startswith("default-src 'none';")
        assert home.strip("/").encode() not in response.body
    assert client.send("GET", home, headers={"Host": "rebound.test", "Origin": None}).status == 403


def test_only_the_page_itself_can_claim_the_address_and_only_once(client):
    rebound = f"rebound.test:{client.url.port}"
    for headers in (
        {"Origin": None},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": rebound, "Origin": f"http://{rebound}"},
    ):
        assert (
            client.refused("state", -1, {"X-Browser-Key": "x" * 32} | headers) == "foreign-origin"
        )
    assert client.refused("state", -1, {"X-Browser-Key": None}) == "address-used"
    assert client.at("wait")["title"] == "Getting ready"
    for key in ("x" * 32, "é" * 32, None):
        assert client.refused("state", -1, {"X-Browser-Key": key}) == "address-used"


def test_bad_answers_leave_the_step_open(page, client, tmp_path):
    signed = begin(page.sign, ASK, 1, 1)
    client.at("sign")
    (tmp_path / "answer").write_text(signature())
    wallet = {"accounts": [WALLET.address], "chainId": 1}
    stranger = signature(wallet=SoftwareWallet.random())
    for action, value, code in [
        ("upload", str(tmp_path / "answer").encode(), "bad-source"),
        ("upload", stranger.encode(), "wrong-signer"),
        ("upload", bytes(MAX_FILE_BYTES + 1), "too-large"),
        ("camera", bytes(5_000_000), "too-large"),
        ("code", b" " * 20_000, "too-large"),
        ("code", {"fragment": 0, "shown": 0}, "malformed"),
        ("code", b'{"a":' + b"[" * 15_000, "malformed"),
        ("pick", WALLET.address, "malformed"),
        ("typed-data", wallet | {"chainId": 2**53}, "malformed"),
        ("typed-data", wallet | {"accounts": []}, "malformed"),
        ("typed-data", wallet | {"accounts": [OWNER]}, "wrong-account"),
        ("signature", wallet | {"signature": signature(42161)}, "wrong-signer"),
        ("signature", wallet | {"signature": "0x" + "ab" * 200}, "bad-signature"),
    ]:
        assert client.refused(action, value) == code
    assert not signed.done()
    client.post("signature", wallet | {"signature": signature(1)})
    assert (signed.result().data.chain_id, signed.result().signer()) == (1, WALLET.address)


def test_a_late_request_cannot_land_on_the_next_step(page, client):
    paired = begin(page.pair)
    client.at("pair")
    client.post("connect", {"accounts": [OWNER.lower()]})
    assert paired.result() == OWNER
    begin(page.pair)
    late, _ = client.turn, client.at("pair")
    client.turn = late
    assert client.refused("connect", {"accounts": [OWNER]}) == "step-over"


def test_pairing_takes_only_an_offered_account_and_only_the_owner(page, client):
    sync = plain_parts(WALLET.sync_ur())[0].encode()
    paired = begin(page.pair)
    client.at("pair")
    client.post("upload", sync)
    assert client.refused("pick", OWNER) == "no-account"
    client.post("pick", WALLET.address)
    assert paired.result() == ACCOUNT
    begin(page.pair, OWNER)
    client.at("pair")
    assert WALLET.address in client.post("upload", sync)["error"]["message"]


def test_a_busy_port_names_the_option_and_a_closed_page_frees_its_own():
    with Page(0) as first:
        error = refusal(Page(first.port).__enter__)
    assert (error.code, "--port" in error.hint) == ("port-busy", True)
    socket.create_server(("127.0.0.1", first.port)).close()


def test_ctrl_c_ends_a_step_and_the_browser_is_told():
    program = """
import signal
from signer.page.server import Page
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    with Page(0) as page:
        print(page.url, flush=True)
        page.pair()
except KeyboardInterrupt:
    print("interrupted")
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = subprocess.Popen([sys.executable, "-c", program], cwd=PROJECT, **pipes)
    try:
        client = Client(command.stdout.readline().strip())
        client.at("pair")
        command.send_signal(signal.SIGINT)
        last = client.at("end")
        assert (last["title"], last["ok"]) == ("Stopped", False)
        assert command.communicate() == ("interrupted\n", "")
    finally:
        command.kill()
