"""What the next run must know of the last requests, in files apart from the ledger.

Exits go on when the ledger is lost or the disk is full. So these files have a fixed size and are
overwritten in place, which needs no free space. No failure here stops an exit.
"""

import hashlib
import logging
import os
import struct
from contextlib import suppress
from pathlib import Path

log = logging.getLogger(__name__)
SENDS, WEIGHTS = "recent-sends-1.bin", "recent-weights-1.bin"


class _Slots:
    def __init__(self, path: Path, layout: str, count: int) -> None:
        self._fd, self._slot, self._count = -1, struct.Struct(layout), count
        size, stored = self._slot.size * count, b""
        try:
            self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            stored = os.pread(self._fd, size, 0)
            os.pwrite(self._fd, bytes(size - len(stored)), len(stored))
        except OSError as error:
            log.warning("cannot use %s (%s)", path.name, error.strerror)
        self.stored = list(self._slot.iter_unpack(stored.ljust(size, b"\0")))

    def write(self, index: int, *values: int | bytes) -> None:
        with suppress(OSError, struct.error):
            os.pwrite(self._fd, self._slot.pack(*values), index % self._count * self._slot.size)

    def close(self) -> None:
        with suppress(OSError):
            os.close(self._fd)
        self._fd = -1


class RecentSends:
    """Without it, the next run would send a repeated exit again, or choose too low a nonce."""

    def __init__(self, folder: Path) -> None:
        # Each slot has a serial number, the nonce, and a hash of the idempotency key.
        self._slots = _Slots(folder / SENDS, ">QQ16s", 4096)
        self._hashes = {key_hash for _, _, key_hash in self._slots.stored}
        self.earlier_nonce: int  # The last nonce of an earlier run.
        self._serial, self.earlier_nonce, _ = max(self._slots.stored)
        self.close = self._slots.close

    def was_sent_earlier(self, key: str) -> bool:
        return _hash(key) in self._hashes

    def add(self, nonce: int, key: str | None) -> None:
        self._serial += 1
        self._slots.write(self._serial, self._serial, nonce, _hash(key or ""))


class RecentWeights:
    """Without it, a few restarts in a minute would spend the request weight that exits need.

    Each run has a slot of its own, or in a loop of restarts the sum would only ever grow.
    """

    def __init__(self, folder: Path, now_ms: int | None, window_ms: int) -> None:
        """If the time is not known, the last run counts as having ended just now."""
        # Each slot has a time, and the weight that its run had spent in the minute before.
        self._slots = _Slots(folder / WEIGHTS, ">QQ", 32)
        end_ms = now_ms or max(self._slots.stored)[0]
        runs = [run if abs(end_ms - run[0]) < window_ms else (0, 0) for run in self._slots.stored]
        self.earlier_weight: int = sum(weight for _, weight in runs)
        self._own = runs.index(min(runs))
        self.close = self._slots.close

    def save(self, now_ms: int, weight: int) -> None:
        self._slots.write(self._own, now_ms, weight)


def _hash(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()[:16]
