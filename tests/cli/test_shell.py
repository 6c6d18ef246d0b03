"""The command as shells and scripts see it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from cli.main import COMMANDS
from tests.support.guardians import MANDATE, serving
from tests.support.outside import program

SUMMARY = {"owner", "account", "agent", "network", "terms"}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(cli, name):
    assert f"  {name} " in cli.ok("--help").out
    assert cli.ok(name, "--help").out.startswith(f"Usage: mandate {name}")


def test_the_help_begins_with_the_dozen_commands_of_a_keys_life(cli):
    first, _ = cli.ok("--help").out.partition("you need them:\n")[2].split("\n\n")
    assert [line.split()[0] for line in first.splitlines()] == [
        *("demo", "new", "client", "alerts", "guard", "status", "report", "amend"),
        *("freeze", "flatten", "rotate", "revoke"),
    ]


@pytest.mark.parametrize("module", ["controls", "clients", "sign"])
def test_the_quick_commands_load_no_http_client_and_no_eth_library(module):
    program = f"import sys, cli.commands.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "click" in loaded and not {"aiohttp", "eth_account"} & set(loaded)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", MANDATE, "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "click" in imported
    assert not any(name in imported for name in ("msgspec", "aiohttp", "eth_", "asyncio"))


def test_bash_completes_commands_flags_and_choices(cli):
    script = cli.ok("completion", "bash").out
    for line in ("rev", "new --max-daily-n", "rotate --via t"):
        words = f"COMP_WORDS=(mandate {line}); COMP_CWORD={len(line.split())}"
        script += f'\n{words}; COMPREPLY=(); _mandate_completion mandate; echo "${{COMPREPLY[@]}}"'
    path = {"PATH": f"{Path(MANDATE).parent}:{os.environ['PATH']}"}
    environment = os.environ | cli.environment | path
    done = subprocess.run([program("bash"), "-c", script], env=environment, capture_output=True)
    assert done.stdout.decode().split("\n") == ["revoke", "--max-daily-notional", "terminal", ""]


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_get_their_script(cli, shell):
    assert f"_MANDATE_COMPLETE={shell}_complete" in cli.ok("completion", shell).out


def test_with_json_stdout_is_one_object(cli, owner):
    assert set(cli.new(owner, "--json").json) == {"status", "notes", *SUMMARY}
    file = cli.folder / "mandate.json"
    assert set(cli.json("export", "--out", file)) == {"file", *SUMMARY}
    assert set(cli.json("export")) == {"format", "mandate", "approval"}
    assert set(cli.json("verify", file)) == {"valid", *SUMMARY}
    assert set(cli.json("import", file)) == {"status", "notes", *SUMMARY}
    assert set(cli.json("service")) == {"unit", "steps"}
    assert cli.ok("--json", "status").json == cli.json("status")
    assert set(cli.json("status")) == SUMMARY | {
        *("ok", "home", "venueUrl", "agentName", "key", "daysLeft", "frozen", "handedOver"),
        *("guardian", "guardianSilent", "positions", "profitUsd", "limits", "lastSeen", "findings"),
        *("backstops", "backstopLossUsd", "keyIsOver", "sharedMarkets", "walls"),
    }
    assert cli.json("status")["findings"][0].keys() == {"level", "code", "message", "fix"}


@pytest.mark.parametrize(
    "line",
    ["nwe", "new --days 181", "new --via files", "new --via page --out x", "pair --list", "scan"],
)
def test_a_usage_error_is_status_2_in_either_form(cli, line):
    cli.fails("usage", *line.split(), status=2)
    assert cli.run(*line.split(), "--json").json["error"]["code"] == "usage"


def test_the_home_flag_beats_the_variable_before_or_after_the_command(cli, other):
    for line in (("--home", other.home.path, "status"), ("status", "--home", other.home.path)):
        assert cli.json(*line)["home"] == str(other.home.path)


def test_practice_serves_a_ceremony_and_stops_cleanly(cli, owner):
    with serving("practice") as practice:
        cli.venue_url = practice.url
        cli.new(owner)
        assert cli.json("status")["key"] == "listed"
    assert practice.returncode == 0
