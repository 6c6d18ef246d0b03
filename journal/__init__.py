"""The record of every request, and the counters that follow from it."""
