"""A history whose copies cost the same however long it is."""

from collections.abc import Iterator

from venue.practice.wire import Json


class Rows:
    """The newest `kept` rows, oldest first. A snapshot shares the list and remembers its end."""

    __slots__ = ("_end", "_kept", "_rows")

    def __init__(self, kept: int) -> None:
        self._kept, self._end = kept, 0
        self._rows: list[Json] = []

    def append(self, row: Json) -> None:
        if self._end == 2 * self._kept:
            self._rows = self._rows[self._kept :]  # A new list, since snapshots hold the old one.
        self._rows.append(row)
        self._end = len(self._rows)

    def snapshot(self) -> "Rows":
        copy = Rows(self._kept)
        copy._rows, copy._end = self._rows, self._end
        return copy

    def newest(self, count: int) -> list[Json]:
        return self._rows[max(0, self._end - count) : self._end]

    def __iter__(self) -> Iterator[Json]:
        return iter(self.newest(self._kept))

    def __len__(self) -> int:
        return min(self._end, self._kept)
