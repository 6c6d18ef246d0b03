"""Any failure as one line or one JSON object, and an exit status."""

import json
import os
import sys
from itertools import pairwise

import click

from mandate.errors import MandateError, printable
from mandate.secret_text import looks_secret

_STATUS = {"usage": 2, "venue-unreachable": 3, "interrupted": 130}
_PREFIX_LENGTH = 16  # Messages cut what they quote, so only a secret's start is looked for.


def report(error: Exception, *, as_json: bool) -> int:
    failure = _explain(error)
    message, hint = failure.message, failure.hint
    if _repeats_a_secret(message + hint, sys.argv[1:]):
        message = "an argument looks like a private key or recovery phrase, so it is not repeated"
        hint = "no command takes one; clear it from the shell's history"
    elif failure.code in ("usage", "file-error") and _lacks_password_file(sys.argv[1:]):
        message = (
            "--password-file names no file; its value may be a password, so it is not repeated"
        )
        hint = (
            "give the path of a file that holds the password, or leave the option out to be asked"
        )
    if as_json:
        click.echo(json.dumps({"error": {"code": failure.code, "message": message, "hint": hint}}))
    else:
        line = f"error: {failure.code}: {message.rstrip('.')}." + (hint and f" Next: {hint}")
        click.echo(printable(line, 2000), err=True)
    return _STATUS.get(failure.code, 1)


def _repeats_a_secret(text: str, arguments: list[str]) -> bool:
    """Usage errors and file names repeat what was typed, which may be a key in the wrong place."""
    values = [argument.rpartition("=")[2] for argument in arguments]
    unquoted_phrases = [" ".join(arguments[-count:]) for count in (12, 24)]
    secrets = filter(looks_secret, values + unquoted_phrases)
    return any(secret[:_PREFIX_LENGTH].lower() in text.lower() for secret in secrets)


def _lacks_password_file(arguments: list[str]) -> bool:
    """A password in the path's place is repeated as a missing file, or as extra arguments."""
    words = [word for argument in arguments for word in argument.split("=", argument[:2] == "--")]
    return any(
        flag == "--password-file" and not os.path.exists(path) for flag, path in pairwise(words)
    )


def _explain(error: Exception) -> MandateError:
    if isinstance(error, MandateError):
        return error
    if isinstance(error, click.UsageError):
        command = error.ctx.command_path if error.ctx else "mandate"
        message = " ".join(error.format_message().split())
        return MandateError("usage", message, f"see `{command} --help`")
    if isinstance(error, click.Abort):
        return MandateError("interrupted", "stopped", "run the same command again to go on")
    if isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        message = where + str(error.strerror or error).lower()
        return MandateError("file-error", message, "mend that, then run the command again")
    raise error
