"""The journal's newest entries, from when they are made until the ledger has them on disk.

An exit may wait neither for a sync nor for SQLite's lock, and its record must outlive a killed
guardian. So it is first written to this plain file, which is never synced. Each line stands alone,
and counts only if its hashes continue the ledger's chain, so a torn or stale line does no harm.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from journal.entries import link

Row = tuple[int, bytes, bytes]  # Sequence number, hash, stored bytes.


class Line(msgspec.Struct):
    rows: list[tuple[int, bytes, msgspec.Raw]]
    facts: bytes  # A MessagePack map of the facts that must be kept with these rows or not at all.


def tail_of(ledger: Path) -> Path:
    return ledger.with_name(f"{ledger.stem}-tail-1.bin")


def read_lines(ledger: Path) -> list[Line]:
    lines = []
    with suppress(OSError):
        for text in tail_of(ledger).read_bytes().split(b"\n"):
            with suppress(msgspec.DecodeError, ValueError, RecursionError):
                lines.append(msgspec.json.decode(text, type=Line))
    return sorted((line for line in lines if line.rows), key=lambda line: line.rows[-1][0])


def continuing(lines: list[Line], seq: int, head: bytes) -> Iterator[tuple[Row, dict[str, Any]]]:
    """The rows that follow entry `seq`, whose hash is `head`, each with the facts of its line."""
    for line in lines:
        try:
            facts = msgspec.msgpack.decode(line.facts, type=dict[str, Any])
        except (msgspec.DecodeError, ValueError):
            continue
        for at, digest, body in line.rows:
            if at == seq + 1 and digest == link(head, bytes(body)):
                seq, head = at, digest
                yield (seq, head, bytes(body)), facts


class Tail:
    """Writes the file. No failure here stops an exit: the entries also wait in memory."""

    def __init__(self, ledger: Path | None) -> None:
        self.seq = 0  # Of the last entry that it holds.
        self._path = tail_of(ledger) if ledger else None
        self._fd, self._end = -1, 0
        self._needed: list[tuple[int, bytes]] = []  # Lines, each with its last entry's seq.
        if self._path:
            with suppress(OSError):
                self._fd = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
                self._end = os.fstat(self._fd).st_size

    def add(self, rows: list[Row], facts: dict[str, Any]) -> None:
        raw = [(seq, digest, msgspec.Raw(body)) for seq, digest, body in rows]
        line = b"\n%s\n" % msgspec.json.encode(Line(raw, msgspec.msgpack.encode(facts)))
        if self._write(line, self._end):
            self.seq = rows[-1][0]
            self._needed.append((self.seq, line))

    def forget(self, stored_seq: int) -> None:
        """Goes back to the file's start, unless that would write over a line that is needed."""
        self._needed = [(seq, line) for seq, line in self._needed if seq > stored_seq]
        lines = b"".join(line for _, line in self._needed)
        if 2 * len(lines) <= self._end:
            self._write(lines, 0)

    def close(self, *, is_needed: bool) -> None:
        with suppress(OSError):
            os.close(self._fd)
            if self._path and not is_needed:
                self._path.unlink()
        self._fd = -1

    def _write(self, data: bytes, offset: int) -> bool:
        with suppress(OSError):
            if os.pwrite(self._fd, data, offset) == len(data):
                self._end = offset + len(data)
                return True
        return False
