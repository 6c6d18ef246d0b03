"""The fountain code of multipart URs (BCR-2024-001): which fragments a part mixes, and back."""

import hashlib
import struct
from collections.abc import Iterator, Sequence
from itertools import accumulate

_MASK = 2**64 - 1


class Xoshiro:
    """xoshiro256**. Sender and reader must draw the very same numbers."""

    def __init__(self, seed: bytes) -> None:
        self._state: tuple[int, ...] = struct.unpack(">4Q", hashlib.sha256(seed).digest())

    def next(self) -> int:
        s0, s1, s2, s3 = self._state
        output = _rotate(s1 * 5 & _MASK, 7) * 9 & _MASK
        s2, s3 = s2 ^ s0, s3 ^ s1
        self._state = (s0 ^ s3, s1 ^ s2, s2 ^ (s1 << 17 & _MASK), _rotate(s3, 45))
        return output

    def fraction(self) -> float:
        return self.next() / 2**64

    def below(self, bound: int) -> int:
        return int(self.fraction() * bound)

    def weighted(self, weights: Sequence[float]) -> int:
        """An index, by the alias method in the reference's order of steps."""
        *_, total = accumulate(weights)  # From Python 3.12, sum() rounds unlike the reference.
        shares = [weight * len(weights) / total for weight in weights]
        small: list[int] = []
        large: list[int] = []
        for index in reversed(range(len(shares))):
            (small if shares[index] < 1 else large).append(index)
        aliases = {}
        while small and large:
            less, more = small.pop(), large.pop()
            aliases[less] = more
            shares[more] += shares[less] - 1
            (small if shares[more] < 1 else large).append(more)
        column, height = self.below(len(shares)), self.fraction()
        return column if height < shares[column] else aliases.get(column, column)

    def shuffled(self, count: int) -> Iterator[int]:
        remaining = list(range(count))
        while remaining:
            yield remaining.pop(self.below(len(remaining)))


def _rotate(word: int, bits: int) -> int:
    return (word << bits | word >> (64 - bits)) & _MASK


def fragment_size(length: int, max_fragment: int) -> int:
    return -(-length // -(-length // max_fragment))


def split(message: bytes, max_fragment: int) -> list[bytes]:
    size = fragment_size(len(message), max_fragment)
    return [message[at : at + size].ljust(size, b"\0") for at in range(0, len(message), size)]


def draw_degree(generator: Xoshiro, count: int) -> int:
    return 1 + generator.weighted([1 / (index + 1) for index in range(count)])


def mixed_indexes(sequence: int, count: int, checksum: int) -> list[int]:
    if sequence <= count:
        return [sequence - 1]
    generator = Xoshiro(sequence.to_bytes(4) + checksum.to_bytes(4))
    degree = draw_degree(generator, count)
    order = generator.shuffled(count)
    return [next(order) for _ in range(degree)]


def mix(fragments: Sequence[bytes], sequence: int, checksum: int) -> bytes:
    mixed = 0
    for index in mixed_indexes(sequence, len(fragments), checksum):
        mixed ^= int.from_bytes(fragments[index])
    return mixed.to_bytes(len(fragments[0]))


class Joiner:
    """Solves for the fragments by elimination, so it never holds more rows than fragments."""

    def __init__(self, count: int, size: int, checksum: int) -> None:
        self.count = count
        self._size = size
        self._checksum = checksum
        self._rows: dict[int, tuple[int, int]] = {}  # Highest index to (bit per index, their XOR).

    @property
    def known(self) -> int:
        return len(self._rows)

    def add(self, sequence: int, data: bytes) -> None:
        bits = sum(1 << index for index in mixed_indexes(sequence, self.count, self._checksum))
        value = int.from_bytes(data)
        while row := self._rows.get(bits.bit_length() - 1):
            bits, value = bits ^ row[0], value ^ row[1]
        if bits:
            self._rows[bits.bit_length() - 1] = bits, value

    def join(self) -> bytes:
        """The padded message, once `known` has reached `count`."""
        fragments: list[int] = []
        for index in range(self.count):
            bits, value = self._rows[index]
            for lower, fragment in enumerate(fragments):
                if bits >> lower & 1:
                    value ^= fragment
            fragments.append(value)
        return b"".join(fragment.to_bytes(self._size) for fragment in fragments)
