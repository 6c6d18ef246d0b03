"""The deterministic simulation. docs/simulation.md describes it."""
