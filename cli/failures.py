"""Any failure as one line or one JSON object, and an exit status."""

import json
import re

import click

from mandate.errors import MandateError, printable

_STATUS = {"usage": 2, "venue-unreachable": 3, "interrupted": 130}
_MAYBE_A_KEY = re.compile(r"[0-9a-fA-F]{64,}|[xyzt]prv\w{100,}")


def report(error: Exception, *, as_json: bool) -> int:
    failure = _explain(error)
    # Usage errors and file names repeat what was typed, which may be a key in the wrong place.
    message, hint = (_MAYBE_A_KEY.sub("[hidden]", t) for t in (failure.message, failure.hint))
    if as_json:
        click.echo(json.dumps({"error": {"code": failure.code, "message": message, "hint": hint}}))
    else:
        line = f"error: {failure.code}: {message.rstrip('.')}." + (hint and f" Next: {hint}")
        click.echo(printable(line, 2000), err=True)
    return _STATUS.get(failure.code, 1)


def _explain(error: Exception) -> MandateError:
    if isinstance(error, MandateError):
        return error
    if isinstance(error, click.UsageError):
        command = error.ctx.command_path if error.ctx else "mandate"
        return MandateError(
            "usage", " ".join(error.format_message().split()), f"see `{command} --help`"
        )
    if isinstance(error, click.Abort):
        return MandateError("interrupted", "stopped", "run the same command again to go on")
    if isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        message = where + str(error.strerror or error).lower()
        return MandateError("file-error", message, "mend that, then run the command again")
    raise error
