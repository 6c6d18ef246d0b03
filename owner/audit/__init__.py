"""Checks a journal against the owner's mandates and the venue's history. It needs no secret."""
