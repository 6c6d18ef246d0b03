"""A private folder whose files are replaced whole and synced, or not at all."""

import fcntl
import os
import stat
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from mandate.errors import MandateError, printable
from mandate.strict_json import load_json

MAX_FILE_BYTES = 64 * 1024
_UNFINISHED = ".unfinished"
T = TypeVar("T")


def read_capped(path: Path, max_bytes: int) -> bytes:
    """Reads at most one byte past the limit, so that a huge file can be refused unread."""
    with path.open("rb") as file:
        return file.read(max_bytes + 1)


def write_atomically(path: Path, data: bytes) -> None:
    """Mode 0600, and on disk when this returns."""
    descriptor, temporary = tempfile.mkstemp(_UNFINISHED, f".{path.name}.", path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            _sync(descriptor)
        os.replace(temporary, path)
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise
    sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        _sync(descriptor)
    finally:
        os.close(descriptor)


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # There, fsync stops at the drive's cache.
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fsync(descriptor)


@contextmanager
def _writing_in(folder: Path) -> Iterator[None]:
    """Deletes temporary files left by killed writers, unless another writer is active.

    Those files may hold a sealed key.
    """
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for leftover in folder.glob(f".*{_UNFINISHED}"):
                leftover.unlink()
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield
    finally:
        os.close(descriptor)


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()

    def has(self, name: str) -> bool:
        """A dangling link counts as present. Raises if the folder cannot be searched."""
        try:
            (self.path / name).lstat()
        except FileNotFoundError:
            return False
        return True

    def read(self, name: str) -> bytes | None:
        """Returns None only if there is no such file. A damaged file never counts as absent."""
        try:
            if not self.has(name):
                return None
            if not stat.S_ISREG((self.path / name).stat().st_mode):
                raise self.damaged(name, "it is not a file")
            data = read_capped(self.path / name, MAX_FILE_BYTES)
        except OSError as error:
            message = f"cannot read {self.path / name}: {error.strerror}"
            raise MandateError("unreadable", message, "run this as the home's owner") from None
        if len(data) > MAX_FILE_BYTES:
            raise self.damaged(name, f"it is larger than {MAX_FILE_BYTES // 1024} KiB")
        return data

    def load(self, name: str, kind: type[T]) -> T | None:
        if (data := self.read(name)) is None:
            return None
        try:
            return msgspec.convert(load_json(data, "it", MAX_FILE_BYTES), kind)
        except (MandateError, msgspec.ValidationError) as error:
            raise self.damaged(name, printable(str(error), 160)) from None

    def write(self, name: str, data: bytes) -> None:
        if len(data) > MAX_FILE_BYTES:  # It could not be read back.
            raise MandateError("too-large", f"{name} would pass {MAX_FILE_BYTES // 1024} KiB")
        self.create()
        (self.path / name).parent.mkdir(mode=0o700, exist_ok=True)
        with _writing_in((self.path / name).parent):
            write_atomically(self.path / name, data)

    def mark(self, name: str) -> None:
        """Makes an empty file, which even a full disk usually has room for, and does not sync."""
        self.create()
        (self.path / name).parent.mkdir(mode=0o700, exist_ok=True)
        (self.path / name).touch(mode=0o600)

    def sync_mark(self, name: str) -> None:
        for folder in dict.fromkeys([(self.path / name).parent, self.path]):
            sync_folder(folder)

    def save(self, name: str, value: object) -> None:
        self.write(name, msgspec.json.format(msgspec.json.encode(value)) + b"\n")

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            (self.path / name).unlink()
            sync_folder(self.path)

    def create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = self.path.stat()
        # Files that root left in the guardian's home would be unreadable to the guardian.
        if status.st_uid != os.geteuid():
            message = f"{self.path} belongs to another user"
            hint = f"run this as that user: sudo -u '#{status.st_uid}' mandate ..."
            raise MandateError("wrong-user", message, hint)
        if status.st_mode & 0o077:
            self.path.chmod(0o700)

    @contextmanager
    def lock(self, name: str, busy: MandateError, patience_seconds: float) -> Iterator[None]:
        """Raises `busy` if another process holds the lock too long. A dead process releases it."""
        self.create()
        descriptor = os.open(self.path / f"{name}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            deadline = time.monotonic() + patience_seconds
            while True:
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    if time.monotonic() >= deadline:
                        raise busy from None
                    time.sleep(0.01)
            yield
        finally:
            os.close(descriptor)

    def damaged(self, name: str, reason: str) -> MandateError:
        hint = "restore it from a backup, or move it aside and run `mandate status`"
        return MandateError("damaged-file", f"{self.path / name} is damaged: {reason}", hint)
