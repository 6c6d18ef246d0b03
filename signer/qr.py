"""URs and other text as QR codes."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from signer.ur import MAX_SEQUENCE, UR, fragment_count, ur_part, ur_parts

if TYPE_CHECKING:
    from PIL.Image import Image
    from qrcode import QRCode

FRAME_MS = 200
MAX_FRAGMENT = 200  # The most that NGRAVE ZERO reads.
BORDER = 4
_GIF_SCALE = 8

Modules = list[list[bool]]  # Rows, border included; True is dark.


def version_for(ur: UR, max_fragment: int) -> int:
    """One version for all frames: a camera loses track of a code that changes size."""
    return int(_code(ur_part(ur, max_fragment, MAX_SEQUENCE), None).best_fit())


def side_of(version: int) -> int:
    return 17 + 4 * version + 2 * BORDER


def modules_of(text: str, version: int | None = None) -> Modules:
    code = _code(text, version)
    code.make(fit=version is None)
    return code.get_matrix()


def frames(ur: UR, max_fragment: int) -> Iterator[Modules]:
    version = version_for(ur, max_fragment)
    return (modules_of(part, version) for part in ur_parts(ur, max_fragment))


def write_gif(path: Path, ur: UR) -> None:
    # A few mixed frames after the plain ones spare a camera that missed one a whole loop.
    count = fragment_count(ur, MAX_FRAGMENT) * 3 // 2
    first, *rest = map(_picture, islice(frames(ur, MAX_FRAGMENT), count))
    first.save(path, "GIF", save_all=True, append_images=rest, duration=FRAME_MS, loop=0)


def _code(text: str, version: int | None) -> "QRCode[Any]":
    import qrcode  # Slow to import.

    code = qrcode.QRCode(version, error_correction=qrcode.ERROR_CORRECT_L, border=BORDER)
    code.add_data(text, optimize=0)
    return code


def _picture(modules: Modules) -> "Image":
    from PIL import Image

    side = len(modules)
    pixels = bytes(0 if dark else 255 for row in modules for dark in row)
    small = Image.frombytes("L", (side, side), pixels)
    return small.resize((side * _GIF_SCALE,) * 2, Image.Resampling.NEAREST)
