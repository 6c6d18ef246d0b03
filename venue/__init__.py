"""The Hyperliquid client, and a practice venue that stands in for it on loopback."""

__all__: list[str] = []
