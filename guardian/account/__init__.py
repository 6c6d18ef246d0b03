"""What the guardian knows of the account at the venue."""
