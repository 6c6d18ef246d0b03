"""Signing one order, against the official SDK."""

from statistics import median

from benchmarks.goals import Goal, ratio, take_turns
from benchmarks.worker import worker

SECRET = "0x" + "11" * 32


def measure():
    with (
        worker("our_signing", secret=SECRET) as ours,
        worker("sdk_signing", secret=SECRET, coincurve=False) as plain,
        worker("sdk_signing", secret=SECRET, coincurve=True) as fast,
    ):
        cases = {
            "ours": lambda: median(ours.run(1000)),
            "plain": lambda: median(plain.run(15)),
            "with coincurve": lambda: median(fast.run(120)),
        }
        times = take_turns(cases, 31)
    for name, goal in (("plain", 50), ("with coincurve", 6)):
        detail = f"{median(times['ours']) * 1e6:.0f} us against {median(times[name]) * 1e6:.0f} us"
        speedup = ratio(times[name], times["ours"])
        yield Goal(f"signing, times faster than the SDK {name}", speedup, detail, at_least=goal)
