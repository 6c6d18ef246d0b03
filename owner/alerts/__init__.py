"""Tells the owner what matters, from a process that holds no key."""
