"""What several of the commands' tests need."""

import json
import threading
import time
from contextlib import contextmanager
from unittest import mock

from tests.support.cli import signature
from tests.support.guardians import sdk

BUILDER = "0x3C44CdDdB6a900fa2b585dd299e03d12FA4293BC"
FEE = ("--fee-rate", "0.05%", "--fee-recipient", BUILDER)
ROOMY = ("--max-daily-orders", "1000000", "--max-daily-notional", "100000000")
GTC = {"limit": {"tif": "Gtc"}}


def answers(owner, requests):
    """Hex signatures for the files of `Cli.requests`."""
    return [signature(owner, json.loads(r.with_suffix(".json").read_text())) for r in requests]


def kinds(result):
    """What the wallet was asked to sign in `Cli.ceremony`."""
    return [data["primaryType"].rpartition(":")[2] for data in result.signed]


def fault(venue, path, kind, **more):
    venue.control(faults=[{"path": path, "kind": kind, **more}])


@contextmanager
def later(venue, days):
    """This computer and the venue, some days on."""
    ms, real = int(days * 86_400_000), time.time_ns
    venue.control(advanceMs=ms)
    with mock.patch("owner.ceremony.checks.time", time_ns=lambda: real() + ms * 1_000_000):
        yield


def rest_an_order(exchange, size=0.0002):
    """The order's status, or the refusal's text."""
    answer = exchange.order("BTC", True, size, 90_000, GTC)
    if answer["status"] != "ok":
        return answer["response"]
    status = answer["response"]["data"]["statuses"][0]
    return status.get("error", status)


def await_counted(cli, orders):
    """`status` reads the counters, which follow the journal by a moment."""
    for _ in range(200):
        used = cli.json("status", "--offline")["limits"]["max-daily-orders"]["used"]
        if int(used) >= orders:
            break
        time.sleep(0.05)
    assert int(used) == orders


class Bot:
    """The official SDK, placing one order after another until the block ends."""

    def __init__(self, url, secret, account):
        self._exchange, self.results = sdk(url, secret, account), []
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._trade)

    def __enter__(self):
        self._thread.start()
        self.await_more()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def await_more(self):
        wanted = len(self.results) + 5
        while len(self.results) < wanted and self._thread.is_alive():
            time.sleep(0.01)

    def _trade(self):
        while not self._stop.is_set():
            try:
                self.results.append(rest_an_order(self._exchange))
            except Exception as error:
                self.results.append(repr(error))
