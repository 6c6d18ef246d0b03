"""The plain JSON API, for callers that keep no state of their own."""
