"""Uniform Resources (BCR-2020-005): the text that QR wallets put in their codes."""

import itertools
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import cbor2

from mandate.errors import MandateError
from signer import bytewords, cbor, fountain

MAX_MESSAGE_BYTES = 64 * 1024
MAX_FRAGMENTS = 1000
MAX_UNDER_WAY = 16
MAX_SEQUENCE = 2**16 - 1  # Ours start over here, so that every frame fits one QR version.
_MAX_TEXT = 2 * MAX_MESSAGE_BYTES + 200
_TEXT = re.compile(r"ur:([a-z0-9-]{1,64})/(?:([0-9]{1,10})-([0-9]{1,10})/)?([a-z]+)")


@dataclass(frozen=True, slots=True)
class UR:
    type: str
    cbor: bytes = field(repr=False)  # A wallet may have put a private key here.


class Progress(NamedTuple):
    have: int
    total: int

    def __str__(self) -> str:
        return f"{self.have} of {self.total} parts"


def fragment_count(ur: UR, max_fragment: int) -> int:
    return len(fountain.split(ur.cbor, max_fragment))


def ur_part(ur: UR, max_fragment: int, sequence: int) -> str:
    """Part number `sequence`, from 1, in the upper case that QR codes pack best."""
    fragments = fountain.split(ur.cbor, max_fragment)
    if len(fragments) == 1:
        return f"ur:{ur.type}/{bytewords.encode(ur.cbor)}".upper()
    checksum = zlib.crc32(ur.cbor)
    data = fountain.mix(fragments, sequence, checksum)
    body = cbor2.dumps([sequence, len(fragments), len(ur.cbor), checksum, data])
    return f"ur:{ur.type}/{sequence}-{len(fragments)}/{bytewords.encode(body)}".upper()


def ur_parts(ur: UR, max_fragment: int) -> Iterator[str]:
    """The one part, or else the plain fragments and then mixed ones without end."""
    turns = range(1) if fragment_count(ur, max_fragment) == 1 else itertools.count()
    return (ur_part(ur, max_fragment, turn % MAX_SEQUENCE + 1) for turn in turns)


class _Message(NamedTuple):
    type: str
    length: int
    checksum: int


class Decoder:
    """Joins parts in any order, keeping those of different URs apart."""

    def __init__(self) -> None:
        self._under_way: dict[tuple[_Message, int], fountain.Joiner] = {}  # Latest last.
        self._whole: dict[_Message, UR] = {}

    @property
    def progress(self) -> Progress | None:
        """Of the unfinished UR that was seen last."""
        for (message, _), joiner in reversed(self._under_way.items()):
            if message not in self._whole:
                return Progress(joiner.known, joiner.count)
        return None

    def add(self, text: str) -> UR | None:
        """The UR that `text` belongs to, if it is whole by now."""
        if len(text) > _MAX_TEXT:
            raise _too_large()
        found = _TEXT.fullmatch(text.strip().lower())
        body = bytewords.decode(found[4]) if found else None
        if not found or not body:
            raise cbor.damaged()
        if not found[2]:
            return UR(found[1], body)
        sequence, count, length, checksum, data = cbor.load(body, tuple[int, int, int, int, bytes])
        if count > MAX_FRAGMENTS or max(length, len(data)) > MAX_MESSAGE_BYTES:
            raise _too_large()
        if not (
            (sequence, count) == (int(found[2]), int(found[3]))
            and 0 < sequence < 2**32
            and 0 <= checksum < 2**32
            and 0 <= (count - 1) * len(data) < length <= count * len(data)
        ):
            raise cbor.damaged()
        message = _Message(found[1], length, checksum)
        return self._whole.get(message) or self._join(message, sequence, count, data)

    def _join(self, message: _Message, sequence: int, count: int, data: bytes) -> UR | None:
        key = message, len(data)
        joiner = self._under_way.pop(key, fountain.Joiner(count, len(data), message.checksum))
        joiner.add(sequence, data)
        if joiner.known < count:
            self._under_way[key] = joiner
            if len(self._under_way) > MAX_UNDER_WAY:
                del self._under_way[next(iter(self._under_way))]
            return None
        joined = joiner.join()[: message.length]
        if zlib.crc32(joined) != message.checksum:
            raise cbor.damaged()
        self._whole[message] = UR(message.type, joined)
        return self._whole[message]


def _too_large() -> MandateError:
    return MandateError(
        "too-large",
        f"the code claims over {MAX_MESSAGE_BYTES // 1024} KiB or {MAX_FRAGMENTS} parts",
        "no wallet sends that much; check which code you scanned",
    )
