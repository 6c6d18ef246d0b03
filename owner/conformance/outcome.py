"""How a check can end."""

from enum import StrEnum

import msgspec


class Outcome(StrEnum):
    HELD = "held"
    NOT_HELD = "not-held"
    NOTED = "noted"  # The answer to a question, where the guardian copes with any answer.
    NOT_CHECKED = "not-checked"  # The market did not offer the situation that the check needs.
    ERROR = "error"  # The check could not be carried out.


class NotHeld(Exception):
    pass


class NotChecked(Exception):
    pass


class Result(msgspec.Struct, frozen=True):
    name: str
    claim: str
    outcome: Outcome
    detail: str
    answers: list[str]  # The venue's own words, oldest first.


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise NotHeld(otherwise)
