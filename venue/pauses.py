"""How long to wait before trying again."""

from collections.abc import Iterator


def pauses(first_seconds: float, longest_seconds: float, factor: float = 2) -> Iterator[float]:
    """Each is `factor` times the one before, up to the longest. They never end."""
    seconds = first_seconds
    while True:
        yield seconds
        seconds = min(seconds * factor, longest_seconds)
