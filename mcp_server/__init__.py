"""The MCP server: a client of the guardian's JSON API, which holds no key and opens no home."""
