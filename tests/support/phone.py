"""An offline QR wallet made of Keystone's libraries and viem, which shares no code with ours."""

import json
import re
import subprocess

from tests.support.outside import PROJECT, node_folder, program

OWNER = "0xf39Fd6e51aad88F6F4ce6aB8827279cffFb92266"
FORMS = ("hdkey", "account", "multi", "legacy", "airgap")  # Only legacy's first is not OWNER.
OTHER_MNEMONIC = "abandon " * 11 + "about"
OTHER_OWNER = "0x9858EfFD232B4033E47d90003D41EC34EcaEda94"
_SYNC_CODES = {}  # They never change, and each start of Node takes half a second.


class PhoneRefused(Exception):
    pass


def phone_dir():
    return node_folder("phone", "phone.mjs")


class Phone:
    def __init__(self, form="hdkey", mnemonic=None):
        self._options = ["--form", form, *(["--mnemonic", mnemonic] if mnemonic else [])]
        self.shown = None  # The typed data that the last `sign` put on its screen.

    def sync(self, fragment=None):
        if (key := (*self._options, fragment)) not in _SYNC_CODES:
            _SYNC_CODES[key] = self._run("sync", "", fragment).stdout
        return _SYNC_CODES[key].split()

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
