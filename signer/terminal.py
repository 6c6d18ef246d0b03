"""QR codes in the terminal."""

import itertools
import os
import select
import sys
import termios
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager

from mandate.errors import MandateError, printable
from signer import qr
from signer.ur import UR

# Themes redefine the 16 basic colours, but leave this black and this white alone.
_INK, _PLAIN = "\x1b[38;5;16;48;5;231m", "\x1b[0m"
_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l", "\x1b[0m\x1b[?25h\x1b[?1049l"
_CLEAR = "\x1b[2J"
_BLOCKS = " ▄▀█"
_FRAGMENTS = (120, 100, 80, 60, 50, 40, 36)  # Below 36, a request has too many frames to scan.
_MIN_CAPTION_COLUMNS = 20


def animate(ur: UR, caption: str) -> None:
    """Shows `ur` on stderr until stdin has a line, which stays unread, then clears it away."""
    if not sys.stderr.isatty():
        raise MandateError(
            "no-terminal", "there is no terminal to draw the code in", "run this in a terminal"
        )
    size = os.get_terminal_size(sys.stderr.fileno())
    drawing = screens(ur, caption, *size)
    with _whole_screen():
        while True:
            _write(next(drawing, ""))
            if select.select([sys.stdin], [], [], qr.FRAME_MS / 1000)[0]:
                return
            if size != (size := os.get_terminal_size(sys.stderr.fileno())):
                try:
                    drawing = screens(ur, caption, *size)
                except MandateError as error:
                    drawing = iter([f"{_CLEAR}{_at(0, 0)}{error.message}"])


def still_code(text: str) -> str:
    """`text` as lines to print, or as advice if the terminal is so narrow that they would wrap."""
    modules = qr.modules_of(text)
    if sys.stderr.isatty() and 0 < os.get_terminal_size(sys.stderr.fileno()).columns < len(modules):
        return f"The QR code needs {len(modules)} columns. Widen the window and run this again."
    return "\n".join(_INK + line + _PLAIN for line in _half_blocks(modules))


def screens(ur: UR, caption: str, columns: int, rows: int) -> Iterator[str]:
    """What to write for each frame, at the highest density that fits."""
    for fragment in _FRAGMENTS:
        side = qr.side_of(qr.version_for(ur, fragment))
        height = (side + 1) // 2
        # A code that wraps or scrolls cannot be read.
        if side <= columns and height < rows:
            heading = _CLEAR + _place(caption, side, height, columns, rows)
            drawn = map(_draw, qr.frames(ur, fragment))
            return itertools.chain([heading + next(drawn)], drawn)
    raise MandateError(
        "terminal-too-small",
        f"the code needs {side} columns and {height + 1} rows; the terminal has {columns}x{rows}",
        "enlarge the window or shrink its font, or use --via page or --via files",
    )


def _place(caption: str, side: int, height: int, columns: int, rows: int) -> str:
    """The caption under the code, or beside it where rows are short."""
    top, left = height, 0
    if len(_wrap(caption, columns - 1)) > rows - top and columns - side > _MIN_CAPTION_COLUMNS:
        top, left = 1, side + 2
    lines = _wrap(caption, columns - left - 1)[: rows - top]
    return "".join(_at(top + row, left) + line for row, line in enumerate(lines))


def _wrap(caption: str, width: int) -> list[str]:
    paragraphs = (textwrap.wrap(printable(text), width) or [""] for text in caption.splitlines())
    return [line for paragraph in paragraphs for line in paragraph]


def _draw(modules: qr.Modules) -> str:
    lines = (_at(row, 0) + line for row, line in enumerate(_half_blocks(modules)))
    return _INK + "".join(lines) + _PLAIN


def _half_blocks(modules: qr.Modules) -> Iterator[str]:
    for upper, lower in itertools.zip_longest(modules[::2], modules[1::2], fillvalue=modules[0]):
        yield "".join(_BLOCKS[2 * above + below] for above, below in zip(upper, lower, strict=True))


def _at(row: int, column: int) -> str:
    return f"\x1b[{row + 1};{column + 1}H"


def _write(text: str) -> None:
    sys.stderr.buffer.write(text.encode())
    sys.stderr.buffer.flush()


@contextmanager
def _whole_screen() -> Iterator[None]:
    """The alternate screen, with echo off so that a paste cannot scroll or stain the code."""
    saved = termios.tcgetattr(sys.stdin) if sys.stdin.isatty() else None
    try:
        if saved:
            quiet = [*saved[:3], saved[3] & ~termios.ECHO, *saved[4:]]
            termios.tcsetattr(sys.stdin, termios.TCSANOW, quiet)
        sys.stderr.flush()
        _write(_ENTER)
        yield
    finally:
        _write(_LEAVE)
        if saved:
            termios.tcsetattr(sys.stdin, termios.TCSANOW, saved)
