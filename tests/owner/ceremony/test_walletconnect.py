"""Ceremonies with a phone wallet, against Reown's wallet library."""

import json
import re
import socket
from unittest import mock

import pytest
from PIL import Image

from owner.ceremony.phone import PROJECT
from signer.pictures import codes_in
from signer.walletconnect import session
from signer.walletconnect.messages import Grant
from signer.walletconnect.relay import MAX_MESSAGE_BYTES
from tests.owner.rig import FEE
from tests.support.browser import PHONE_SCREEN, Wallet
from tests.support.cli import LIMITS
from tests.support.trading import eventually
from tests.support.walletconnect import URI, PhoneApp

VIA = ("--via", "walletconnect")


@pytest.fixture(scope="module")
def app():
    with PhoneApp() as app:
        yield app


@pytest.fixture(autouse=True)
def loopback_relay(app, monkeypatch):
    for name, value in app.environment.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def new(cli, app):
    return ("new", *VIA, "--owner", app.address, *LIMITS, *cli.password)


def read_code(text, path):
    rows = re.findall(r"^[ ▄▀█]{50,}$", text, re.MULTILINE)
    dark = [[cell in inked for cell in row] for row in rows for inked in ("▀█", "▄█")]
    picture = Image.new("L", (len(dark[0]), len(dark)))
    picture.putdata([0 if module else 255 for row in dark for module in row])
    picture.resize((picture.width * 4, picture.height * 4), Image.NEAREST).save(path)
    return codes_in(path.read_bytes())


def test_new_amend_rotate_and_revoke(cli, other, app, listed, monkeypatch):
    def lead(computer, *arguments):
        with app.scanning():
            result = computer.ok(*arguments, *VIA)
        app.await_end()
        return result

    first = lead(cli, "new", *LIMITS, *FEE, *cli.password)
    assert read_code(first.err, cli.folder / "code.png") == re.findall(URI, first.out)
    assert "never with a real phone" in " ".join(first.out.split())
    assert app.address in first.err
    assert listed(app.address) == [old := cli.terms.agent]
    with mock.patch.dict("os.environ", MANDATE_PROJECT_ID=""):  # The home remembers it.
        lead(cli, "amend", "--max-order", "50")
    assert cli.terms.limits.max_order_usd == 50
    lead(cli, "rotate", *cli.password)
    assert listed(app.address) == [cli.terms.agent] != [old]
    assert "Revoked." in lead(other, "revoke", "--network", "testnet", "--yes").out
    assert listed(app.address) == []


def test_whoever_scans_is_the_owner_only_once_confirmed(cli, app):
    with app.scanning(), mock.patch("cli.context.has_tty", return_value=True):
        result = cli.ok("pair", *VIA, stdin=b"n\ny\n")
    assert result.err.count(f"Is {app.address} the owner's account?") == 2
    assert len(set(re.findall(URI, result.out))) == 2
    assert f"Paired with {app.address}" in result.out


def test_a_wallet_with_only_chain_1_signs_for_that_chain(cli, app, new, listed):
    with app.scanning("mainnet-only"):
        cli.ok(*new)
    assert cli.home.require_current().mandate.approval.data.chain_id == 1
    assert listed(app.address) == [cli.terms.agent]


@pytest.mark.parametrize(
    ("mode", "code"),
    [
        ("reject-session", "wallet-refused"),
        ("reject-request", "wallet-refused"),
        ("hang-up", "wallet-hung-up"),
    ],
)
def test_a_refusal_or_a_hang_up_leaves_the_ceremony_saved(cli, app, new, listed, mode, code):
    asked = app.relay.log.count(request := ("irn_publish", 1108, session.SIGN_S))
    with app.scanning(mode):
        cli.fails(code, *new)
    assert app.relay.log.count(request) - asked == (mode != "reject-session")
    assert cli.findings() == {"setup-needed": "mandate new"}
    assert listed(app.address) == []


