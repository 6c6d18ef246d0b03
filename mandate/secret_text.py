"""Recognises a private key or a recovery phrase, so that no message repeats one."""

import re

_SECRET = re.compile(
    r"\b(?:(?:0x)?[0-9a-f]{64}|[xyzt]prv[0-9a-z]{100,}|[0-9]{48}|[0-9]{96})\b",  # Last: SeedQR.
    re.IGNORECASE,
)
_PHRASE_LENGTHS = (12, 15, 18, 20, 21, 24, 33)


def looks_secret(text: str) -> bool:
    words = re.sub(r"\b[0-9]+|[.,)\"']", " ", text).split()  # A phrase may be numbered.
    is_phrase = len(words) in _PHRASE_LENGTHS and all(map(str.isalpha, words))
    return is_phrase or bool(_SECRET.search(text))
