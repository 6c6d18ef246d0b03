"""The real command, with a person at its page in headless Chromium.

With SCREENSHOTS set to a folder, each step is saved there, light and dark.
"""

import socket

import pytest

from tests.owner.rig import FEE, later
from tests.support.browser import Wallet
from tests.support.browser import visit as visit_in_new_browser
from tests.support.cli import FORMAT_2, LIMITS
from tests.support.owner import PASSWORD
from tests.support.phone import OTHER_OWNER, OWNER, Phone, viem_accepts


def assert_done(cli, person, terminal, listed):
    assert "The venue lists agent" in person.ending()
    assert terminal.wait() == 0
    assert listed(OWNER) == [cli.terms.agent]
    cli.ok("export", "--out", file := cli.folder / "mandate.json")
    assert cli.json("verify", file)["valid"]
    assert viem_accepts(file, OWNER)


def test_pairing_and_a_whole_ceremony_by_camera(cli, listed, visit):
    phone, flags = Phone(), (*LIMITS, *FORMAT_2, "--port", "0")
    with cli.start("new", *flags) as terminal, visit(terminal.page_url()) as person:
        person.at("pair")
        person.shoot("1-pair")
        person.pair_by_camera(phone, OWNER)
        terminal.answer("Choose a password.*: ", PASSWORD)
        assert "password in the terminal" in person.at("wait")
        person.shoot("2-password")
        terminal.answer("Type it again: ", PASSWORD)
        terminal.answer("Go on to the wallet", "y")
        shown = person.terms()
        person.hold_up([])
        answer = person.read_answer(phone)
        assert shown == {name: str(value) for name, value in phone.shown["message"].items()}
        assert shown["maxLoss"] == "close out at 60 USD lost"
        person.shoot("3-mandate")
        person.step("sign", lambda: person.hold_up(answer))
        assert "ignored" in person.notice("still the answer")
        person.shoot("4-approval")
        person.sign_by_camera(phone)
        assert_done(cli, person, terminal, listed)
        person.shoot("5-done")
    assert "ssh " not in terminal.text


@pytest.mark.parametrize("chain_id", [1, pytest.param(42161, marks=pytest.mark.soak)])
def test_a_whole_ceremony_with_a_browser_wallet(cli, listed, chain_id):
    wallet, flags = (
        Wallet(chain_id),
        (*LIMITS, *FORMAT_2, *FEE, *cli.password, "--yes", "--port", "0"),
    )
    with (
        cli.start("new", *flags) as terminal,
        visit_in_new_browser(terminal.page_url(), wallet, allow_camera=False) as person,
    ):
        notice = person.step("pair", lambda: person.hold_up([]), refused=True)
        assert "refused the camera" in notice
        assert "paste" in notice
        person.shoot("6-no-camera")
        person.connect_wallet()
        wallet.address = OTHER_OWNER
        assert "Switch to the owner's account" in person.sign_with_wallet(refused=True)
        person.shoot("7-wrong-account")
        wallet.address, wallet.rejects = OWNER, True
        assert "rejected in Test Wallet" in person.sign_with_wallet(refused=True)
        wallet.rejects = False
        for _ in range(3):
            person.sign_with_wallet()
        assert_done(cli, person, terminal, listed)
    assert [data["domain"]["chainId"] for data in wallet.signed] == [chain_id] * 3


@pytest.mark.soak
def test_pair_amend_rotate_and_revoke_all_use_the_page(cli, other, listed, visit):
    def at_page(computer, *arguments, connects=False, signatures=0, shows=None):
        with (
            computer.start(*arguments, "--port", "0") as terminal,
            visit(terminal.page_url(), Wallet(1)) as person,
        ):
            if connects:
                person.connect_wallet()
            if shows:
                assert shows in person.at("sign")
                person.shoot(f"9-{arguments[0]}")
            for _ in range(signatures):
                person.sign_with_wallet()
            ending = person.ending()
            assert terminal.wait() == 0
        return ending

    quietly = (*cli.password, "--yes")
    assert OWNER in at_page(cli, "pair", connects=True)
    at_page(cli, "new", *LIMITS, *quietly, signatures=2)
    amend = ("amend", "--max-order", "200", "--max-leverage", "2", *quietly)
    assert "Amended" in at_page(cli, *amend, signatures=1, shows="WIDER maxOrder: 100 USD → 200")
    assert at_page(cli, "rotate", *quietly, signatures=2).count(listed(OWNER)[0]) == 1
    revoke = ("revoke", "--network", "testnet", "--yes")
    assert "Revoked" in at_page(other, *revoke, connects=True, signatures=1, shows="revocation")
    assert listed(OWNER) == []


@pytest.mark.soak
def test_an_approval_that_grew_old_is_named_on_the_page_and_in_the_terminal(cli, venue, visit):
    flags = ("--owner", OWNER, *LIMITS, *cli.password, "--yes", "--port", "0")
    with cli.start("new", *flags) as terminal, visit(terminal.page_url(), Wallet()) as person:
        person.sign_with_wallet()
        with later(venue, 2.1):
            person.sign_with_wallet()
        for text in (person.ending(), terminal.expect("error: approval-too-old.*\n")[0]):
            assert "two days" in text
            assert "--restart" in text
        person.shoot("8-too-old")
        assert terminal.wait() == 1


def test_a_busy_port_is_named_and_the_ceremony_goes_on_without_it(cli, owner):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        flags = ("--owner", owner.address, *LIMITS, *cli.password, "--port", port)
        line = cli.fails("port-busy", "new", *flags)
    assert f"port {port}" in line
    assert "--port" in line
    cli.new(owner)


def test_over_ssh_the_tunnel_is_spelled_out(cli):
    session = {"SSH_CONNECTION": "127.0.0.1 50000 127.0.0.2 2222", "LOGNAME": "trader"}
    with cli.start("pair", "--port", "0", **session) as terminal:
        port = terminal.page_url().split(":")[2].partition("/")[0]
        terminal.expect(f"ssh -N -L {port}:127.0.0.1:{port} -p 2222 trader@127.0.0.2")
        terminal.type("\x03")
        assert terminal.wait() == 130
