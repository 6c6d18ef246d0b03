"""A loopback stand-in for Hyperliquid Testnet.

It shares no parser or encoder with the rest of the project, so a signature that it accepts has
been checked by a second implementation.
"""

__all__ = []
