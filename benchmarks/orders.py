"""Resting orders on loopback: through the guardian, against the official SDK going direct."""

import os
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from agentkey.clients import add_client
from agentkey.seal import STANDARD_COST
from benchmarks.goals import Goal, ratio, take_turns
from benchmarks.worker import worker
from tests.support.guardians import call, guardian_process, serving
from tests.support.owner import ROOMY, Owner


@contextmanager
def scratch():
    """Beside the project, since the system's temporary folder may be memory."""
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as folder:
        yield Path(folder).absolute()


def control(url, **settings):
    status, answer = call(url, "POST", "/practice", settings)
    assert status == 200, answer


@contextmanager
def practice():
    """A run leaves more orders resting than Hyperliquid allows a new account."""
    with serving("practice") as venue:
        control(venue.url, openOrderLimit=None)
        yield venue


def guard(home):
    return guardian_process(home, "--rate-limit", "0", stderr=subprocess.DEVNULL)


def fsync_seconds(folder):
    times = []
    with open(folder / "synced", "ab", buffering=0) as file:
        for _ in range(30):
            start = time.perf_counter()
            file.write(bytes(4096))
            os.fsync(file.fileno())
            times.append(time.perf_counter() - start)
    return median(times)


def _direct(url):
    owner = Owner()
    secret = "0x" + owner.secret.hex()
    return worker("sdk_orders", secret=secret, coincurve=False, url=url, account=owner.address)


def _ms(times):
    return f"{median(times) * 1e3:.2f} ms"


def measure():
    with ExitStack() as stack:
        enter, owner = stack.enter_context, Owner()
        folder, venue = enter(scratch()), enter(practice())
        home = owner.make_home(folder / "home", venue.url, cost=STANDARD_COST, **ROOMY)
        secret, guardian = add_client(home, "bot"), enter(guard(home))
        through = {"secret": secret, "url": guardian.url}
        callers = {
            "direct": enter(_direct(venue.url)),
            "sdk": enter(worker("sdk_orders", **through, coincurve=False, account=owner.address)),
            "api": enter(worker("api_orders", **through)),
        }
        cases = {name: lambda each=each: median(each.run(40)) for name, each in callers.items()}
        times = take_turns(cases | {"fsync": lambda: fsync_seconds(folder)}, 25)
        sdk, api = (
            [t - f for t, f in zip(times[n], times["fsync"], strict=True)] for n in ("sdk", "api")
        )
        against = f"less an fsync of {_ms(times['fsync'])}, against {_ms(times['direct'])}"
        name, detail = (
            "SDK through the guardian on loopback, times direct",
            f"{_ms(times['sdk'])} {against}",
        )
        yield Goal(name, ratio(sdk, times["direct"]), detail, at_most=1.6)
        name, detail = (
            "/v1/orders on loopback, times faster than the SDK",
            f"{_ms(times['api'])} {against}",
        )
        yield Goal(name, ratio(times["direct"], api), detail, at_least=1.5)

        resident = int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(guardian.pid)]))
        yield Goal("the guardian's memory, MiB", resident / 1024, "after all that", at_most=100)
