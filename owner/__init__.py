"""The owner's tools: ceremonies, status, the audit, the hand-over. No guardian loads them."""
