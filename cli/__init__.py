"""The `mandate` command: it parses, prints, and leads the ceremonies."""

__all__: list[str] = []
