"""A report over a year of a busy bot's journal, a million entries: its memory."""

import json
import secrets
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

from benchmarks.goals import Goal
from benchmarks.rig import scratch
from journal.entries import link
from journal.file import LEDGER
from mandate.terms import DAY_MS
from tests.support.guardians import MANDATE
from tests.support.owner import ROOMY
from tests.support.practice import Practice
from tests.support.trading import LONG, Trading

ENTRIES = 1_000_000
YEAR_MS = 365 * DAY_MS
# Through a small parent: a child's peak starts at the size of the process that forked it.
_PEAK = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def grow(path, entries, span_ms=0):
    """Repeats the first answered order over `span_ms`, each time with a new cloid and oid."""
    with closing(sqlite3.connect(path)) as db, db:
        body_of = "SELECT CAST(body AS TEXT) FROM journal WHERE"
        (answer,) = db.execute(f"{body_of} CAST(body AS TEXT) LIKE '%\"totalSz\"%'").fetchone()
        answer = json.loads(answer)
        (request,) = db.execute(f"{body_of} seq = ?", (answer["request_seq"],)).fetchone()
        asked = json.loads(request)
        at_ms, cloid = asked["at_ms"], asked["action"]["orders"][0]["c"]
        last, head = db.execute("SELECT seq, hash FROM journal ORDER BY seq DESC").fetchone()
        for seq in range(last + 1, last + entries, 2):
            answer |= {"request_seq": seq, "at_ms": at_ms + span_ms * (seq - last) // entries}
            answer["answer"]["response"]["data"]["statuses"][0]["filled"]["oid"] = 10**12 + seq
            again = request.replace(cloid, f"0x{secrets.token_hex(16)}")
            again = again.replace(str(at_ms), str(answer["at_ms"]))
            for number, text in enumerate((again, json.dumps(answer)), seq):
                head = link(head, body := text.encode())
                db.execute("INSERT INTO journal VALUES (?, ?, ?)", (number, head, body))


def _report(trading):
    """Its peak memory in MiB, its seconds, and the days on which it found openings."""
    place = ["--home", trading.home.path, "--venue-url", trading.venue.url]
    start = time.perf_counter()
    command = [sys.executable, "-c", _PEAK, MANDATE, "report", "--json", *place]
    report, peak = subprocess.check_output(command).splitlines()
    days = len(json.loads(report)["limits"]["max-order"]["days"])
    mib = int(peak) / (2**20 if sys.platform == "darwin" else 2**10)
    return mib, time.perf_counter() - start, days


def measure():
    with scratch() as folder, Practice() as venue:
        trading = Trading(venue, folder, **ROOMY).start()
        trading.send(LONG)
        trading.stop()
        trading.advance(YEAR_MS)
        short, _, _ = _report(trading)
        grow(trading.home.path / LEDGER, ENTRIES, YEAR_MS)
        long, seconds, days = _report(trading)
    assert days >= 365
    name = "peak memory of a report on a million entries, times that for a short journal"
    detail = f"{long:.0f} against {short:.0f} MiB; it took {seconds:.0f} s"
    yield Goal(name, long / short, detail, at_most=1.1)
