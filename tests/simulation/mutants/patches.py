"""Reads patches.toml, where each fault is a list of edits: a file, its text, and a replacement."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[3]
MUTANTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())


def patched_files(name):
    """The new text of each file that the fault changes."""
    files = {}
    for edit in MUTANTS[name]["edits"]:
        path = edit["file"]
        text = files.get(path) or (ROOT / path).read_text()
        if (count := text.count(edit["old"])) != 1:
            raise ValueError(f"{name}: {path} holds {edit['old']!r} {count} times, and not once")
        files[path] = text.replace(edit["old"], edit["new"])
    return files
