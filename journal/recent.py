"""Remembers the last requests that were sent, in a file apart from the ledger.

Exits go on when the ledger is lost or the disk is full. Without this file, the next run would send
a repeated exit a second time, and could choose a nonce that the venue rejects as too low. The file
has a fixed size and is overwritten in place, so it needs no free space. No failure here stops an
exit.
"""

import hashlib
import logging
import os
import struct
from contextlib import suppress
from pathlib import Path

log = logging.getLogger(__name__)
FILE = "recent-sends-1.bin"
_SLOT = struct.Struct(">QQ16s")  # A serial number, the nonce, and a hash of the idempotency key.
_SLOTS = 4096


class RecentSends:
    def __init__(self, folder: Path) -> None:
        self._fd, stored = -1, b""
        try:
            self._fd = os.open(folder / FILE, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            stored = os.pread(self._fd, _SLOT.size * _SLOTS, 0)
            os.pwrite(self._fd, bytes(_SLOT.size * _SLOTS - len(stored)), len(stored))
        except OSError as error:
            log.warning("cannot use %s (%s)", FILE, error.strerror)
        slots = list(_SLOT.iter_unpack(stored.ljust(_SLOT.size * _SLOTS, b"\0")))
        self._hashes = {key_hash for _, _, key_hash in slots}
        self.earlier_nonce: int  # The last nonce of an earlier run.
        self._serial, self.earlier_nonce, _ = max(slots)

    def was_sent_earlier(self, key: str) -> bool:
        return _hash(key) in self._hashes

    def add(self, nonce: int, key: str | None) -> None:
        self._serial += 1
        with suppress(OSError, struct.error):
            slot = _SLOT.pack(self._serial, nonce, _hash(key or ""))
            os.pwrite(self._fd, slot, self._serial % _SLOTS * _SLOT.size)

    def close(self) -> None:
        with suppress(OSError):
            os.close(self._fd)
        self._fd = -1


def _hash(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()[:16]
