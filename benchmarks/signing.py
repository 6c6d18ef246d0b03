"""Signing one order, against the official SDK."""

from statistics import median

from benchmarks.goals import Goal, ratio, take_turns
from benchmarks.worker import worker

SECRET = "0x" + "11" * 32


def measure():
    with (
        worker("our_signing", secret=SECRET) as ours,
        worker("sdk_signing", secret=SECRET, coincurve=False) as plain,
    ):
        cases = {"ours": lambda: median(ours.run(1000)), "sdk": lambda: median(plain.run(15))}
        times = take_turns(cases, 31)
    detail = f"{median(times['ours']) * 1e6:.0f} us against {median(times['sdk']) * 1e6:.0f} us"
    speedup = ratio(times["sdk"], times["ours"])
    yield Goal("signing, times faster than the plain SDK", speedup, detail, at_least=50)
