"""Who can reach the key, the journal's writer and the event loop's tasks."""

import re
import subprocess
import sys

import pytest

from tests.support.outside import PROJECT

PACKAGES = (
    "account",
    "agentkey",
    "cli",
    "guardian",
    "journal",
    "mandate",
    "owner",
    "signer",
    "venue",
)
PIPELINE = "guardian/signing/pipeline.py"


def files_with(pattern, packages=PACKAGES):
    paths = (path for package in packages for path in (PROJECT / package).rglob("*.py"))
    return {str(p.relative_to(PROJECT)) for p in paths if re.search(pattern, p.read_text())}


def test_the_handlers_modules_load_neither_the_key_nor_the_writer():
    script = """
import importlib, pkgutil, sys
import guardian.front
for module in pkgutil.walk_packages(guardian.front.__path__, "guardian.front."):
    importlib.import_module(module.name)
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "guardian.front.v1.trading" in loaded
    barred = ("agentkey", "guardian.signing", "journal.writer", "sqlite3")
    assert [name for name in loaded if name.startswith(barred)] == []


@pytest.mark.parametrize(
    "step", [r"\.append_request\(", r"\bRecorded\(", r"\.sign\(", r"\.exchange\("]
)
def test_in_the_guardian_only_the_pipeline_takes_each_step(step):
    assert files_with(step, ["guardian"]) == {PIPELINE}


def test_no_handler_looks_inside_the_view_or_a_callable():
    assert files_with(r"_View__|__self__|__closure__", ["guardian/front"]) == set()


def test_only_the_guardian_gets_an_unsealed_key():
    assert files_with(r"\bunseal\b[(,]") == {
        "agentkey/home.py",
        "agentkey/seal.py",
        "guardian/signing/rotation.py",
    }
    assert files_with(r"\bRecorded\(") == {"agentkey/key.py", PIPELINE}


def test_only_the_supervisor_starts_a_task_that_nobody_awaits():
    starts = r"asyncio\.(create_task|ensure_future)|loop(\(\))?\.create_task"
    assert files_with(starts, ["guardian"]) == {"guardian/supervisor.py"}


def test_in_the_guardian_only_the_pipelines_hearing_asks_for_a_verdict():
    assert files_with(r"[^.]\bjudge\(", ["guardian"]) == {"guardian/signing/judging.py"}
