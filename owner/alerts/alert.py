"""One message for the owner's phone."""

from typing import Literal, Self

import msgspec

from account.conditions import Code, Condition, Level, condition
from mandate.errors import printable
from mandate.terms import Terms, iso_time
from owner.alerts.destinations import Destination

Urgency = Literal["urgent", "warning", "quiet"]
_URGENCY: dict[Level, Urgency] = {"problem": "urgent", "warning": "warning", "note": "quiet"}
_MAX_TEXT = 700  # Two such parts and the advice fit in Discord's 2,000 characters.
# Chat services would turn these into mentions, links and markup, whoever wrote the text.
_LOOKALIKES = str.maketrans("@<>[]`", "\uff20\u2039\u203a()'")


class Alert(msgspec.Struct, frozen=True):
    level: Urgency
    code: str
    title: str  # Always our own words.
    text: str  # May quote a client or the venue.
    command: str
    subject: str = ""  # Repeats are counted by this, such as a market, or a client and a rule.
    at_ms: int = 0
    advice: str = ""
    # These two are filled in at each attempt to send it, so that they are true when it arrives.
    account: str = ""
    standing: str = ""
    has_ended: bool = False  # Then the code is not shown, since it would say the opposite.

    @classmethod
    def of(cls, found: Condition, at_ms: int = 0) -> Self:
        text = _sentence(found.message[: 2 * _MAX_TEXT].rstrip(".")) + "."
        parts = found.code.value, _sentence(found.title), text, found.fix or "", found.subject
        return cls(_URGENCY[found.level], *parts, at_ms, found.remedy, has_ended=found.has_ended)

    def heading(self) -> str:
        level = "URGENT: " if self.level == "urgent" else ""
        return f"{level}{self.title} ({self.account or 'agent-mandate'})"

    def body(self) -> str:
        lines = (
            _as_text(self.text),
            _as_text(self.standing),
            self.advice and f"What to do: {self.advice}",
            self.command and f"Later, at the computer: {self.command}",
            iso_time(self.at_ms) + f", {self.code}" * (not self.has_ended),
        )
        return "\n".join(filter(None, lines))


def name_account(terms: Terms) -> str:
    return f"{terms.account[:6]}..{terms.account[-4:]} on {terms.network.chain}"


def change_of(destination: Destination, how: Literal["added", "removed"], now_ms: int) -> Alert:
    text, title = f"the {destination} was {how}", f"an alert destination was {how}"
    return Alert.of(condition(Code.SETTINGS_CHANGED, text, title=title), now_ms)


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def _as_text(text: str) -> str:
    return printable(text, _MAX_TEXT).translate(_LOOKALIKES).replace("://", ": //")
