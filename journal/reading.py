"""Reads, verifies and exports the journal, in constant memory, beside a running guardian."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import msgspec

from agentkey.home import Home
from journal import file as ledger_file
from journal.entries import GENESIS, Entry, Heading, decode_entry, link, read_heading
from journal.tail import Row as Row
from journal.tail import continuing, read_lines
from mandate.errors import MandateError

MAX_LINE_BYTES = 4 * 1024 * 1024


class _Line(msgspec.Struct):
    seq: int
    hash: str
    entry: msgspec.Raw


@dataclass(frozen=True, slots=True)
class Filter:
    client: str | None = None
    kind: str | None = None
    since_ms: int = 0
    refused_only: bool = False

    def takes(self, heading: Heading) -> bool:
        refused = heading.kind == "unjudged" or bytes(heading.refused) != b"null"
        return (
            self.client in (None, heading.client)
            and self.kind in (None, heading.kind)
            and heading.at_ms >= self.since_ms
            and (refused or not self.refused_only)
        )


def ledger_path(home: Home) -> Path:
    if home.identity().ledger_id is None and not home.has(ledger_file.LEDGER):
        raise MandateError("no-journal", "no guardian has run here yet", "run `mandate guard`")
    return home.path / ledger_file.LEDGER


def stored_rows(path: Path, after: int = 0, *, newest_first: bool = False) -> Iterator[Row]:
    order = "DESC" if newest_first else "ASC"
    query = f"SELECT seq, hash, CAST(body AS BLOB) FROM journal WHERE seq > ? ORDER BY seq {order}"
    lines = read_lines(path)  # Read first, since the tail drops what the ledger has taken.
    with closing(ledger_file.connect(path, writable=False)) as db:
        try:
            db.execute("BEGIN")
            last = db.execute("SELECT max(seq), CAST(hash AS BLOB) FROM journal").fetchone()
            tail = [row for row, _ in continuing(lines, last[0] or 0, last[1] or GENESIS)]
            stored, tail = db.execute(query, (after,)), [row for row in tail if row[0] > after]
            yield from chain(reversed(tail), stored) if newest_first else chain(stored, tail)
        except sqlite3.Error as error:
            raise ledger_file.damaged(path, str(error)) from None


def exported_rows(path: Path) -> Iterator[Row]:
    with path.open("rb") as file:
        for number, raw in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1):
            if not (text := raw.removeprefix(b"\xef\xbb\xbf").strip()):
                continue
            try:
                line = msgspec.json.decode(text, type=_Line)
                row = line.seq, bytes.fromhex(line.hash), bytes(line.entry)
            except (msgspec.DecodeError, ValueError, RecursionError):
                message = f"line {number} of {path} is not a journal line in UTF-8, under 4 MiB"
                raise MandateError("malformed", message, "export it again") from None
            yield row


def export_line(row: Row) -> bytes:
    """The entry keeps its stored bytes, which are what was hashed."""
    return b'{"seq":%d,"hash":"%s","entry":%s}\n' % (row[0], row[1].hex().encode(), row[2])


def heading_of(row: Row) -> Heading:
    try:
        return read_heading(row[2])
    except (msgspec.DecodeError, ValueError):
        raise _broken(row[0], "is not an entry") from None


def entry_of(row: Row) -> Entry:
    try:
        return decode_entry(row[2])
    except (msgspec.DecodeError, ValueError):
        raise _broken(row[0], "is not an entry") from None


def with_cited_mandates(rows: Iterable[Row], wanted: Filter) -> Iterator[Row]:
    """The rows that `wanted` takes, each request after the mandate that it cites."""
    uncited: dict[int | None, Row] = {}
    for row in rows:
        heading = heading_of(row)
        if wanted.takes(heading):
            if heading.mandate in uncited:
                yield uncited.pop(heading.mandate)
            yield row
        elif heading.kind == "mandate":
            uncited[heading.nonce] = row


def verify_chain(rows: Iterable[Row]) -> tuple[int, bytes]:
    """The number of entries and the chain's head."""
    count, head = 0, GENESIS
    for seq, stored_hash, body in rows:
        count, head = count + 1, link(head, body)
        if seq != count:
            raise _broken(count, "is missing")
        if stored_hash != head:
            raise _broken(seq, "was changed")
    if not count:
        raise _broken(1, "is missing")
    return count, head


def _broken(seq: int, fault: str) -> MandateError:
    hint = "trust nothing from there on; `mandate audit` compares with the venue's own history"
    return MandateError("broken-chain", f"journal entry {seq} {fault}", hint)
