"""Reads, verifies and exports the journal, in constant memory, beside a running guardian."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from agentkey.home import Home
from journal.entries import GENESIS, Heading, Row, broken_chain, heading_of, link
from journal.file import LEDGER
from journal.reader import open_journal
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


def find_ledger(home: Home) -> Path | None:
    """None if no guardian has run in this home."""
    return home.path / LEDGER if home.identity().ledger_id or home.has(LEDGER) else None


def ledger_path(home: Home) -> Path:
    if (path := find_ledger(home)) is None:
        raise MandateError("no-journal", "no guardian has run here yet", "run `mandate guard`")
    return path


def stored_rows(path: Path, after: int = 0, *, newest_first: bool = False) -> Iterator[Row]:
    with open_journal(path) as journal:
        yield from journal.rows(after, newest_first=newest_first)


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
            raise broken_chain(count, "is missing")
        if stored_hash != head:
            raise broken_chain(seq, "was changed")
    if not count:
        raise broken_chain(1, "is missing")
    return count, head
