"""One caller in a process of its own, which runs a batch for each line on its stdin."""

import itertools
import json
import subprocess
import sys
import time
from contextlib import contextmanager

ORDER = {"a": 3, "b": True, "p": "99000", "s": "0.0002", "r": False, "t": {"limit": {"tif": "Gtc"}}}
ACTION = {"type": "order", "orders": [ORDER], "grouping": "na"}


class Worker:
    def __init__(self, process):
        self._process = process

    def run(self, count):
        """How long each call of a batch of `count` took."""
        print(count, file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())


@contextmanager
def worker(kind, **settings):
    command = [sys.executable, "-m", "benchmarks.worker"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        print(json.dumps([kind, settings]), file=run.stdin, flush=True)
        yield Worker(run)


def _sdk_wallet(secret, coincurve):
    if not coincurve:  # As `pip install hyperliquid-python-sdk` leaves it.
        sys.modules["coincurve"] = None
    from eth_account import Account
    from eth_keys.backends import get_backend

    assert ("CoinCurve" in type(get_backend()).__name__) == coincurve
    return Account.from_key(secret)


def sdk_signing(secret, coincurve):
    wallet, nonces = _sdk_wallet(secret, coincurve), itertools.count(1790000000000)
    from hyperliquid.utils.signing import sign_l1_action

    return lambda: sign_l1_action(wallet, ACTION, None, next(nonces), None, True)


def our_signing(secret):
    from agentkey.key import AgentKey
    from mandate import Network, parse_action
    from tests.support.keys import recorded

    key, action = AgentKey(bytes.fromhex(secret[2:])), parse_action(ACTION)
    nonces = itertools.count(1790000000000)
    return lambda: key.sign(recorded(action, Network.MAINNET, next(nonces)))


def _sdk(secret, coincurve, url, account):
    wallet = _sdk_wallet(secret, coincurve)
    from hyperliquid.exchange import Exchange

    exchange = Exchange(wallet, url, account_address=account)
    exchange.info.user_state(account)
    return exchange


def _fills(answer):
    assert "filled" in answer["response"]["data"]["statuses"][0], answer


def sdk_market_opens(**settings):
    exchange = _sdk(**settings)
    return lambda: _fills(exchange.market_open("BTC", True, 0.0002))


def sdk_closes(**settings):
    exchange = _sdk(**settings)
    at_once = {"limit": {"tif": "Ioc"}}
    return lambda: _fills(exchange.order("BTC", False, 0.0002, 95000, at_once, reduce_only=True))


def sdk_orders(**settings):
    exchange = _sdk(**settings)

    def order():
        answer = exchange.order("BTC", True, 0.0002, 99000, {"limit": {"tif": "Gtc"}})
        assert "resting" in answer["response"]["data"]["statuses"][0], answer

    return order


def _timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


if __name__ == "__main__":
    kind, settings = json.loads(sys.stdin.readline())
    work = globals()[kind](**settings)
    for line in sys.stdin:
        print(json.dumps([_timed(work) for _ in range(int(line))]), flush=True)
