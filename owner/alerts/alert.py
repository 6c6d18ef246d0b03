"""One thing to tell the owner: what happened, and the command to run."""

from typing import Literal

import msgspec

from mandate.errors import printable
from mandate.terms import iso_time
from owner.alerts.destinations import Destination

Level = Literal["urgent", "warning", "quiet"]
_MAX_TEXT = 700
# Chat services would turn these into mentions, links and markup, whoever wrote the text.
_LOOKALIKES = str.maketrans("@<>[]`", "\uff20\u2039\u203a()'")


class Alert(msgspec.Struct, frozen=True):
    level: Level
    code: str  # Alerts with the same code are repeats of each other.
    title: str  # Always our own words.
    text: str  # May quote a client or the venue.
    command: str
    subject: str = ""  # Repeats are counted by this, such as a market, or a client and a rule.
    at_ms: int = 0

    def heading(self) -> str:
        level = "" if self.level == "quiet" else f"{self.level.upper()}: "
        return f"{level}{self.title} (agent-mandate)"

    def body(self) -> str:
        text = printable(self.text, _MAX_TEXT).translate(_LOOKALIKES).replace("://", ": //")
        return f"{text}\nRun: {self.command}\n{iso_time(self.at_ms)}, {self.code}"


def addition_of(new: Destination, now_ms: int) -> Alert:
    text = f"The {new} was added. If you did not do this, someone can write the guardian's home."
    title = "An alert destination was added"
    return Alert("warning", f"added-{new.id}", title, text, "mandate alerts list", "", now_ms)


def removal_of(gone: Destination, now_ms: int = 0) -> Alert:
    text = f"The {gone} was removed. If you did not do this, someone can write the guardian's home."
    title = "An alert destination was removed"
    return Alert("warning", f"removed-{gone.id}", title, text, "mandate alerts list", "", now_ms)
