"""A journal of a million entries: what it costs an order, and what verifying it costs."""

import os
import secrets
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from statistics import median

from agentkey.clients import add_client
from benchmarks.goals import Goal, ratio, take_turns
from benchmarks.orders import guard, practice, scratch
from benchmarks.worker import worker
from journal.entries import link, read_heading
from journal.file import LEDGER
from journal.reading import stored_rows, verify_chain
from tests.support.guardians import MANDATE
from tests.support.owner import ROOMY, Owner

ENTRIES = 1_000_000


def _grow(path):
    """Repeats the bot's real request and its answer, filling the look-up tables as orders would."""
    with closing(sqlite3.connect(path)) as db, db:
        rows = db.execute("SELECT seq, hash, body FROM journal ORDER BY seq").fetchall()
        request, answer = (body for _, _, body in rows if read_heading(body).client == "bot")
        first, head, _ = rows[-1]
        for seq in range(first + 1, first + ENTRIES, 2):
            for number, body in enumerate((request, answer), seq):
                head = link(head, body)
                db.execute("INSERT INTO journal VALUES (?, ?, ?)", (number, head, body))
            key, cloid = f"bot key {secrets.token_hex(16)}", f"0x6d6e6474{secrets.token_hex(12)}"
            db.execute("INSERT INTO repeats VALUES (?, ?, ?)", (key, seq, seq + 1))
            db.execute("INSERT INTO cloids VALUES (?, ?, 'bot')", (cloid, seq))
        db.execute("UPDATE facts SET value = ? WHERE name = 'head'", (first + ENTRIES,))


def _seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _read(path):
    with closing(sqlite3.connect(path)) as db:
        for _ in db.execute("SELECT seq, hash, body FROM journal ORDER BY seq"):
            pass


def _peak_mib_of_verifying(home):
    # Through a small parent: a child's peak starts at the size of the process that forked it.
    code = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", code, MANDATE, "journal", "--verify", "--home", home.path]
    return int(subprocess.check_output(command)) / (2**20 if sys.platform == "darwin" else 2**10)


def measure():
    with scratch() as folder, practice() as venue, ExitStack() as stack:
        homes = {n: Owner().make_home(folder / n, venue.url, **ROOMY) for n in ("short", "long")}
        keys = {name: add_client(home, "bot") for name, home in homes.items()}
        with (
            guard(homes["long"]) as first,
            worker("api_orders", secret=keys["long"], url=first.url) as bot,
        ):
            bot.run(1)
        _grow(path := homes["long"].path / LEDGER)
        os.sync()
        cases = {}
        for name, home in homes.items():
            url = stack.enter_context(guard(home)).url
            bot = stack.enter_context(worker("api_orders", secret=keys[name], url=url))
            cases[name] = lambda bot=bot: median(bot.run(60))
        times = take_turns(cases, 25)
        long, short = (f"{median(times[name]) * 1e3:.2f} ms" for name in ("long", "short"))
        name = "an order with a million entries, times one with a new journal"
        yield Goal(
            name, ratio(times["long"], times["short"]), f"{long} against {short}", at_most=1.1
        )

        cases = {
            "verify": lambda: _seconds(lambda: verify_chain(stored_rows(path))),
            "read": lambda: _seconds(lambda: _read(path)),
        }
        times = take_turns(cases, 5)
        detail = f"{median(times['verify']):.1f} s against {median(times['read']):.1f} s"
        detail += f", {path.stat().st_size / 2**30:.1f} GiB"
        yield Goal("verifying them, times reading them", ratio(*times.values()), detail, at_most=10)
        long, short = (_peak_mib_of_verifying(homes[name]) for name in ("long", "short"))
        name = "peak memory of verifying them, times that for a short journal"
        yield Goal(name, long / short, f"{long:.0f} against {short:.0f} MiB", at_most=1.1)
