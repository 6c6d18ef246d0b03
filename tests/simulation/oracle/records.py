"""No order is unrecorded: the venue's actions against the journal's files, read as plain SQLite."""

import json
import sqlite3
from contextlib import closing, suppress

from tests.simulation.oracle import asks, assumptions

_LONGEST_DELAY_SECONDS = 30  # Of an action at the venue.
_WRITTEN_WITHIN_SECONDS = 2  # After the disk has room again.


class Synced:
    """An opening leaves only once a power cut could no longer take its entry."""

    def __init__(self, record):
        self._record, self._safe_at = record, {}  # By nonce.

    def take_rows(self, rows, seconds):
        for *_, body in rows:
            if (nonce := _approved_nonce(body)) is not None:
                self._safe_at.setdefault(nonce, self._record.now() + seconds)

    def take_departure(self, request):
        if not all(wire["r"] for wire in asks.orders_in(request["action"])):
            self._record.count("checked", "that an opening's entry was on disk as it left")
            if self._safe_at.get(request["nonce"], float("inf")) > self._record.now():
                self._record.violate("unsynced", "an opening left before its entry was on disk")


def _approved_nonce(body):
    return json.loads(body)["nonce"] if b'"approved":{' in body else None


def read_journal(path):
    """The nonces of the approved requests, and the chain's head. A damaged file has neither."""
    nonces, head = set(), None
    with (
        suppress(sqlite3.DatabaseError),
        closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db,
    ):
        for link, body in db.execute("SELECT hash, CAST(body AS BLOB) FROM journal ORDER BY seq"):
            head = link.hex()
            nonces.add(_approved_nonce(body))
    return nonces - {None}, head


def may_be_unrecorded(record, at):
    """Whether an exit sent then had no file to go to, or none before its process ended."""
    if record.most("ledger-lost", at, at):
        return True
    # No exit waits for a sync, and the venue may act on one long after it left.
    is_held_up = record.most("exchange-failing", at - _LONGEST_DELAY_SECONDS, at)
    sync_seconds = assumptions.SLOW_SYNCS_WITHIN if record.most("slow-disk", at - 1, at + 1) else 1
    if record.most(
        "power-cut", at - (_LONGEST_DELAY_SECONDS if is_held_up else 1), at + sync_seconds
    ):
        return True
    written_by = None  # The disk can fill again before the entry has had its turn.
    for start, end, is_full in record.conditions["disk-full"].spans():
        if is_full and start <= (written_by or at + 1) and at <= end + _WRITTEN_WITHIN_SECONDS:
            written_by = end + _WRITTEN_WITHIN_SECONDS
    return written_by is not None and not record.is_one_run(at, written_by)


def check_recorded(record, acted, nonces):
    """Returns whether the journal holds every action."""
    is_whole = True
    for at, nonce, opens in acted:
        if nonce in nonces:
            record.judged("an action in the journal", None)
        elif not opens and may_be_unrecorded(record, at):
            record.judged("an action in the journal", "an exit had no file to be recorded in")
            is_whole = False
        else:
            record.violate("unrecorded", f"the journal lacks the action that acted at {at:.3f}")
    return is_whole
