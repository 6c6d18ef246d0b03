"""Where the guardian is, and the secret that the server shows it."""

import os
import re
import stat
from pathlib import Path

from mandate.errors import MandateError

DEFAULT_URL = "http://127.0.0.1:8751"
MAX_FILE_BYTES = 1024


def read_secret(path: Path) -> str:
    """The secret as 0x and lower-case digits. No message quotes the file."""
    make_one = "the owner makes one with `mandate client add NAME --secret-file FILE`"
    try:
        # Without O_NONBLOCK, a named pipe would hang the server.
        with open(path, "rb", opener=lambda p, flags: os.open(p, flags | os.O_NONBLOCK)) as file:
            mode, data = os.fstat(file.fileno()).st_mode, file.read(MAX_FILE_BYTES + 1) or b""
    except OSError as error:
        message = f"cannot read {path}: {error.strerror}"
        raise MandateError("bad-secret-file", message, make_one) from None
    found = re.fullmatch(
        r"\s*(?:0x)?([0-9a-f]{64})\s*", data.decode("utf-8-sig", "replace").lower()
    )
    if not found or len(data) > MAX_FILE_BYTES:
        message = f"{path} must hold one client secret, 64 hex digits, in UTF-8, and nothing else"
        raise MandateError("bad-secret-file", message, make_one)
    if mode & (stat.S_IRWXG | stat.S_IRWXO):
        message = f"other users of this computer have access to {path}"
        raise MandateError("bad-secret-file", message, "the owner must run `chmod 600` on it")
    return "0x" + found[1]


def parse_guardian_url(text: str) -> str:
    url = text.strip().rstrip("/")
    found = re.fullmatch(r"https?://(?:[\w.-]+|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?", url, re.I | re.A)
    if not found or not 0 < int(found[1] or 80) < 65536:
        hint = f"give one such as {DEFAULT_URL}, with no path"
        raise MandateError("usage", "--guardian is not a guardian's URL", hint)
    return url