def test_an_answer_given_while_the_socket_was_down_is_collected(cli, app, new, listed):
    dropped = []

    async def drop(socket):
        dropped.append(await socket.close())

    with app.scanning(), app.after_request(drop):
        cli.ok(*new)
    assert dropped == [True]
    assert listed(app.address) == [cli.terms.agent]


def test_the_wrong_account_is_named_and_asked_for_nothing(live, app, owner, listed):
    asked = [tag for _, tag, _ in app.relay.log].count(1108)
    with app.scanning():
        line = live.fails("wrong-account", "revoke", *VIA)
    app.await_end()
    assert f"offers {app.address}, but the owner is {owner.address}" in line
    assert "still live" in line
    assert [tag for _, tag, _ in app.relay.log].count(1108) == asked


def test_a_signature_of_other_data_is_refused(cli, app, new):
    ask_on_chain = session.Session._ask_on_chain

    def for_another_chain(self, ask):
        return ask_on_chain(self, ask.on_chain(1 if ask.data.chain_id != 1 else 42161))

    with app.scanning(), mock.patch.object(session.Session, "_ask_on_chain", for_another_chain):
        cli.fails("wrong-signer", *new)


@pytest.mark.parametrize("failures", [1, 2])
def test_a_wallet_that_fails_on_one_chain_is_asked_on_one_more(cli, app, new, listed, failures):
    request, chains = session.Session._request, []

    def misaddressed(self, topic, method, params):
        if method == "wc_sessionRequest":
            chains.append(params["chainId"])
            if len(chains) <= failures:  # The wallet answers a mismatch with an error of its own.
                (other,) = {"eip155:1", "eip155:42161"} - {params["chainId"]}
                params = params | {"chainId": other}
        return request(self, topic, method, params)

    with app.scanning(), mock.patch.object(session.Session, "_request", misaddressed):
        if failures == 1:
            cli.ok(*new)
            assert listed(app.address) == [cli.terms.agent]
        else:
            assert "switch the wallet" in cli.fails("wallet-error", *new)
            assert len(chains) == 2
    assert chains[0] != chains[1]


@pytest.mark.parametrize("way", ["HTTP 401", "unauthorized", "Project not found"])
def test_a_relay_that_refuses_us_points_to_the_project_id(cli, app, new, way, monkeypatch):
    async def answer(who, socket, call):
        if way == "unauthorized":
            await socket.close(code=3000)
        else:
            await socket.send_json({"id": call["id"], "error": {"message": way}})

    if way == "HTTP 401":  # The stand-in relay accepts any project id, but checks the token.
        monkeypatch.setattr("signer.walletconnect.relay.relay_token", lambda *_: "no-token")
    with app.answering_us(answer):
        line = cli.fails("relay-refused", *new)
    assert way in line and "--project-id" in line
    assert cli.findings() == {"setup-needed": "mandate new"}


def delivery(**data):
    return json.dumps({"id": 1, "method": "irn_subscription", "params": {"data": data}})


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (lambda topic: "<html>", "not JSON-RPC"),
        (lambda topic: '{"id": 1, "result": ' + "[" * 100_000, "not JSON-RPC"),
        (lambda topic: " " * (MAX_MESSAGE_BYTES + 1), "larger than 256 KiB"),
        (lambda topic: delivery(topic=topic), "malformed field"),
        (lambda topic: delivery(topic=topic, message="é"), "not sealed"),
        (lambda topic: delivery(topic=topic, message="A" * 80), "not sealed"),
    ],
    ids=range(6),
)
def test_a_bad_relay_message_is_a_clear_error(cli, app, new, frame, cause):
    async def answer(who, socket, call):
        await socket.send_str(frame(call["params"]["topic"]))

    with app.answering_us(answer):
        assert cause in cli.fails("bad-relay-message", *new)
    assert cli.findings() == {"setup-needed": "mandate new"}


