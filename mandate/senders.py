"""The names under which the guardian's own actions are journaled. No client can have one."""

GUARDIAN = "guardian"  # It cancels, closes and lowers leverage unasked.
BACKSTOP = "the backstop"  # It keeps stops at the venue, so that the loss limit holds without us.
# Not a sender: an order that a guardian placed, before the ledger that says for whom was lost.
FORGOTTEN = "unknown client"
