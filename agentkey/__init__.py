"""The agent key, its seal and the home that keeps it."""

__all__: list[str] = []
