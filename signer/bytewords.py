"""Minimal Bytewords (BCR-2020-012): two letters a byte, then a CRC-32."""

import zlib

_LETTERS = (
    "aeadaoaxaaahamatayasbkbdbnbtbabsbebybgbwbbbzcmchcscfcycwcecackct"
    "cxclcpcndkdadsdidedtdrdndwdpdmdldyeheyeoeeecenemetesftfrfnfsfmfh"
    "fzfpfwfxfyfefgflfdgagegrgsgtglgwgdgygmgughgohfhghdhkhthphhhlhyhe"
    "hnhsidiaieihiyioisinimjejzjnjtjljojsjpjkjykpkoktkskkknkgkekikblb"
    "lalylflslrlplnltloldlelulklgmnmymhmemomumwmdmtmsmknlnyndnsntnnne"
    "nboyoeotoxonolospdptpkpypspmplpepfpaprqdqzrerprlrorhrdrkrfryrnrs"
    "rtsesasrssskswstspsosgsbsfsntotktitttdtetytltbtstptatnuyuoutueur"
    "vtvyvovlvevwvavdvswlwdwmwpwewywswtwnwzwfwkykynylyaytzszoztzczezm"
)
_PAIRS = [_LETTERS[at : at + 2] for at in range(0, 512, 2)]
_VALUES = {pair: value for value, pair in enumerate(_PAIRS)}


def encode(data: bytes) -> str:
    return "".join(_PAIRS[value] for value in data + zlib.crc32(data).to_bytes(4))


def decode(text: str) -> bytes | None:
    """None if `text` is mistyped or cut short."""
    try:
        raw = bytes(_VALUES[text[at : at + 2]] for at in range(0, len(text), 2))
    except KeyError:
        return None
    return raw[:-4] if raw[-4:] == zlib.crc32(raw[:-4]).to_bytes(4) else None
