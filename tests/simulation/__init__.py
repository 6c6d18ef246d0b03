"""The deterministic simulation. docs/testing.md describes it."""
