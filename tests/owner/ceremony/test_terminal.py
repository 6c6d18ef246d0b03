"""The real command on a real terminal."""

import json
import re
from unittest import mock

from PIL import Image

from agentkey.seal import STANDARD_COST
from signer.pictures import codes_in
from tests.owner.rig import BUILDER, FEE
from tests.signer.rig import picture_of
from tests.support.cli import LIMITS, signature
from tests.support.owner import PASSWORD
from tests.support.phone import OWNER, Phone, PhoneRefused

FRAME = r"\x1b\[38;5;16;48;5;231m(.*?)\x1b\[0m"


def photograph(frame, path):
    rows = re.split(r"\x1b\[\d+;1H", frame)[1:]
    dark = [[cell in inked for cell in row] for row in rows for inked in ("▀█", "▄█")]
    picture = Image.new("L", (len(dark[0]), len(dark)))
    picture.putdata([0 if module else 255 for row in dark for module in row])
    picture.resize((picture.width * 4, picture.height * 4), Image.NEAREST).save(path)
    return codes_in(path.read_bytes())


def scan_and_sign(terminal, phone, folder):
    parts = []
    while True:
        parts += photograph(terminal.expect(FRAME)[1], folder / "screen.png")
        if len(parts) % int(parts[0].split("/")[1].partition("-")[2]) == 0:
            try:
                return phone.sign(parts, fragment=60)
            except PhoneRefused:
                assert len(parts) < 100


def test_a_first_ceremony_asks_for_everything_and_goes_on_after_ctrl_c(cli, listed):
    phone = Phone()
    picture_of(*phone.sync()).save(photo := cli.folder / "sync code.png")
    with cli.start("new", "--via", "terminal", "--max-slippage", "6", real_seal=True) as terminal:
        terminal.answer("Network", "Testnet")
        terminal.answer("Markets", "btcc")
        terminal.answer("BTC.*Markets", "btc eth")
        terminal.answer("Loss at which", "none")
        terminal.answer("Largest single", "1,5")
        terminal.answer("Largest single", "$100")
        terminal.answer("leverage", "3x")
        terminal.answer("Most openings", "20")
        terminal.answer("Most USD", "1,000")
        terminal.answer("sync code", f"'{photo}' ")
        terminal.answer("Which account", "")
        terminal.answer("Choose a password.*: ", "short")
        terminal.answer("Choose a password.*: ", PASSWORD)
        terminal.answer("Type it again: ", PASSWORD + "!")
        terminal.answer("differ.*Choose a password.*: ", PASSWORD)
        terminal.answer("Type it again: ", PASSWORD)
        terminal.answer("This takes 2 signatures.*Go on", "")
        terminal.type("\n".join(scan_and_sign(terminal, phone, cli.folder)) + "\n")
        assert phone.shown["message"]["maxDailyNotional"] == "1000 USD filled or open"
        terminal.expect("Signature 2 of 2.*?" + FRAME)
        terminal.type("\x03")
        assert terminal.wait() == 130
        assert "\x1b[?1049l" in terminal.text.rpartition("\x1b[?1049h")[2]  # The screen is back.
        assert PASSWORD not in terminal.text

    with cli.start("new", "--via", "terminal", "--yes") as terminal:
        terminal.expect("1 already in")
        terminal.type("\n".join(scan_and_sign(terminal, phone, cli.folder)) + "\n")
        assert terminal.wait() == 0
    assert listed(OWNER) == [phone.shown["message"]["agentAddress"]] == [cli.terms.agent]
    assert cli.home.require_current().key.argon2id == STANDARD_COST


def test_enter_goes_between_the_code_and_the_text(live, owner):
    with live.start("amend", "--max-order", "50", "--via", "terminal", "--yes") as terminal:
        data = json.loads(terminal.expect(r'(\{"[^\r]*)\r')[1])
        terminal.answer(FRAME, "")
        terminal.answer("press Enter to see the code", "nonsense")
        terminal.expect("bad-source.*press Enter to see the code")
        assert terminal.text.count("\x1b[?1049h") == 1
        terminal.type("\n")
        terminal.answer(FRAME, signature(owner, data))
        assert terminal.wait() == 0
    assert live.terms.limits.max_order_usd == 50


def test_a_revocation_asks_what_to_end_and_a_small_terminal_still_serves(cli, other, owner, listed):
    cli.new(owner, *FEE)
    flags = ("--owner", owner.address, "--via", "terminal")
    with other.start("revoke", *flags, size=(30, 10)) as terminal:
        terminal.answer("Network", "testnet")
        terminal.answer(f"{cli.terms.agent[2:].lower()}|{cli.terms.agent}", "")
        terminal.answer("Name of the agent", cli.home.identity().agent_name)
        terminal.answer(f"{BUILDER} may still charge", "y")
        for _ in range(2):
            sign_in_a_small_terminal(terminal, owner)
        assert terminal.wait() == 0
        assert "approval is withdrawn" in terminal.text
    assert listed() == []


def test_declined_terms_leave_no_ceremony(cli, owner):
    cli.ceremony("new", owner, "--owner", owner.address, *LIMITS, patience=0)
    with cli.start("new", "--via", "terminal") as terminal:
        terminal.answer("Go on", "n")
        assert terminal.wait() == 1
    assert cli.findings() == {"setup-needed": "mandate new"}


def sign_in_a_small_terminal(terminal, owner):
    data = json.loads(terminal.expect(r'(\{"[^\r]*)\r')[1])
    terminal.answer("terminal-too-small", signature(owner, data))


def test_a_revocation_names_the_positions_and_offers_to_close_them(live, owner, venue, listed):
    venue.sdk(owner.secret).market_open("BTC", True, 0.05)
    stopped = live.ceremony("revoke", owner, patience=0)
    assert "long 0.05 BTC worth 5,000.00 USD" in stopped.out
    assert "run `mandate flatten`" in stopped.out
    assert "still live" in stopped.err
    with live.start("revoke", "--via", "terminal", size=(30, 10)) as terminal:
        terminal.answer("long 0.05 BTC.*`mandate flatten` first", "y")
        terminal.answer("Password", PASSWORD)
        terminal.expect("Flat")
        sign_in_a_small_terminal(terminal, owner)
        assert terminal.wait() == 0
    assert venue.info("clearinghouseState", user=owner.address)["assetPositions"] == []
    assert listed() == []


def test_the_account_is_confirmed_and_can_be_changed(cli, venue):
    sync = " ".join(Phone().sync())
    empty, wrong, right = (a["address"] for a in cli.json("pair", sync, "--list")["accounts"][:3])
    venue.control(balances={empty: "0"})
    cli.ok("pair", sync)
    flags = ("new", "--via", "terminal", *LIMITS, *cli.password)
    assert "`mandate pair` or --owner" in cli.fails("unfunded", *flags)
    typed = ["y", "y", sync, "1", "a", sync, "2", "n"]
    with mock.patch("cli.context.has_tty", return_value=True):
        result = cli.run(*flags, stdin="\n".join(typed).encode() + b"\n")
    steps = (f"Is {empty}", "has no funds", f"as {wrong}", f"as {right}", "declined")
    assert re.search(".*".join(steps), result.err, re.DOTALL), result.text
    assert cli.home.identity().owner == right
