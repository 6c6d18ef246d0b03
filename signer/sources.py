"""Whatever a person hands over from a wallet. It may be a secret, so no error repeats it."""

import os
import re
import shlex
import sys
from collections.abc import Sequence

from mandate.errors import MandateError
from mandate.ethereum import Signature
from mandate.secret_text import looks_secret
from signer.kinds import Item, private_key
from signer.ur import Decoder, Progress

MAX_FILE_BYTES = 32 * 1024 * 1024
MAX_TEXT_BYTES = 256 * 1024
_SIGNATURE = re.compile(r"(?:0x)?([0-9a-f]{130})", re.IGNORECASE)


class Scanner:
    """Takes sources one at a time and gives back the items that are whole by then."""

    def __init__(self) -> None:
        self._decoder = Decoder()

    @property
    def progress(self) -> Progress | None:
        return self._decoder.progress

    def add(self, source: str) -> list[Item]:
        """A file's name, also as a terminal pastes it, or the text itself."""
        if paths := _paths_in(source):
            return _distinct([item for path in paths for item in self.add_file(_read(path))])
        return self._add_text(source)

    def add_file(self, data: bytes) -> list[Item]:
        """The contents of a picture or a text file. Nothing in them is taken for a file's name."""
        from signer.pictures import codes_in  # Slow to import.

        if len(data) > MAX_FILE_BYTES:
            raise _too_large("file", f"{MAX_FILE_BYTES // 2**20} MiB")
        codes = codes_in(data)
        if codes is not None:
            return self.add_codes(codes)
        return self._add_text(data.decode("utf-8-sig", errors="replace"))

    def add_codes(self, codes: Sequence[str]) -> list[Item]:
        """The texts of one picture's codes, of which some may have nothing to do with us."""
        if not codes:
            raise MandateError(
                "no-code",
                "no QR code can be read in the picture",
                "take it again, sharp and without glare, with the code's whole border in view",
            )
        if any(map(looks_secret, codes)):
            raise private_key()
        if ours := [code for code in codes if _is_ours(code.strip())]:
            return self._add_words(ours)
        raise MandateError(
            "wrong-type",
            "that QR code is neither a wallet's sync code nor a signature",
            "in the wallet's connect menu, choose MetaMask; an address alone is not enough",
        )

    def _add_text(self, text: str) -> list[Item]:
        # A binary file is not text that is too long, however large it is.
        if "\0" in text:
            raise _unknown()
        if len(text) > MAX_TEXT_BYTES:
            raise _too_large("text", f"{MAX_TEXT_BYTES // 1024} KiB")
        if text.lstrip().startswith("{"):
            return [text.encode(errors="replace")]
        words = [word.strip("\"'\ufeff") for word in text.split()]
        if all(map(_is_ours, words)):
            return self._add_words(words)
        raise private_key() if looks_secret(text) else _unknown()

    def _add_words(self, words: Sequence[str]) -> list[Item]:
        items: list[Item] = []
        for word in words:
            if digits := _SIGNATURE.fullmatch(word.strip()):
                items.append(Signature.from_bytes(bytes.fromhex(digits[1])))
            elif ur := self._decoder.add(word):
                items.append(ur)
        return _distinct(items)


def read_sources(sources: Sequence[str]) -> list[Item]:
    """Every distinct item, and at least one. `-` is standard input."""
    scanner = Scanner()
    items: list[Item] = []
    for number, source in enumerate(sources, 1):
        try:
            if source == "-":
                items += scanner.add_file(sys.stdin.buffer.read(MAX_FILE_BYTES + 1))
            else:
                items += scanner.add(source)
        except MandateError as error:
            where = f"source {number}: " if len(sources) > 1 else ""
            raise MandateError(error.code, where + error.message, error.hint) from None
    if scanner.progress:
        raise MandateError(
            "incomplete-code",
            f"the code is animated, and only {scanner.progress} are in",
            "give pictures of more of its frames along with these, or a GIF of it",
        )
    if not items:
        raise MandateError("no-code", "the source is empty", "give a picture or a code's text")
    return _distinct(items)


def _paths_in(source: str) -> list[str]:
    if os.path.exists(source):
        return [source]
    try:
        # shlex takes quadratic time, and no list of names is this long.
        paths = [os.path.expanduser(word) for word in shlex.split(source[:16384])]
    except ValueError:
        paths = []
    for candidates in ([source.strip()], paths):
        if all(map(os.path.exists, candidates)):
            return candidates
    return []


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise MandateError(
            "bad-source",
            f"the file cannot be read: {str(error.strerror).lower()}",
            "name a picture or a text file that you may read",
        ) from None


def _is_ours(word: str) -> bool:
    return word[:3].lower() == "ur:" or bool(_SIGNATURE.fullmatch(word))


def _distinct(items: list[Item]) -> list[Item]:
    return list(dict.fromkeys(items))


def _unknown() -> MandateError:
    return MandateError(
        "bad-source",
        "that is not a picture, a code's text, a signature or the name of a file that holds one",
        "give a PNG, JPEG, GIF or WebP file, text that starts with UR:, or 0x and 130 hex digits",
    )


def _too_large(what: str, limit: str) -> MandateError:
    return MandateError("too-large", f"the {what} is larger than {limit}", "give only the code")
