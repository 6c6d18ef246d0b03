"""The HTTP and websocket endpoints. Nothing here can reach the key or write the journal."""
