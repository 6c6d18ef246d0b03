"""Starts the `mandate` command, under a name that no file of the user's is likely to have."""

import os
import sys


def main() -> None:
    # The standard library and our own packages go ahead of whatever is on PYTHONPATH.
    sys.path[:0] = [os.path.dirname(os.__file__), os.path.dirname(__file__)]
    import cli.main

    cli.main.main()
