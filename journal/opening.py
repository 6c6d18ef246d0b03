"""Finds a ledger at the guardian's start: the home's own, a spare file, or one in memory."""

import logging
import sqlite3
from collections.abc import Mapping

from agentkey.home import Home
from journal import file as ledger_file
from journal.disk import Disk
from journal.writer import Ledger
from mandate.errors import MandateError

log = logging.getLogger(__name__)


def open_ledger(
    home: Home, now_ms: int, disk: Disk, *, replace_if_lost: bool, facts: Mapping[str, type]
) -> Ledger:
    """Always gives a ledger to record exits in. If it is not the home's, `problem` says why."""
    ledger = _open_any(home, now_ms, disk)
    for name, kind in facts.items():  # A ledger in which one cannot be read is damaged.
        ledger.load(name, kind)
    if replace_if_lost:
        ledger.check()
    if replace_if_lost and ledger.damage:
        ledger.close()
        ledger_file.start_over(home, now_ms, disk)
        ledger = _open_any(home, now_ms, disk)
        ledger.append_event(now_ms, "new-ledger", "today counts as spent")
        log.warning("began a new ledger; today counts as spent")
    elif replace_if_lost:
        log.warning("the ledger is sound, so it was kept")
    return ledger


def _open_any(home: Home, now_ms: int, disk: Disk) -> Ledger:
    try:
        path = home.path / ledger_file.LEDGER
        return Ledger(ledger_file.open_own(home, now_ms, disk), path, None, disk)
    except (MandateError, OSError, sqlite3.Error) as error:
        log.error("%s; %s", error, getattr(error, "hint", "mend that and start again"))
    damage = "the ledger is lost or damaged"
    try:
        return Ledger(ledger_file.open_spare(home, now_ms, disk), None, damage, disk)
    except (MandateError, OSError, sqlite3.Error):
        log.error("no file can be written, so exits will be recorded in memory only")
        return Ledger(ledger_file.in_memory(now_ms, disk), None, damage, disk)
