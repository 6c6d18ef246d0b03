import shlex
import subprocess
import sys
import time

import pytest
import zxingcpp
from PIL import Image

from signer.offline import SoftwareWallet, read_request
from signer.request import request_ur
from signer.terminal import animate, screens
from signer.ur import Decoder
from tests.signer.rig import LONGEST_MARKETS, ask_for, asks, refusal, terms
from tests.support.outside import PROJECT, program

LONGEST = request_ur(ask_for(terms(markets=LONGEST_MARKETS, fee=True).typed_data()))
ANSWER = SoftwareWallet(b"\1" * 32).answer(read_request(asks()[1].data.to_bytes()))
PROGRAM = """
import sys, termios
from signer import qr, terminal, ur
qr.FRAME_MS = 30
print("before")
try:
    terminal.animate(ur.UR(sys.argv[1], bytes.fromhex(sys.argv[2])), "Scan this, then press Enter.")
    print("read", input())
except KeyboardInterrupt:
    print("stopped")
print("echo", bool(termios.tcgetattr(0)[3] & termios.ECHO))
input()
"""


class Terminal:
    def __init__(self, folder):
        self._tmux = [program("tmux"), "-u", "-f", "/dev/null", "-S", "socket"]
        self._folder = folder

    def run(self, *words):
        return subprocess.check_output([*self._tmux, *words], cwd=self._folder, encoding="utf-8")

    def start(self, ur, columns, rows):
        command = shlex.join([sys.executable, "-c", PROGRAM, ur.type, ur.cbor.hex()])
        self.run("new-session", "-d", "-c", PROJECT, "-x", str(columns), "-y", str(rows), command)

    def wait_for(self, text):
        for _ in range(600):
            if text in (screen := self.run("capture-pane", "-p")):
                return screen
            time.sleep(0.05)
        pytest.fail(f"{text!r} never appeared in:\n{screen}")

    def scan(self):
        decoder = Decoder()
        while True:
            for code in zxingcpp.read_barcodes(seen(self.wait_for("█"))):
                if ur := decoder.add(code.text):
                    return ur
            time.sleep(0.02)


def seen(screen):
    picture = Image.new("L", (200, 200), 255)
    for row, line in enumerate(screen.splitlines()):
        for column, char in enumerate(line):
            for half, dark in enumerate(("▀█", "▄█")):
                if char in dark:
                    picture.putpixel((column, 2 * row + half), 0)
    return picture.resize((600, 600), Image.Resampling.NEAREST)


@pytest.fixture
def terminal(tmp_path):
    terminal = Terminal(tmp_path)
    yield terminal
    terminal.run("kill-session")


def test_the_longest_mandate_is_readable_at_80_by_24_and_a_paste_is_kept(terminal):
    terminal.start(LONGEST, 80, 24)
    assert terminal.scan() == LONGEST
    assert "Scan this, then press Enter." in terminal.wait_for("█")
    assert "\x1b[38;5;16m\x1b[48;5;231m" in terminal.run("capture-pane", "-p", "-e")
    terminal.run("send-keys", "pasted", "Enter")
    assert terminal.wait_for("echo").split() == ["before", "read", "pasted", "echo", "True"]


def test_a_still_code_follows_the_window_and_ctrl_c_restores_it(terminal):
    terminal.start(ANSWER, 100, 40)
    assert terminal.scan() == ANSWER
    terminal.run("resize-window", "-x", "80", "-y", "10")
    terminal.wait_for("the terminal has 80x10")
    terminal.run("resize-window", "-x", "80", "-y", "24")
    assert terminal.scan() == ANSWER
    terminal.run("send-keys", "C-c")
    assert terminal.wait_for("echo").split() == ["before", "stopped", "echo", "True"]
    assert terminal.run("display", "-p", "#{cursor_flag}#{alternate_on}").strip() == "10"


@pytest.mark.parametrize("size", [(80, 23), (44, 60), (0, 0)])
def test_a_small_terminal_is_told_what_it_needs(size):
    error = refusal(screens, LONGEST, "", *size)
    assert error.code == "terminal-too-small"
    assert "45 columns and 24 rows" in error.message


def test_no_terminal(capsys):
    assert refusal(animate, ANSWER, "").code == "no-terminal"
    assert capsys.readouterr().err == ""
