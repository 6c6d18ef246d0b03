import os
import platform
import sys

from benchmarks import freqtrade, journal, markets, orders, rehearse, report, signing, startup

PARTS = {
    "signing": signing,
    "startup": startup,
    "orders": orders,
    "markets": markets,
    "freqtrade": freqtrade,
    "journal": journal,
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
