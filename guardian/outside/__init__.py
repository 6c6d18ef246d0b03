"""Trades in the counted markets that the guardian did not send, which freeze the home."""
