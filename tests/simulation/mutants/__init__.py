"""Shows that the simulation can fail, by putting faults into a copy of the guardian."""
