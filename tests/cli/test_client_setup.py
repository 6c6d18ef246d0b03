"""`client add`, `client setup` and `skill`: what they write, and that what they print works."""

import json
import shlex
import tomllib
from pathlib import Path

import pytest
from skills_ref import read_properties, validate

from agentkey.clients import read_clients, token_hash
from owner.setup.bots import BOTS
from tests.mcp_server.hosts import python_host
from tests.support.guardians import guardian_thread
from tests.support.outside import PROJECT


def section(text, heading):
    return text.partition(f"# {heading}")[2].partition("\n")[2].partition("\n\n")[0]


async def test_every_host_is_given_the_same_command_and_it_works(live):
    file = live.folder / 'it\'s "my" földer' / "llm.secret"
    with guardian_thread(live.home):
        printed = live.ok("client", "add", "llm", "--secret-file", file, *live.password).text
        command = shlex.split(section(printed, "Claude Code").partition(" -- ")[2])
        async with python_host(command) as host:
            assert (await host.ok("get_state"))["client"] == "llm"
    entry = {"mandate": {"command": command[0], "args": command[1:]}}
    for host in ("Claude Desktop", "Cursor"):
        assert json.loads(section(printed, host)) == {"mcpServers": entry}
    assert tomllib.loads(section(printed, "Codex")) == {"mcp_servers": entry}
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert file.read_text().strip()[2:] not in printed
    assert "a model that has a shell" in printed and "`mandate service`" in printed


def test_a_host_gets_a_secret_file_unasked(live, monkeypatch):
    monkeypatch.setenv("HOME", str(live.folder))
    added = live.json("client", "add", "llm", "--for", "Cursor", *live.password)
    file = live.folder / ".config/agent-mandate/llm.secret"
    assert added == {"name": "llm", "secretFile": str(file)}
    assert token_hash(file.read_text().strip()) == read_clients(live.home)[0].secret_sha256


def test_the_client_and_its_file_are_made_together_or_not_at_all(live, monkeypatch):
    def add(code, name, file, **status):
        live.fails(code, "client", "add", name, "--secret-file", file, *live.password, **status)

    live.ok("client", "add", "first", *live.password)
    (taken := live.folder / "taken").write_text("another secret")
    add("file-exists", "llm", taken)
    add("file-error", "llm", taken / "below")
    add("usage", "llm", live.home.path / "frozen", status=2)
    add("client-exists", "first", new := live.folder / "new")
    add("file-error", "llm", live.folder / ("x" * 250))  # Its temporary name is too long.
    assert [client.name for client in read_clients(live.home)] == ["first"]
    assert (taken.read_text(), new.exists()) == ("another secret", False)


def test_each_bots_lines_name_the_guardian_alone_and_the_default_is_short(live):
    uses = [word for bot in BOTS for word in ("--for", bot)]
    assert live.ok("client", "add", "short", *live.password).out.count("\n") < 28
    printed = live.ok("client", "add", "bot", *uses, *live.password).out
    assert {part.split(":")[0] for part in printed.split("://")[1:]} <= {"127.0.0.1", "localhost"}
    example = json.loads((PROJECT / "examples/freqtrade.json").read_text())["exchange"]
    exchange = json.loads(section(printed, "Freqtrade"))["exchange"]
    assert exchange["ccxt_config"] == example["ccxt_config"]
    assert exchange["wallet_address"] == live.terms.account
    assert token_hash(exchange["private_key"]) == read_clients(live.home)[1].secret_sha256
    again = live.ok("client", "setup", *uses).out
    assert "in place of SECRET" in again
    assert "in place of" not in printed + live.ok("client", "setup", "--for", "shell").out
    assert section(again, "ccxt") == section(printed, "ccxt").replace(
        exchange["private_key"], "SECRET"
    )


def test_setup_for_a_host_needs_no_home_and_makes_its_path_absolute(cli, monkeypatch):
    monkeypatch.chdir(cli.folder)
    printed = cli.ok("client", "setup", "--for", "codex", "--secret-file", "llm.secret").out
    assert str(cli.folder / "llm.secret") in printed
    assert not cli.home.path.exists()


@pytest.mark.parametrize("flags", [[], ["--for", "cursor"], ["--for", "jesse"]])
def test_setup_says_what_it_lacks(cli, flags):
    cli.fails("usage", "client", "setup", *flags, status=2)


def test_the_skill_is_the_manual_and_passes_its_validator(cli):
    file = Path(cli.json("skill", cli.folder / "skills")["file"])
    assert validate(file.parent) == []
    assert read_properties(file.parent).name == "agent-mandate"
    assert file.read_text().endswith((PROJECT / "docs/agent-manual.md").read_text())
    assert len(file.read_text().splitlines()) < 500
