"""The one exception that every package raises for something a person can mend."""


class MandateError(Exception):
    """Programs match `code`; people read `message`, then `hint`. None of them holds a secret."""

    def __init__(self, code: str, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.hint = hint


def printable(text: str, limit: int = 500) -> str:
    """Turns untrusted text into one short line with no terminal control codes."""
    shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[:limit])
    return shown if len(text) <= limit else shown + "..."
