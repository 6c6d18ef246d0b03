"""The ceremonies (new, amend, rotate, revoke) as plain functions that can be run again."""
