"""The journal as its owner reads it: the newest entries, an export, and a line for each entry."""

import os
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import msgspec

from account.statuses import Status, statuses_of
from account.words import order_in_words
from agentkey.home import Home
from guardian.front.v1.schemas import MAX_REASON_CHARACTERS
from journal.entries import (
    AnswerEntry,
    Entry,
    EventEntry,
    MandateEntry,
    RequestEntry,
    Row,
    UnjudgedEntry,
    entry_of,
    heading_of,
)
from journal.reader import open_journal
from journal.reading import Filter, export_line, stored_rows
from mandate.actions import Order, UpdateLeverage, assets_of, changes_of, orders_of, targets_of
from mandate.errors import MandateError, printable
from mandate.terms import iso_time

_FOLLOW_SECONDS = 0.25
_ITEMS_SHOWN = 3  # An opening with both of its stops.
_IN_WORDS = {
    "success": "done",
    "waitingForFill": "waits for its opening to fill",
    "waitingForTrigger": "waits for its trigger",
}
_FAILED = {"answered": "rejected by the venue", "not-sent": "not sent", "settled": "looked up"}


class _Body(msgspec.Struct):
    reason: str = ""


class _ApiRequest(msgspec.Struct):
    body: _Body | None = None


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


def open_output(home: Home, out: Path, flag: str) -> BinaryIO:
    """A file for the owner's eyes only, which must not take the place of one of the home's."""
    if out.resolve().parent == home.path.resolve() and out.exists():
        raise MandateError("usage", f"{flag} would overwrite a file of the home")
    file = open(out, "wb", opener=lambda path, flags: os.open(path, flags, 0o600))  # noqa: SIM115
    if out.is_file():  # One that was there before would keep its old mode.
        os.fchmod(file.fileno(), 0o600)
    return file


def write_journal(home: Home, rows: Iterable[Row], out: Path) -> int:
    count = 0
    with open_output(home, out, "--export") as file:
        for row in rows:
            file.write(export_line(row))
            count += 1
    return count


def entry_line(row: Row, ledger: Path | None = None) -> str:
    """With the `ledger`, an answer's line also says what was asked."""
    entry = entry_of(row)
    match entry:
        case RequestEntry():
            verdict = f"refused: {entry.refused}" if entry.refused else "approved"
            text = f"{entry.client}: {_first_few(_asked(entry))}: {verdict}"
        case AnswerEntry():
            request = None
            if ledger:
                with open_journal(ledger) as journal:
                    request = journal.record_at(entry.request_seq).request
            text = f"{entry.client}: #{entry.request_seq} {_answered(entry, request)}"
        case UnjudgedEntry():
            text = f"{entry.client}: refused: {entry.code}: {entry.message}"
        case MandateEntry():
            text = f"mandate {entry.nonce}"
        case EventEntry():
            text = entry.event + (f": {entry.detail}" if entry.detail else "")
        case _:
            text = "the journal begins"
    line = f"#{row[0]:<5} {iso_time(entry.at_ms)} {printable(text, 600)}"
    # It comes last, so that a client's words cannot be taken for the verdict.
    return f'{line}; reason: "{shown_reason(reason)}"' if (reason := reason_of(entry)) else line


def reason_of(entry: Entry) -> str | None:
    """Why a client of the JSON API says that it made this request, in its own words."""
    if not isinstance(entry, RequestEntry):
        return None
    body = msgspec.json.decode(entry.request, type=_ApiRequest).body
    return body.reason if body and body.reason.strip() else None


def shown_reason(reason: str) -> str:
    return printable(" ".join(reason.split()), MAX_REASON_CHARACTERS)


def _first_few(items: list[str]) -> str:
    more = len(items) - _ITEMS_SHOWN
    return "; ".join(items[:_ITEMS_SHOWN]) + (f"; and {more} more" if more > 0 else "")


def _asked(entry: RequestEntry) -> list[str]:
    """One text for each order or cancel of the request."""
    action, readings = entry.action, entry.situation.markets
    markets = [m.name if (m := readings.get(a)) else f"asset {a}" for a in assets_of(action)]
    if isinstance(action, UpdateLeverage):
        return [f"set {markets[0]} to {action.leverage}x"]
    if not (orders := orders_of(action)):
        targets = zip(markets, targets_of(action), strict=True)
        return [f"cancel {market} order {target}" for market, target in targets]
    verb = "modify to " if changes_of(action) else ""
    return [verb + _order(order, market) for order, market in zip(orders, markets, strict=True)]


def _order(order: Order, market: str) -> str:
    text = order_in_words(market, order.is_buy, order.size, order.price, None)
    text += " reduce-only" * order.reduce_only
    if trigger := order.kind.trigger:
        text += f" ({'stop' if trigger.tpsl == 'sl' else 'take-profit'} at {trigger.price_text})"
    return text


def _answered(entry: AnswerEntry, request: Entry | None) -> str:
    asked = _asked(request) if isinstance(request, RequestEntry) else []
    outcomes = [_outcome(entry, status) for status in statuses_of(entry.answer, len(asked))]
    if not asked:
        return _first_few([_outcome(entry, s) for s in statuses_of(entry.answer)])
    return _first_few([f"{what}: {became}" for what, became in zip(asked, outcomes, strict=True)])


def _outcome(entry: AnswerEntry, status: Status) -> str:
    if entry.outcome == "unknown":
        return "no answer yet, so it may have been done"
    if status.error:
        return f"{_FAILED[entry.outcome]}: {status.error}"
    if status.kind == "filled":
        at = f" at {status.price:f}" if status.price else ""
        return f"filled {status.size:f}{at} (order {status.oid})"
    if status.kind == "resting":
        return f"resting (order {status.oid})"
    if status.raw is None:
        return "done"
    return _IN_WORDS.get(status.text) or msgspec.json.encode(status.raw).decode()
