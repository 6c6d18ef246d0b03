"""python -m tests.simulation.mutants [NAME...]: how many seeds it takes to find each fault."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tests.simulation.mutants.patches import MUTANTS, ROOT, patched_files

_COPIED = (
    "account",
    "agentkey",
    "guardian",
    "journal",
    "mandate",
    "owner",
    "signer",
    "venue",
    "tests",
)


def hunt(name, most_seeds):
    """The summary of the soak's short seeds, up to the first that finds the fault."""
    with tempfile.TemporaryDirectory() as folder:
        for part in _COPIED:
            shutil.copytree(ROOT / part, Path(folder, part), symlinks=True)
        for path, text in patched_files(name).items():
            Path(folder, path).write_text(text)
        command = [sys.executable, "-m", "tests.simulation", "1-2000", f"--most={most_seeds}"]
        command += ["--under", MUTANTS[name]["under"]]
        command += ["--jobs=1", "--short", "--first", "--json"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if not done.stdout:
        raise RuntimeError(f"the simulation did not run with {name}:\n{done.stderr}")
    return json.loads(done.stdout)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation.mutants")
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all of patches.toml")
    parser.add_argument("--seeds", type=int, default=100, help="the most to try for each")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="faults at a time")
    options = parser.parse_args()
    if unknown := set(options.names) - set(MUTANTS):
        parser.error(f"patches.toml has no {', '.join(sorted(unknown))}")
    names, missed = options.names or list(MUTANTS), 0
    with ThreadPoolExecutor(max(1, options.jobs)) as pool:
        results = pool.map(partial(hunt, most_seeds=options.seeds), names)
        print(f"{'Fault':36}{'Tried':>6}{'Seed':>6}  Violation")
        for name, summary in zip(names, results, strict=True):
            seed, kind = next(iter(summary["violations"].items()), ("", "NOT FOUND"))
            missed += kind in ("NOT FOUND", "simulation-failed")
            print(f"{name:36}{summary['seeds']:6}{seed:>6}  {kind}", flush=True)
    print(f"Found {len(names) - missed} of {len(names)}.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
