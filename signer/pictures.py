"""The text of the QR codes in a photo, a screenshot or an animation."""

import io
import warnings
from collections.abc import Iterator

import zxingcpp
from PIL import Image, ImageSequence, UnidentifiedImageError

from mandate.errors import MandateError

FORMATS = ("PNG", "JPEG", "GIF", "WEBP")  # Pillow has dozens more, and one runs Ghostscript.
MAX_FRAME_PIXELS = 64_000_000
MAX_TOTAL_PIXELS = 200_000_000
MAX_FRAMES = 500


def codes_in(data: bytes) -> list[str] | None:
    """Each distinct code, or None if `data` is no picture."""
    try:
        with warnings.catch_warnings(action="ignore"):
            picture = Image.open(io.BytesIO(data), formats=FORMATS)
            return list(dict.fromkeys(text for grey in _frames(picture) for text in _read(grey)))
    except UnidentifiedImageError:
        return None
    except Image.DecompressionBombError:
        raise _too_large() from None
    except MandateError:
        raise
    except Exception:  # Pillow reports a broken file as any of half a dozen built-in errors.
        raise MandateError(
            "bad-picture", "the picture is damaged or cut short", "save or copy it again"
        ) from None


def _frames(picture: Image.Image) -> Iterator[Image.Image]:
    pixels = 0
    for index, frame in enumerate(ImageSequence.Iterator(picture)):
        area = frame.width * frame.height
        pixels += area
        if area > MAX_FRAME_PIXELS or pixels > MAX_TOTAL_PIXELS or index >= MAX_FRAMES:
            raise _too_large()
        if frame.has_transparency_data:
            # Against mid-grey, both black and white modules stand out.
            layer, grey = frame.convert("RGBA"), Image.new("L", frame.size, 128)
            grey.paste(layer, mask=layer)
            yield grey
        else:
            yield frame.convert("L")


def _read(grey: Image.Image) -> list[str]:
    # The reader takes any rotation or mirroring, so EXIF orientation needs no handling.
    formats = zxingcpp.BarcodeFormats(zxingcpp.BarcodeFormat.QRCode)
    return [code.text for code in zxingcpp.read_barcodes(grey, formats)]


def _too_large() -> MandateError:
    return MandateError(
        "too-large",
        f"the picture has over {MAX_FRAME_PIXELS // 10**6} megapixels, {MAX_FRAMES} frames"
        f" or {MAX_TOTAL_PIXELS // 10**6} megapixels in all its frames",
        "crop it to the code, or shorten the animation",
    )
