"""What others do with the account. It is journaled, and a trade in a counted market freezes."""
