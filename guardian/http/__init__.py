"""The doors through which clients ask. Nothing here can reach the key or write the journal."""
