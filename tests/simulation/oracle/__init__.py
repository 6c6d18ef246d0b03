"""Judges a run from the venue's true state. It imports nothing from the product."""
