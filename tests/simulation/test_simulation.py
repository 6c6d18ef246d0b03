import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulation.many_seeds import MOST_EXCUSED_PERCENT
from tests.simulation.mutants.patches import MUTANTS, ROOT, patched_files

FIXED_SEEDS = ["4-10", "--short"]
REPLAYED_SEEDS = ["5", "6"]
SOAK_SEEDS, SOAK_HOURS = 2000, 500


def simulate(*arguments):
    """The summary. The history of a seed that failed goes to the test's output."""
    command = [sys.executable, "-m", "tests.simulation", "--json", *arguments]
    return json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE).stdout)


def test_the_fixed_seeds_find_no_violation_and_replay_exactly():
    summary = simulate(*FIXED_SEEDS)
    assert summary["violations"] == {}
    assert summary["counters"]["checked: an opening"] > 100
    assert summary["counters"]["checked: that an exit left in time"] > 100
    again = simulate(*REPLAYED_SEEDS)["heads"]
    assert all(again.values())
    assert again == {seed: summary["heads"][seed] for seed in REPLAYED_SEEDS}


@pytest.mark.soak
@pytest.mark.timeout(4 * 3600)  # It takes one to two hours of one core.
def test_the_soak_finds_no_violation():
    summary = simulate(f"1-{SOAK_SEEDS}")
    print(json.dumps({name: value for name, value in summary.items() if name != "heads"}, indent=1))
    assert summary["violations"] == {}
    assert summary["never_reached"] == []
    assert summary["excused_percent"] <= MOST_EXCUSED_PERCENT
    assert summary["hours"] >= SOAK_HOURS


@pytest.mark.parametrize("name", MUTANTS)
def test_each_mutant_still_applies(name):
    for path, text in patched_files(name).items():
        assert ast.dump(ast.parse(text)) != ast.dump(ast.parse((ROOT / path).read_text()))


def test_the_oracle_shares_no_code_with_the_product():
    imported = set()
    for path in Path(__file__).with_name("oracle").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported |= {getattr(node, "module", None) or each.name for each in node.names}
    ours = {name for name in imported if (ROOT / name.partition(".")[0]).is_dir()}
    assert ours
    assert all(name.startswith("tests.simulation.oracle") for name in ours), ours
