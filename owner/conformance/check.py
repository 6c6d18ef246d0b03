"""What a check is, and how it can end."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from owner.conformance.probe import Probe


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


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    claim: str  # An assumption, or a question.
    run: Callable[["Probe"], Awaitable[str]]  # Returns what the venue showed.

    @property
    def is_question(self) -> bool:
        return self.claim.endswith("?")


class Result(msgspec.Struct, frozen=True):
    name: str
    claim: str
    outcome: Outcome
    detail: str
    answers: list[str]  # The venue's own words, oldest first.


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise NotHeld(otherwise)
