"""Starts the `mandate` command, under a name that no file of the user's is likely to have."""

import gc
import os
import sys


def main() -> None:
    # The standard library and our own packages go ahead of whatever is on PYTHONPATH.
    sys.path[:0] = [os.path.dirname(os.__file__), os.path.dirname(__file__)]
    gc.set_threshold(10_000)  # What the imports make is never garbage, so it is searched seldom.
    import cli.main

    cli.main.main()