def test_a_code_that_nobody_scans_expires(cli, new):
    with mock.patch.object(session, "SCAN_S", 0.05):
        assert "no wallet connected" in cli.fails("no-answer", *new)


def test_missing_or_mistyped_settings_are_named(cli, new, monkeypatch):
    monkeypatch.delenv("MANDATE_PROJECT_ID")
    line = cli.fails("no-project-id", *new)
    assert "dashboard.reown.com" in line
    assert "--project-id" in line
    cli.fails("bad-project-id", *new, "--project-id", "ab" * 32)
    assert cli.files() == {}
    cli.home.path.mkdir(mode=0o700, exist_ok=True)
    stored = '{"format": "agent-mandate-walletconnect/1", "projectId": "test"}'
    (cli.home.path / PROJECT).write_text(stored)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        monkeypatch.setenv("MANDATE_RELAY_URL", f"http://127.0.0.1:{port}")
        cli.fails("bad-relay-url", *new)
        monkeypatch.setenv("MANDATE_RELAY_URL", f"ws://127.0.0.1:{port}")
        cli.fails("relay-unreachable", *new)


def test_the_page_offers_a_phone_wallet(cli, app, listed, visit):
    with cli.at_page("new", *LIMITS, *cli.password) as run, visit(run.url) as person:
        for mode in ("reject-session", "sign"):
            person.at("pair")
            person.tab.click("#phone")
            [uri] = codes_in(person.tab.locator("#invitation .paper").screenshot())
            person.shoot("phone-code")
            app.scan(uri, mode)
            if mode != "sign":
                assert "refused to connect" in person.notice()
        person.pick(app.address)
        for _ in range(2):
            person.at("sign")
            assert person.tab.is_hidden("#request")
            person.step("sign", lambda: person.tab.click("text=Sign on your phone"))
        assert "The venue lists agent" in person.ending()
    app.await_end()
    assert listed(app.address) == [cli.terms.agent]

    amend = ("amend", "--max-order", "50")
    with cli.at_page(*amend) as run, visit(run.url, Wallet(), PHONE_SCREEN) as person:
        person.at("sign")
        person.shoot("phone-first")
        phone, other = (person.tab.wait_for_selector(b) for b in ("#phone", "#wallets button"))
        assert phone.bounding_box()["y"] < other.bounding_box()["y"]
        assert person.tab.locator("#extension .primary").all_inner_texts() == [phone.inner_text()]

        def asked():
            return [tag for _, tag, _ in app.relay.log].count(1108)

        def ask_a_phone_that_is(mode):
            before = asked()
            phone.click()
            person.tab.wait_for_selector("#invitation")
            app.scan(person.tab.text_content("#uri"), mode)
            eventually(lambda: asked() > before)
            return asked()

        ask_a_phone_that_is("silent")
        person.tab.wait_for_selector("#again")
        person.shoot("phone-silent")
        person.tab.click("#cancel")
        app.await_end()
        once = ask_a_phone_that_is("late")
        person.tab.click("#again")
        eventually(lambda: asked() == once + 1)
        app.change_mode("sign")
        assert "Amended" in person.ending()


def test_a_wallet_may_grant_each_chain_by_itself(cli, app, new, listed):
    with app.scanning("by-chain"):
        cli.ok(*new)
    assert listed(app.address) == [cli.terms.agent]


def test_only_the_chains_that_may_sign_are_offered(owner):
    def part(chain, *methods, **more):
        return {"accounts": [f"eip155:{chain}:{owner.address}"], "methods": [*methods], **more}

    namespaces = {
        "solana": {"accounts": ["solana:5eykt4:abc"], "methods": ["sign"]},
        "eip155": part(1, "sign", chains=["eip155:1", "eip155:999"]),
        "eip155:999": part(999),
        "eip155:10": part(10, "send"),
        "eip155:0": part(0, "sign"),
    }
    assert Grant(namespaces).accounts_for("sign") == [(1, owner.address), (999, owner.address)]
