"""schemathesis, pointed at a guardian of this test's own on loopback."""

import subprocess
import sys
from pathlib import Path

import pytest

from guardian.api.table import ROUTES
from tests.api.rig import running
from tests.support.owner import ROOMY

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance,negative_data_rejection,missing_required_header,ignored_auth"
)


@pytest.mark.parametrize(
    ("phases", "examples"),
    [
        ("examples,fuzzing", 15),
        pytest.param("examples,coverage,fuzzing", 1500, marks=pytest.mark.soak),
    ],
)
def test_schemathesis_finds_no_server_error_or_mismatch(tmp_path, phases, examples):
    with running(tmp_path, ROOMY) as rig:
        # So that the lists in the answers are not all empty, and order 1 exists.
        rig.placed({"market": "BTC", "side": "buy", "usd": "50", "stop_loss": "90000"})
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{rig.url}/openapi.json"]
        command += ["-H", f"Authorization: Bearer {rig.secret}", "--checks", CHECKS, "--seed", "1"]
        command += ["--phases", phases, "--max-examples", str(examples), "--no-color"]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    print(run.stdout)
    assert run.returncode == 0, run.stdout + run.stderr
    assert f"Tested: {len(ROUTES)}" in run.stdout
