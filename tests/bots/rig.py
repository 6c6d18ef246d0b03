"""Installing a real bot once for all runs, and running it against a guardian."""

import fcntl
import hashlib
import json
import os
import subprocess
import tempfile
from decimal import Decimal
from pathlib import Path

from journal.entries import RequestEntry
from mandate.actions import targets_of
from mandate.senders import BACKSTOP, GUARDIAN
from owner.setup.bots import bot_lines
from tests.support.outside import absent, program
from tests.support.trading import eventually, oid_of, place, signed, stop

HERE = Path(__file__).parent
LOSS_LIMIT = {"format": 2, "max_loss_usd": "60", "closes_at_max_loss": True}


def installed(*commands):
    """A folder in which these commands have run. A pin that changes gives a new folder."""
    version = hashlib.sha256(repr(commands).encode()).hexdigest()[:12]
    folder = Path(tempfile.gettempdir()) / f"mandate-bot-{os.getuid()}-{version}"
    folder.mkdir(mode=0o700, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            for command in commands:
                subprocess.run(command, cwd=folder, check=True)
            (folder / "installed").touch()
    return folder


def interpreter(name, check, what):
    """The program, if it succeeds with the arguments in `check`."""
    if subprocess.run([path := program(name), *check], capture_output=True).returncode:
        absent(what)
    return path


def python_with(*installs):
    """A Python 3.12 in which `uv pip install` has run with each of these lists of arguments."""
    uv, base = program("uv"), interpreter("python3.12", ["--version"], "Python 3.12")
    commands = [[uv, "pip", "install", "-q", "-p", "venv", *each] for each in installs]
    return (
        installed([uv, "venv", "-q", "--clear", "-p", base, "venv"], *commands) / "venv/bin/python"
    )


def printed(bot, trading):
    """The lines that `client add --for BOT` prints."""
    assert trading.url.startswith("http://127.0.0.1:")
    return bot_lines(bot, trading.terms, trading.url, trading.secret) + "\n"


def environment(**more):
    """Nothing else is inherited, so no proxy or stray key can send the bot elsewhere."""
    return {"PATH": os.environ["PATH"], **more}


def run(command, environment, seconds=60, **more):
    """All that the bot printed, which is also shown if the test fails."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    try:
        done = subprocess.run(command, env=environment, timeout=seconds, **pipes, **more)
    except subprocess.TimeoutExpired as late:
        print((late.output or b"").decode())
        raise
    print(output := done.stdout.decode())
    assert done.returncode == 0
    return output


def reports(output):
    """What the bot's script printed on lines of its own, among the bot's log."""
    lines = (line.partition("REPORT ")[2] for line in output.splitlines())
    return [json.loads(line) for line in lines if line]


def fills(trading):
    return [(fill["dir"], fill["sz"]) for fill in reversed(trading.at_venue("userFills"))]


def owners_stop(trading):
    """The oid of a stop-loss in BTC that the owner places without the guardian."""
    account, action = trading.terms.account, place(stop("60000", "57000", "0.0005"))
    vault = None if account == trading.owner.address else account.lower()
    body = signed(trading.owner.secret, action, trading.now_ms(), vault)
    return oid_of(trading.venue.post("/exchange", body))


def endings(trading):
    """What became of each order but the backstops, oldest first."""
    oids = [oid for oid, _ in _placed(trading)]
    return [trading.at_venue("orderStatus", oid=oid)["order"]["status"] for oid in oids]


def assert_not_frozen(trading):
    """Also after a restart, which reads again all that the account has done."""

    def is_settled():
        reasons = trading.api("/v1/state").get("reasons", [{"code": "unanswered"}])
        return {reason["code"] for reason in reasons} <= {"loss-limit-reached"}

    trading.start()
    eventually(lambda: trading.home.is_frozen() or is_settled())
    assert not trading.home.is_frozen()


def prices_placed(trading):
    return [order["limitPx"] for _, order in _placed(trading)]


def _placed(trading):
    return sorted(each for each in trading.placed().items() if not each[1]["isPositionTpsl"])


def resting(trading):
    """The oids of the open orders but the backstops."""
    return [o["oid"] for o in trading.at_venue("frontendOpenOrders") if not o["isPositionTpsl"]]


def assert_no_client_named_a_backstop(trading):
    stops = [order for order in trading.placed().values() if order["isPositionTpsl"]]
    asked = [
        entry for entry in trading.entries(RequestEntry) if entry.client not in (BACKSTOP, GUARDIAN)
    ]
    named = {name for entry in asked for name in targets_of(entry.original or entry.action)}
    assert stops and not any({stop["oid"], stop["cloid"]} & named for stop in stops)


def backstops(trading):
    """No bot here places a stop for a whole position."""
    return [o for o in trading.at_venue("frontendOpenOrders") if o["isPositionTpsl"]]


def lower_the_loss_limit(trading):
    """So that the backstop of a position of 50 to 100 USD lies a few percent from the mark."""
    trading.home.write("policy.toml", b'max-loss = "3 USD"')


def fire_backstop(trading):
    """Moves BTC just past the backstop of a long. Returns its oid."""
    (stop,) = eventually(lambda: [o for o in backstops(trading) if float(o["triggerPx"]) > 9e4])
    trading.venue.control(marks={"BTC": str(Decimal(stop["triggerPx"]) - 1)})
    eventually(lambda: "loss-limit-reached" in str(trading.api("/health")["reasons"]))
    return stop["oid"]


def fire_backstop_after(trading, fills):
    eventually(lambda: len(trading.at_venue("userFills")) == fills, 90)
    lower_the_loss_limit(trading)
    return fire_backstop(trading)
