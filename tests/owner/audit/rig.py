"""An account traded through a real guardian, its exports, and ways to forge them."""

import io
import json
import sys
import uuid
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from unittest.mock import patch

import msgspec
import pytest

from agentkey.clients import add_client
from agentkey.home import read_grant
from agentkey.key import random_secret
from cli.main import main
from journal.entries import GENESIS, link
from journal.reading import export_line
from mandate.terms import DAY_MS
from tests.support.guardians import call, guardian_thread, sdk
from tests.support.owner import Owner, limits

GTC = {"limit": {"tif": "Gtc"}}
HOUR_MS = 3_600_000


def run(*arguments):
    """The command line in this process: its exit status and all that it printed."""
    out = io.TextIOWrapper(io.BytesIO(), write_through=True)
    argv = ["mandate", *map(str, arguments)]
    with (
        patch.object(sys, "argv", argv),
        redirect_stdout(out),
        redirect_stderr(out),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return ended.value.code, out.buffer.getvalue().decode()


def entries_of(journal):
    return [json.loads(line)["entry"] for line in journal.read_text().splitlines()]


def write_chain(path, entries):
    """What a forger can always do: give any entries a sound chain."""
    head = GENESIS
    with path.open("wb") as file:
        for seq, entry in enumerate(entries, 1):
            body = msgspec.json.encode(entry(head) if callable(entry) else entry)
            head = link(head, body)
            file.write(export_line((seq, head, body)))
    return path


class Trading:
    def __init__(self, venue, folder, *, days_ago=0, **terms):
        self.venue, self.folder, self.owner = venue, folder, Owner()
        # At noon, so that no test meets a midnight that it did not ask for.
        venue.control(advanceMs=12 * HOUR_MS - self.now_ms() % DAY_MS - days_ago * DAY_MS)
        self.address = self.owner.address
        self.account = terms.get("account", self.address)
        if self.account != self.address:
            venue.control(subAccounts={self.account: self.address})
        self.raw_key, terms["nonce"] = random_secret(), self.now_ms()
        with patch("agentkey.seal.random_secret", return_value=self.raw_key):
            self.home = self.owner.make_home(folder / "home", venue.url, **terms)
        self.secrets = {name: add_client(self.home, name) for name in ("bot", "agent")}
        self.url = None

    def now_ms(self):
        return self.venue.control()["time"]

    @contextmanager
    def guarded(self):
        with guardian_thread(self.home) as self.url:
            yield
        self.url = None

    def advance(self, ms):
        """Only while no guardian runs, or its clock would have to catch up."""
        assert self.url is None
        self.venue.control(advanceMs=ms)

    def api(self, path, body, method="POST"):
        key = str(uuid.uuid4())
        return call(self.url, method, path, body, secret=self.secrets["agent"], key=key)

    def order(self, expect=200, **fields):
        status, answer = self.api("/v1/orders", {"market": "BTC", "side": "buy", **fields})
        assert status == expect, answer
        return answer

    def bot(self):
        return sdk(self.url, self.secrets["bot"], self.address)

    def thief(self):
        """The official SDK with the raw first key, straight at the practice venue."""
        vault = None if self.account == self.address else self.account
        return self.venue.sdk(self.raw_key, self.address, vault)

    def wallet(self):
        return self.venue.sdk(self.owner.secret)

    def amend(self, **changes):
        old = self.home.require_current()
        terms = replace(old.mandate.terms, nonce=self.now_ms(), limits=limits(**changes))
        signed = self.owner.sign(terms.typed_data()).to_json()
        grant = read_grant(old.to_json(with_key=True) | {"mandate": signed}, self.address)
        self.home.stage(grant)
        self.home.promote(grant)

    def mandates(self):
        return sorted((self.home.path / "mandates").glob("*.json"))

    def export(self, *filters, name="journal.jsonl"):
        path = self.folder / name
        assert run("journal", "--home", self.home.path, "--export", path, *filters)[0] == 0
        return path

    def elsewhere(self, *arguments):
        """`mandate audit` on a computer with no home."""
        place = ("--home", self.folder / "none", "--venue-url", self.venue.url)
        return run("audit", *place, "--owner", self.address, *arguments)

    def audit(self, journal, *flags):
        """The report, from the exported mandates and `journal`, which may be None."""
        flags += ("--journal", journal) if journal else ()
        status, text = self.elsewhere("--json", *self.mandates(), *flags)
        report = json.loads(text)
        assert status == (1 if report["findings"] else 0)
        assert report["passed"] == (status == 0)
        return report


def messages(report, code):
    return [found["message"] for found in report["findings"] if found["code"] == code]
