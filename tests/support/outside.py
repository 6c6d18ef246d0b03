"""What tests need from outside the project. Absent, it skips the test; in CI it fails it."""

import json
import os
import shutil
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]
SHARED = PROJECT.parent / "shared"


def absent(what):
    if os.environ.get("CI") == "true":
        pytest.fail(f"{what} is required in CI")
    pytest.skip(f"needs {what}", allow_module_level=True)


def shared(relative):
    path = SHARED / relative
    if not path.exists():
        absent(f"../shared/{relative}")
    return path


def vectors(relative):
    return json.loads(shared(f"vectors/{relative}").read_text())


def program(*names):
    """The path of the first of these programs that is installed."""
    return next(filter(None, map(shutil.which, names)), None) or absent(names[0])
