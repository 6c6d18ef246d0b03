"""The clients, the owner and the faults."""
