"""Checks what the guardian assumes of the venue, with a throwaway account on Testnet."""
