"""Follows the account at the venue, over the websocket and over HTTP."""
