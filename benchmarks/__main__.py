import os
import platform
import sys

from benchmarks import markets, memory, rehearse, report, requotes, signing, start

PARTS = {
    "markets": markets,
    "requotes": requotes,
    "signing": signing,
    "memory": memory,
    "start": start,
    "rehearse": rehearse,
    "report": report,
}

print(f"Python {platform.python_version()}, {platform.platform()}, {os.cpu_count()} cores")
missed = 0
for name in sys.argv[1:] or PARTS:
    for goal in PARTS[name].measure():
        print(goal, flush=True)
        missed += not goal.met
sys.exit(1 if missed else 0)
