"""Installed the ways a stranger would, and run outside the checkout."""

import subprocess
import sys
import zipfile

import pytest

from tests.support.outside import PROJECT, program


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def build(kind, folder, source=PROJECT):
    run(sys.executable, "-m", "hatchling", "build", "-t", kind, "-d", folder / kind, cwd=source)
    return next((folder / kind).iterdir())


def test_the_wheel_holds_the_manuals_text_and_the_page(tmp_path):
    wheel = zipfile.ZipFile(build("wheel", tmp_path))
    assert (
        wheel.read("guardian/http/v1/manual.md") == (PROJECT / "docs/agent-manual.md").read_bytes()
    )
    for path in (PROJECT / "signer/page/static").iterdir():
        assert wheel.read(f"signer/page/static/{path.name}") == path.read_bytes()


@pytest.mark.soak
@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_the_demo_runs_once_installed(tmp_path, source):
    if source == "git":
        program("git")
    wanted = f"git+{PROJECT.as_uri()}" if source == "git" else build(source, tmp_path)
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    run("env/bin/pip", "install", "--quiet", wanted, cwd=tmp_path)
    assert "its chain verifies" in run("env/bin/mandate", "demo", cwd=tmp_path)
    manual = next(tmp_path.glob("env/lib/*/site-packages/guardian/http/v1/manual.md"))
    assert "Idempotency-Key" in manual.read_text()
