"""What tests need from outside the project. Absent, it skips the test; in CI it fails it."""

import fcntl
import functools
import hashlib
import json
import os
import shutil
import subprocess
import tempfile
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


def node_folder(name, script):
    return installed_with_npm(name, shared(f"{name}/package.json"), shared(f"{name}/{script}"))


@functools.cache
def installed_with_npm(name, *files):
    """A folder with these files and their packages, installed once for all runs and workers."""
    version = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:12]
    folder = Path(tempfile.gettempdir()) / f"mandate-{name}-{os.getuid()}-{version}"
    folder.mkdir(mode=0o700, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            for path in files:
                shutil.copyfile(path, folder / path.name)
            command = [program("npm"), "install", "--ignore-scripts", "--no-audit", "--no-fund"]
            subprocess.run(command, cwd=folder, check=True)
            (folder / "installed").touch()
    return folder
