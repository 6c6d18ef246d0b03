"""The `mandate` command: it parses options, prompts and prints. The work is done in `owner`."""
