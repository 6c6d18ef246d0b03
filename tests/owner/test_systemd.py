"""The unit, and the guardian as a user of its own beside a bot that is a third."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from functools import partial
from pathlib import Path

import pytest

from owner.systemd import CODE, MANAGE, STATE, STORE_ENCRYPTED, STORE_UNTIL_REBOOT
from tests.owner.rig import answers
from tests.support.cli import WITH_CHEAP_SEAL
from tests.support.outside import PROJECT, program

GUARDIAN, BOT = 61001, 61002  # Numbers only: no account is made.
PACKAGES = (
    "account",
    "agentkey",
    "cli",
    "guardian",
    "journal",
    "mandate",
    "mcp_server",
    "owner",
    "signer",
    "venue",
)
MANDATE = ("-c", WITH_CHEAP_SEAL)
ORDER = """
import sys
from eth_account import Account
from hyperliquid.exchange import Exchange
url, secret, owner = input().split()
bot = Exchange(Account.from_key(secret), url, account_address=owner)
print(bot.order("BTC", True, 0.0002, 90_000, {"limit": {"tif": "Gtc"}}))
"""


@pytest.mark.parametrize("flags", [(), ("--unattended",)])
def test_systemd_accepts_the_unit(cli, flags):
    (unit := cli.folder / "agent-mandate.service").write_text(cli.ok("service", *flags).out)
    done = subprocess.run([program("systemd-analyze"), "verify", unit], capture_output=True)
    assert done.returncode == 0
    assert b"agent-mandate" not in done.stdout + done.stderr  # Warnings name the unit.
    for only_unattended in ("LoadCredentialEncrypted=", "WantedBy=", "systemd-creds encrypt"):
        assert (only_unattended in unit.read_text()) == bool(flags)


def test_the_unit_never_gives_up_and_its_credential_is_bound_to_no_pcr(cli):
    assert "\nStartLimitIntervalSec=0\n" in cli.json("service", "--unattended")["unit"]
    *encrypt, _ = shlex.split(STORE_ENCRYPTED.rpartition("| sudo systemd-creds")[2])
    assert "--tpm2-pcrs=" in encrypt
    if os.geteuid() != 0 or not Path("/etc/machine-id").read_text().strip():
        pytest.skip("systemd-creds needs root and a machine id")
    variables = {"SYSTEMD_CREDENTIAL_SECRET": str(cli.folder / "secret")}
    creds = partial(subprocess.check_output, env=variables, executable=program("systemd-creds"))
    sealed = creds(["systemd-creds", *encrypt, "-"], input=b"four random words")
    opened = creds(["systemd-creds", "decrypt", "--name=password", "-"], input=sealed)
    assert opened == b"four random words"


def test_a_rotation_names_the_credential_only_for_a_unit_and_a_new_password(
    live, owner, monkeypatch
):
    def rotate(password):
        live.password_file.write_text(password)
        result = live.ceremony("rotate", owner)
        assert result.status == 0
        return result.out

    monkeypatch.setattr("owner.systemd.UNIT_FILE", unit := live.folder / "unit")
    assert "systemd" not in rotate("a second password")
    text = live.json("service", "--unattended")["unit"]
    unit.write_text(text.replace(STATE, str(live.home.path)))
    assert "systemd" not in rotate("a second password")
    said = rotate("a third password")
    assert STORE_ENCRYPTED in said and STORE_UNTIL_REBOOT not in said


def test_a_homes_name_stays_text_in_the_steps(cli):
    home = cli.folder / "a b;\n[Service]"
    steps = cli.json("service", "--home", home)["steps"]
    moves = [shlex.split(c) for step in steps for c in step["commands"] if " mv " in c]
    assert moves == [["sudo", "mv", "-T", str(home), STATE]]
    assert cli.ok("service", "--home", home).out.count("\n[Service]") == 1


class Machine:
    """Root's copy of the code, which any user can run and none can write."""

    def __init__(self, folder, venue_url):
        self.code, self.state = folder / "code", folder / "state"
        for name in PACKAGES:
            shutil.copytree(PROJECT / name, self.code / name)
        shutil.copy(PROJECT / "_agent_mandate.py", self.code)
        libraries = Path(sysconfig.get_path("purelib"))
        if not all(parent.stat().st_mode & 0o001 for parent in libraries.parents):
            unused = shutil.ignore_patterns("ccxt", "playwright", "mypy*")
            libraries = shutil.copytree(libraries, folder / "libraries", ignore=unused)
        self._python = program(f"/usr/bin/python3.{sys.version_info.minor}")
        self._variables = {"PYTHONPATH": f"{self.code}:{libraries}", "MANDATE_VENUE_URL": venue_url}

    def start(self, user, *arguments):
        return subprocess.Popen(
            [self._python, "-SP", *map(str, arguments)],
            user=user,
            group=user,
            extra_groups=[],
            umask=0o077,
            cwd="/",
            env=self._variables,
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def mandate(self, user, *arguments):
        process = self.start(user, *MANDATE, "--json", "--home", self.state, *arguments)
        return json.loads(process.communicate()[0]), process.returncode


@pytest.fixture
def machine(venue):
    if os.geteuid() != 0 or not os.path.exists(f"/usr/bin/python3.{sys.version_info.minor}"):
        pytest.skip("needs root, and this Python's version in /usr/bin, to act as other users")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Machine(Path(folder), venue.url)


def test_the_guardian_as_a_second_user_and_the_bot_as_a_third(live, owner, machine, listed):
    secret = live.json("client", "add", "bot", *live.password)["secret"]
    unit = live.json("service")["unit"]
    shutil.move(live.home.path, machine.state)
    (credentials := machine.state.with_name("credentials")).mkdir(mode=0o700)
    password = shutil.copy(live.password_file, credentials / "password")
    for path in (machine.state, *machine.state.rglob("*"), credentials, password):
        os.chown(path, GUARDIAN, GUARDIAN)

    line = unit.replace("\\\n", "").partition(f"{CODE}/bin/mandate ")[2].partition("\n")[0]
    line = line.replace(STATE, str(machine.state)).replace("%d", str(credentials))
    arguments = (*line.replace("8751", "0").split(), "--json", "--set-leverage")
    with machine.start(GUARDIAN, *MANDATE, *arguments) as guardian:
        try:
            url = json.loads(guardian.stdout.readline())["url"]

            def order():
                bot = machine.start(BOT, "-c", ORDER)
                return bot.communicate(f"{url} {secret} {owner.address}")[0]

            report, status = machine.mandate(BOT, "status", "--check")
            assert (set(report["access"].values()), status) == ({None}, 0)
            assert machine.mandate(BOT, "export", "--with-key")[0]["error"]["code"] == "unreadable"
            assert machine.mandate(0, "freeze")[0]["error"]["code"] == "wrong-user"

            out, with_password = machine.state / "requests", ("--password-file", password)
            waiting, _ = machine.mandate(GUARDIAN, "rotate", "--out", out, *with_password)
            signatures = answers(owner, [out / name for name in waiting["missing"]])
            rotated, _ = machine.mandate(GUARDIAN, "scan", *signatures, *with_password)
            assert listed() == [rotated["agent"]]
            assert "resting" in order()
            report, status = machine.mandate(GUARDIAN, "status", "--check")
            assert (report["guardian"], status) == (url, 0)
            machine.mandate(GUARDIAN, "freeze")
            assert "frozen" in order()
        finally:
            guardian.terminate()
    assert guardian.returncode == 0


def test_status_tells_the_bots_user_of_each_gap_in_the_wall(live, machine):
    shutil.move(live.home.path, machine.state)
    machine.state.chmod(0o777)
    (machine.state / "current.json").chmod(0o644)
    (machine.code / "guardian/signing/pipeline.py").chmod(0o666)
    report, status = machine.mandate(BOT, "status", "--check")
    assert status == 1
    assert report["access"] == {
        "readKey": str(machine.state / "current.json"),
        "writeState": str(machine.state),
        "writeCode": str(machine.code / "guardian/signing/pipeline.py"),
    }
    assert {finding["fix"] for finding in report["findings"]} == {"mandate service"}


def test_the_docs_give_the_command_that_is_printed():
    assert MANAGE in (PROJECT / "docs/running.md").read_text()
