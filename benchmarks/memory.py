"""The guardian's memory, once eight clients have traded through both of its APIs."""

import subprocess
import uuid

from agentkey.clients import MAX_CLIENTS, add_client
from agentkey.seal import STANDARD_COST
from benchmarks.goals import Goal
from benchmarks.rig import LIMITS, guard, scratch
from tests.support.guardians import call, sdk, serving
from tests.support.owner import Owner

ORDERS_EACH = 10
_BID = {"market": "BTC", "side": "buy", "size": "0.0002", "price": "99000"}


def measure():
    with scratch() as folder, serving("practice") as venue:
        owner = Owner()
        home = owner.make_home(folder / "home", venue.url, cost=STANDARD_COST, **LIMITS)
        secrets = [add_client(home, f"bot-{number}") for number in range(MAX_CLIENTS)]
        with guard(home) as guardian:
            for secret in secrets:
                bot = sdk(guardian.url, secret, owner.address)
                for _ in range(ORDERS_EACH // 2):
                    answer = bot.order("BTC", True, 0.0002, 99000, {"limit": {"tif": "Gtc"}})
                    assert "resting" in answer["response"]["data"]["statuses"][0], answer
                    key = uuid.uuid4().hex
                    answer = call(guardian.url, "POST", "/v1/orders", _BID, secret=secret, key=key)
                    assert answer[1].get("status") == "resting", answer
            kib = int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(guardian.pid)]))
    detail = f"resident, after {ORDERS_EACH} orders of each"
    yield Goal(f"the guardian's MiB with {MAX_CLIENTS} clients", kib / 1024, detail, at_most=60)
