"""What a check is."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from owner.conformance.probe import Probe


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    claim: str  # An assumption, or a question.
    run: Callable[[Probe], Awaitable[str]]  # Returns what the venue showed.

    @property
    def is_question(self) -> bool:
        return self.claim.endswith("?")
