"""The `mandate` command as one person uses it: one home, one venue, one password file.

`run` goes through the real entry point in this process, with a cheap seal. `start` is a real
process on a real terminal.
"""

import fcntl
import io
import json
import os
import queue
import re
import select
import struct
import subprocess
import sys
import termios
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

from agentkey.home import Home
from agentkey.seal import UNSAFE_COST_FOR_TESTS, seal_new_key
from cli.main import main
from tests.support.guardians import MANDATE
from tests.support.owner import PASSWORD

LIMITS = (
    *("--network", "testnet", "--markets", "btc eth", "--max-order", "$100"),
    *("--max-leverage", "3x", "--max-daily-orders", "20", "--max-daily-notional", "500"),
    *("--max-loss", "none", "--max-daily-loss", "none", "--max-position-total", "none"),
)
FORMAT_2 = ("--max-loss", "60", "--max-position", "500", "--max-position-total", "1,500")
PATIENCE_S = 90


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def text(self):
        return self.out + self.err


class Paster(io.StringIO):
    """Standard input of someone who signs each typed data that `--via terminal` prints.

    After `patience` signatures they press Ctrl-C.
    """

    def __init__(self, owner, patience=None):
        super().__init__()
        self.owner, self.patience, self.signed = owner, patience, []

    def readline(self):
        if len(self.signed) == self.patience:
            raise KeyboardInterrupt
        shown = sys.stderr.getvalue() + sys.stdout.getvalue()
        data = json.loads(re.findall(r'^\{.*"primaryType".*$', shown, re.MULTILINE)[-1])
        assert data not in self.signed, shown
        self.signed.append(data)
        return signature(self.owner, data) + "\n"


def signature(owner, typed_data):
    return owner.wallet.sign_typed_data(full_message=typed_data).signature.to_0x_hex()


class _Screen(io.TextIOWrapper):
    def __init__(self):
        super().__init__(io.BytesIO(), encoding="utf-8", write_through=True)

    def getvalue(self):
        return self.buffer.getvalue().decode()


def run_here(arguments, environment=(), stdin=b""):
    out, err = _Screen(), _Screen()
    if isinstance(stdin, bytes):
        stdin = io.TextIOWrapper(io.BytesIO(stdin))
    argv = ["mandate", *map(str, arguments)]
    with ExitStack() as stack:
        for patch in (
            mock.patch.multiple(sys, argv=argv, stdin=stdin, stdout=out, stderr=err),
            mock.patch.dict(os.environ, environment),
            mock.patch.object(seal_new_key, "__defaults__", (UNSAFE_COST_FOR_TESTS,)),
            mock.patch("qrcode.QRCode.best_mask_pattern", return_value=2),  # Trying all 8 is slow.
            mock.patch("cli.passwords.harden_process"),  # It would outlast the command.
        ):
            stack.enter_context(patch)
        try:
            main()
        except SystemExit as end:
            return Result(end.code, out.getvalue(), err.getvalue())


