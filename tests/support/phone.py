"""An offline QR wallet made of Keystone's libraries and viem, which shares no code with ours."""

import fcntl
import functools
import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.outside import PROJECT, program, shared

OWNER = "0xf39Fd6e51aad88F6F4ce6aB8827279cffFb92266"
FORMS = ("hdkey", "account", "multi", "legacy", "airgap")  # Only legacy's first is not OWNER.
OTHER_MNEMONIC = "abandon " * 11 + "about"
OTHER_OWNER = "0x9858EfFD232B4033E47d90003D41EC34EcaEda94"


class PhoneRefused(Exception):
    pass


@functools.cache
def phone_dir():
    """A folder with phone.mjs and its packages, installed once for all runs and workers."""
    files = [shared("phone/package.json"), shared("phone/phone.mjs")]
    version = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:12]
    folder = Path(tempfile.gettempdir()) / f"mandate-phone-{os.getuid()}-{version}"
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


class Phone:
    def __init__(self, form="hdkey", mnemonic=None):
        self._options = ["--form", form, *(["--mnemonic", mnemonic] if mnemonic else [])]
        self.shown = None  # The typed data that the last `sign` put on its screen.

    def sync(self, fragment=None):
        return self._run("sync", "", fragment).stdout.split()

    def sign(self, parts, fragment=None):
        done = self._run("sign", "\n".join(parts) + "\n", fragment)
        self.shown = json.loads(done.stderr)
        return done.stdout.split()

    def sign_json(self, typed_data):
        return self._run("sign-json", json.dumps(typed_data), None).stdout.strip()

    def _run(self, command, text, fragment):
        options = [*self._options, *(["--fragment", str(fragment)] if fragment else [])]
        done = subprocess.run(
            [program("node"), "--no-warnings", phone_dir() / "phone.mjs", command, *options],
            input=text,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise PhoneRefused(done.stderr.strip())
        return done


def viem_accepts(file, owner):
    """By the lines that the docs give."""
    script = re.search(r"```js\n(.*?)```", (PROJECT / "docs/formats.md").read_text(), re.S)[1]
    command = [program("node"), "--input-type=module", "-", file, owner]
    done = subprocess.run(command, input=script.encode(), cwd=phone_dir(), capture_output=True)
    return done.returncode == 0
