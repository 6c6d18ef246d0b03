"""Passwords come from a prompt or a file, never from an argument or a variable."""

import sys
from pathlib import Path

import click

from agentkey.folder import read_capped
from agentkey.hardening import harden_process
from agentkey.seal import MIN_PASSWORD_LENGTH, require_good_password
from mandate.errors import MandateError

MAX_FILE_BYTES = 8 * 1024


class Password:
    """Asked for when first needed, and only once."""

    def __init__(self, file: Path | None) -> None:
        self.file = file
        self._known: str | None = None

    def is_at_hand(self) -> bool:
        return bool(self.file or self._known)

    def existing(self, prompt: str = "Password") -> str:
        if self._known is None:
            self._known = self._from_file() if self.file else _typed(prompt)
        return self._known

    def new(self) -> str:
        while self._known is None and not self.file:
            typed = _typed(f"Choose a password for the new key ({MIN_PASSWORD_LENGTH}+ characters)")
            try:
                require_good_password(typed)
            except MandateError as error:
                click.echo(f"  {error.message}; {error.hint}", err=True)
                continue
            if typed == _typed("Type it again"):
                self._known = typed
            else:
                click.echo("  the two differ", err=True)
        require_good_password(self.existing())
        return self.existing()

    def _from_file(self) -> str:
        assert self.file
        harden_process()
        data, hint = read_capped(self.file, MAX_FILE_BYTES), "save the password alone, as UTF-8"
        try:
            text = data.decode("utf-8-sig").rstrip("\r\n")
        except UnicodeDecodeError:
            raise MandateError("bad-password-file", f"{self.file} is not UTF-8", hint) from None
        if len(data) > MAX_FILE_BYTES or any(char in text for char in "\r\n\0"):
            raise MandateError("bad-password-file", f"{self.file} is not one line of UTF-8", hint)
        if text != text.strip():
            click.echo("note: the password file's outer spaces count as part of it", err=True)
        return text


def has_tty() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def _typed(prompt: str) -> str:
    if not has_tty():
        message = "a password is needed, and there is no terminal to ask on"
        raise MandateError("password-needed", message, "give --password-file")
    harden_process()
    return str(click.prompt(prompt, hide_input=True, err=True))