class Cli:
    def __init__(self, folder, venue_url):
        folder.mkdir(exist_ok=True)
        self.folder, self.home, self.venue_url = folder, Home(folder / "home"), venue_url
        self.password_file = folder / "password"
        self.password_file.write_text(PASSWORD + "\n")
        self.password = ("--password-file", self.password_file)

    @property
    def environment(self):
        return {"MANDATE_HOME": str(self.home.path), "MANDATE_VENUE_URL": self.venue_url}

    def run(self, *arguments, stdin=b""):
        return run_here(arguments, self.environment, stdin)

    @contextmanager
    def at_page(self, *arguments):
        """Runs the command on a thread. Gives the page's `url`, and afterwards its `result`."""
        from signer.page.server import Page

        urls, run, enter = queue.Queue(), SimpleNamespace(), Page.__enter__

        def tell_url(page):
            urls.put(enter(page).url)
            return page

        def work():
            run.result = self.run(*arguments, "--port", "0")
            urls.put(None)

        # A daemon, since a step that a failed test leaves unanswered never returns.
        thread = threading.Thread(target=work, daemon=True)
        with mock.patch.object(Page, "__enter__", tell_url):
            thread.start()
            run.url = urls.get(timeout=PATIENCE_S)
        assert run.url, run.result.text
        yield run
        thread.join(PATIENCE_S)
        assert not thread.is_alive()

    def ok(self, *arguments, **keywords):
        result = self.run(*arguments, **keywords)
        assert result.status == 0, result.text
        return result

    def json(self, *arguments, **keywords):
        return self.ok(*arguments, "--json", **keywords).json

    def fails(self, code, *arguments, status=1, **keywords):
        """The one line that a failure prints, which has its code and a next step."""
        result = self.run(*arguments, **keywords)
        line = result.err.rstrip("\n").rpartition("\n")[2]
        assert re.fullmatch(f"error: {code}: .+\\. Next: .+", line), result.text
        assert result.status == status
        return line

    def ceremony(self, command, owner, *flags, patience=None):
        """Leads it by pasted signatures. The result's `signed` is what the wallet was asked."""
        paster, password = Paster(owner, patience), self.password * (command != "revoke")
        result = self.run(command, "--via", "terminal", *password, *flags, stdin=paster)
        result.signed = paster.signed
        return result

    def new(self, owner, *flags):
        result = self.ceremony("new", owner, "--owner", owner.address, *LIMITS, *flags)
        assert result.status == 0, result.text
        return result

    def requests(self, command, *flags):
        """The files that `--via files` writes, without their endings."""
        password = self.password * (command != "revoke")
        waiting = self.json(command, "--out", self.folder / "requests", *password, *flags)
        return [self.folder / "requests" / name for name in waiting["missing"]]

    def findings(self):
        """The fix for the gravest finding with each code."""
        found = self.run("status", "--json").json["findings"]
        return {each["code"]: each["fix"] for each in reversed(found)}

    @property
    def terms(self):
        return self.home.require_current().mandate.terms

    def files(self):
        paths = (path for path in self.home.path.rglob("*") if path.is_file())
        return {path.name: path.read_bytes() for path in paths if path.suffix != ".lock"}

    @contextmanager
    def start(self, *arguments, size=(100, 50), real_seal=False, **variables):
        """A real process whose controlling terminal has this many columns and rows."""
        program = [MANDATE] if real_seal else [sys.executable, "-Pc", WITH_CHEAP_SEAL]
        ours, theirs = os.openpty()
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", size[1], size[0], 0, 0))
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("SSH_", "SUDO_"))}
        process = subprocess.Popen(
            [sys.executable, "-Sc", _ON_TERMINAL, *program, *map(str, arguments)],
            stdin=theirs,
            env=inherited | self.environment | variables,
        )
        os.close(theirs)
        try:
            yield Terminal(process, ours)
        finally:
            process.kill()
            process.wait()
            os.close(ours)


WITH_CHEAP_SEAL = (
    "from agentkey import seal; seal.seal_new_key.__defaults__ = (seal.UNSAFE_COST_FOR_TESTS,);"
    " import _agent_mandate; _agent_mandate.main()"
)
# A test run in the background inherits an ignored Ctrl-C, which a terminal would not.
_ON_TERMINAL = (
    "import os, signal, sys; signal.signal(signal.SIGINT, signal.SIG_DFL); os.login_tty(0);"
    " os.execv(sys.argv[1], sys.argv[1:])"
)


class Terminal:
    def __init__(self, process, descriptor):
        self._process, self._descriptor = process, descriptor
        self._bytes, self._read_to = b"", 0

    @property
    def text(self):
        return self._bytes.decode(errors="replace")

    def expect(self, pattern):
        """The next match in what has not been looked at yet."""
        deadline = time.monotonic() + PATIENCE_S
        while not (found := re.compile(pattern, re.DOTALL).search(self.text, self._read_to)):
            assert self._read(deadline), f"no {pattern!r} in: {self.text[-2000:]}"
        self._read_to = found.end()
        return found

    def answer(self, pattern, line):
        self.expect(pattern)
        self.type(line + "\n")

    def type(self, text):
        os.write(self._descriptor, text.encode())

    def page_url(self):
        return self.expect(r"(http://127\.0\.0\.1:\d+/\S+)\s")[1]

    def wait(self):
        deadline = time.monotonic() + PATIENCE_S
        while self._read(deadline):
            pass
        assert "Traceback" not in self.text, self.text
        return self._process.wait(1)

    def _read(self, deadline):
        data = b""
        if select.select([self._descriptor], [], [], max(deadline - time.monotonic(), 0))[0]:
            with suppress(OSError):  # Linux's way to say that the other end is closed.
                data = os.read(self._descriptor, 1 << 16)
        self._bytes += data
        return bool(data)
