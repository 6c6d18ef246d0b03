"""`mandate --help`, against importing click."""

import subprocess
import sys
import time
from statistics import median

from benchmarks.goals import Goal, ratio, take_turns
from tests.support.guardians import MANDATE


def _seconds(*command):
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def measure():
    cases = {
        "help": lambda: _seconds(MANDATE, "--help"),
        "click": lambda: _seconds(sys.executable, "-c", "import click"),
    }
    times = take_turns(cases, 31)
    detail = f"{median(times['help']) * 1e3:.0f} ms against {median(times['click']) * 1e3:.0f} ms"
    yield Goal("--help, times `import click`", ratio(*times.values()), detail, at_most=1.5)
