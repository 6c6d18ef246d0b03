"""An account on the practice venue with a guardian and a bot, and actions in the venue's shape."""

import itertools
import subprocess
import time
from contextlib import ExitStack

from eth_account import Account
from hyperliquid.utils.signing import sign_l1_action

from agentkey.clients import add_client
from journal.entries import entry_of
from journal.reading import ledger_path, stored_rows
from tests.support.cli import run_here
from tests.support.guardians import MANDATE, call, guardian_thread
from tests.support.owner import Owner

SOL, BTC, ETH, TSLA, GOLD = 0, 3, 4, 110_000, 120_000
_nonces = itertools.count()


def order(price="99000", size="0.001", *, buy=True, asset=BTC, exit=False, tif="Gtc", **more):
    """By default a resting buy worth 99 USD."""
    kind = {"limit": {"tif": tif}}
    return {"a": asset, "b": buy, "p": price, "s": size, "r": exit, "t": kind, **more}


def stop(trigger, price, size="0.001"):
    kind = {"trigger": {"isMarket": True, "triggerPx": trigger, "tpsl": "sl"}}
    return order(price, size, buy=False, exit=True, t=kind)


def place(*orders, **more):
    return {"type": "order", "orders": list(orders or [order()]), "grouping": "na", **more}


def cancel(oid, asset=BTC):
    return {"type": "cancel", "cancels": [{"a": asset, "o": oid}]}


def modify(oid, new, **more):
    return {"type": "batchModify", "modifies": [{"oid": oid, "order": new}], **more}


def leverage(value, asset=BTC):
    return {"type": "updateLeverage", "asset": asset, "isCross": True, "leverage": value}


LONG = place(order("100000", tif="Ioc"))  # Fills, and is worth 100 USD.
CLOSE = place(order("95000", "1", buy=False, exit=True, tif="Ioc"))


def signed(secret, action, nonce, vault=None, expires=None):
    signature = sign_l1_action(Account.from_key(secret), action, vault, nonce, expires, False)
    extras = {"vaultAddress": vault, "expiresAfter": expires}
    return {"action": action, "nonce": nonce, "signature": signature, **extras}


def outcome(answer):
    """One word: the rule that refused it, or what the venue did with its first item."""
    if answer["status"] == "err":
        return answer["response"].partition(":")[0]
    status = answer["response"].get("data", {"statuses": ["ok"]})["statuses"][0]
    return status if isinstance(status, str) else next(iter(status))


def oid_of(answer):
    return answer["response"]["data"]["statuses"][0]["resting"]["oid"]


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


class Trading:
    def __init__(self, venue, folder, owner=None, **limits):
        self.venue, self.owner, self._running = venue, owner or Owner(), ExitStack()
        self.home = self.owner.make_home(folder / "home", venue.url, **limits)
        self.terms = self.home.require_current().mandate.terms
        self.secret, self._ahead_ms = add_client(self.home, "bot"), 0

    def now_ms(self):
        return time.time_ns() // 1_000_000 + self._ahead_ms

    def advance(self, ms):
        self._ahead_ms += ms
        self.venue.control(advanceMs=ms)

    def start(self, **settings):
        """Also restarts."""
        self.stop()
        self.url = self._running.enter_context(guardian_thread(self.home, **settings))
        return self

    def stop(self):
        self._running.close()

    def request(self, action, secret=None, **more):
        return signed(secret or self.secret, action, self.now_ms() + next(_nonces), **more)

    def post(self, body):
        status, answer = call(self.url, "POST", "/exchange", body)
        assert status == 200, answer
        return answer

    def send(self, action, **more):
        return self.post(self.request(action, **more))

    def tries(self, action, **more):
        return outcome(self.send(action, **more))

    def directly(self, action):
        """The owner's own trade, which the guardian does not see coming."""
        body = signed(self.owner.secret, action, self.now_ms() + next(_nonces))
        return self.venue.post("/exchange", body)

    def api(self, path, body=None, method=None, **more):
        method = method or ("GET" if body is None else "POST")
        return call(self.url, method, path, body, secret=self.secret, **more)[1]

    def at_venue(self, kind="openOrders", **more):
        return self.venue.info(kind, user=self.terms.account, **more)

    def placed(self):
        """Every order that the venue ever took, by oid."""
        return {row["order"]["oid"]: row["order"] for row in self.at_venue("historicalOrders")}

    def fault(self, kind, path="/exchange", **more):
        self.venue.control(faults=[{"path": path, "kind": kind, **more}])

    def entries(self, kind=object):
        entries = map(entry_of, stored_rows(ledger_path(self.home)))
        return [entry for entry in entries if isinstance(entry, kind)]

    def command(self, *words):
        """It runs in this process, which saves half a second."""
        result = run_here(("--home", self.home.path, *words))
        return subprocess.CompletedProcess(words, result.status, result.out, result.err)

    def command_process(self, *words, **run):
        line = [MANDATE, "--home", self.home.path, *words]
        return subprocess.run(line, capture_output=True, text=True, **run)
