"""The agent key, its seal and the home that keeps it."""
