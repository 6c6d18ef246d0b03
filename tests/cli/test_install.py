"""Installed the ways a stranger would, and run outside the checkout."""

import os
import subprocess
import sys
import tomllib
import zipfile

import pytest

from tests.support.outside import PROJECT, program

SETTINGS = tomllib.loads((PROJECT / "pyproject.toml").read_text())
USERS_MODULES = (
    "account",
    "agentkey",
    "cli",
    "guardian",
    "journal",
    "mandate",
    "owner",
    "secrets",
    "signer",
    "venue",
)


def run(*command, cwd, **variables):
    environment = os.environ | variables
    return subprocess.check_output(command, cwd=cwd, env=environment, text=True)


def users_folder(parent):
    """A bot's own files, which have the names of our packages and of a standard module."""
    (folder := parent / "bot").mkdir()
    for name in USERS_MODULES:
        (folder / f"{name}.py").write_text(f"raise SystemExit('the bot has its own {name}.py')")
    return folder


def build(kind, folder, source=PROJECT):
    run(sys.executable, "-m", "hatchling", "build", "-t", kind, "-d", folder / kind, cwd=source)
    return next((folder / kind).iterdir())


def test_the_wheel_holds_the_manuals_text_and_the_page(tmp_path):
    wheel = zipfile.ZipFile(build("wheel", tmp_path))
    assert {"_agent_mandate.py", "mcp_server/server.py"} <= set(wheel.namelist())
    assert (
        wheel.read("guardian/front/v1/manual.md") == (PROJECT / "docs/agent-manual.md").read_bytes()
    )
    for path in (PROJECT / "signer/page/static").iterdir():
        assert wheel.read(f"signer/page/static/{path.name}") == path.read_bytes()


def test_the_demo_tells_its_story_beside_the_users_own_modules_and_leaves_no_home(cli, tmp_path):
    module, function = SETTINGS["project"]["scripts"]["mandate"].split(":")
    # With -c the working folder comes first on the path, as it does under `PYTHONPATH=.`.
    command = sys.executable, "-c", f"from {module} import {function}; {function}()"
    folder = users_folder(tmp_path)
    path = os.pathsep.join([str(folder), str(PROJECT)])
    variables = os.environ | cli.environment | {"PYTHONPATH": path}
    done = subprocess.run(
        [*command, "demo"], cwd=folder, env=variables, capture_output=True, text=True
    )
    assert "its chain verifies" in done.stdout, done.stderr
    assert (done.returncode, done.stderr) == (0, "")
    for part in ("order accepted", "refused, order-too-large", "exit accepted", "chain verifies"):
        assert part in done.stdout
    assert "closes the position" in done.stdout and "refused, loss-limit-reached" in done.stdout
    lost_usd = float(done.stdout.split("The account has lost ")[1].split()[0])
    assert "The guardian is killed" in done.stdout and 9.5 < lost_usd <= 10.2
    assert not cli.home.path.exists()


@pytest.mark.soak
@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_the_demo_runs_once_installed(tmp_path, source):
    if source == "git":
        program("git")
    wanted = f"git+{PROJECT.as_uri()}" if source == "git" else build(source, tmp_path)
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    run("env/bin/pip", "install", "--quiet", wanted, cwd=tmp_path)
    assert "its chain verifies" in run("env/bin/mandate", "demo", cwd=tmp_path)
    folder, command = users_folder(tmp_path), tmp_path / "env/bin/mandate"
    assert "its chain verifies" in run(command, "demo", cwd=folder, PYTHONPATH=folder)
    manual = next(tmp_path.glob("env/lib/*/site-packages/guardian/front/v1/manual.md"))
    assert "Idempotency-Key" in manual.read_text()
