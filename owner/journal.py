"""The journal as its owner reads it: the newest entries, an export, and a line for each entry."""

import os
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import msgspec

from agentkey.home import Home
from guardian.journal.entries import (
    AnswerEntry,
    EventEntry,
    MandateEntry,
    RequestEntry,
    UnjudgedEntry,
)
from guardian.journal.reading import Filter, Row, entry_of, export_line, heading_of, stored_rows
from mandate.actions import UpdateLeverage, assets_of, changes_of, orders_of
from mandate.errors import MandateError, printable
from mandate.terms import iso_time

_FOLLOW_SECONDS = 0.25


def newest_entries(path: Path, wanted: Filter, limit: int, *, follow: bool) -> Iterator[Row]:
    """The last `limit` that match, oldest first. With `follow`, then each new one without end."""
    last_seq = next(stored_rows(path, newest_first=True), (0,))[0]
    older = (row for row in stored_rows(path, newest_first=True) if row[0] <= last_seq)
    yield from list(islice((row for row in older if wanted.takes(heading_of(row))), limit))[::-1]
    while follow:
        time.sleep(_FOLLOW_SECONDS)
        for row in list(islice(stored_rows(path, last_seq), 10_000)):
            last_seq = row[0]
            if wanted.takes(heading_of(row)):
                yield row


def write_journal(home: Home, rows: Iterable[Row], out: Path) -> int:
    if out.resolve().parent == home.path.resolve() and out.exists():
        raise MandateError("usage", "--export would overwrite a file of the home")
    count = 0
    with open(out, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        for row in rows:
            file.write(export_line(row))
            count += 1
    return count


def entry_line(row: Row) -> str:
    entry = entry_of(row)
    match entry:
        case RequestEntry():
            verdict = f"refused: {entry.refused}" if entry.refused else "approved"
            text = f"{entry.client}: {_asked(entry)}: {verdict}"
        case AnswerEntry():
            said = msgspec.json.encode(entry.answer.statuses() or entry.answer.response).decode()
            text = f"{entry.client}: #{entry.request_seq} {entry.outcome}: {said}"
        case UnjudgedEntry():
            text = f"{entry.client}: refused: {entry.code}: {entry.message}"
        case MandateEntry():
            text = f"mandate {entry.nonce}"
        case EventEntry():
            text = entry.event + (f": {entry.detail}" if entry.detail else "")
        case _:
            text = "the journal begins"
    return f"#{row[0]:<5} {iso_time(entry.at_ms)} {printable(text, 400)}"


def _asked(entry: RequestEntry) -> str:
    def name(asset: int) -> str:
        market = entry.situation.markets.get(asset)
        return market.name if market else f"asset {asset}"

    action, assets = entry.action, assets_of(entry.action)
    if isinstance(action, UpdateLeverage):
        return f"set {name(action.asset)} to {action.leverage}x"
    if not (orders := orders_of(action)):
        return f"cancel {len(assets)} in {', '.join(dict.fromkeys(map(name, assets)))}"
    first, verb = orders[0], "modify to " if changes_of(action) else ""
    text = f"{verb}{'buy' if first.is_buy else 'sell'} {first.size_text} {name(first.asset)}"
    text += f" at {first.price_text}" + " reduce-only" * first.reduce_only
    return text + (f" and {len(orders) - 1} more" if orders[1:] else "")
