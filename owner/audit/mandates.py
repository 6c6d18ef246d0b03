"""The owner's mandates, and which of them may have governed a moment."""

from collections.abc import Iterable, Iterator
from functools import reduce
from operator import or_

from mandate.errors import MandateError
from mandate.ethereum import Address
from mandate.markets import Markets
from mandate.terms import Network, Terms
from mandate.verification import MAX_CLOCK_SKEW_MS, Mandate
from venue.approving import SIGNATURE_LIFE_MS

# A mandate says when it was drafted. It may reach the guardian this much later, which is as long as
# the venue accepts its signed approval.
HANDOVER_MS = SIGNATURE_LIFE_MS


class Mandates:
    def __init__(self, owner: Address, authentic: Iterable[Mandate]) -> None:
        self.owner = owner
        self.by_nonce: dict[int, Mandate] = {}
        self.adopted_ms: dict[int, int] = {}  # By nonce: when the journal first names it.
        for mandate in authentic:
            self.add(mandate)

    def __iter__(self) -> Iterator[Terms]:
        return (self.by_nonce[nonce].terms for nonce in sorted(self.by_nonce))

    @property
    def network(self) -> Network:
        return next(iter(self)).network

    @property
    def accounts(self) -> list[str]:
        return sorted({terms.account.lower() for terms in self})

    @property
    def markets(self) -> Markets:
        """Those that any of them lists."""
        return reduce(or_, (terms.limits.markets for terms in self))

    def add(self, mandate: Mandate) -> None:
        terms, hint = mandate.terms, "give the mandates of one home"
        if self.by_nonce and terms.network != self.network:
            message = f"mandate {terms.nonce} is for {terms.network}, another for {self.network}"
            raise MandateError("wrong-network", message, hint)
        if self.by_nonce.setdefault(terms.nonce, mandate).terms != terms:
            raise MandateError("superseded", f"two mandates have the nonce {terms.nonce}", hint)

    def governing(self, account: str, from_ms: int, to_ms: int) -> list[Terms]:
        """All that a guardian may have been judging by at some time in this span, oldest first."""
        found, replaced_ms = [], 2**63
        for terms in reversed(list(self)):
            if (
                terms.account.lower() == account
                and terms.nonce - MAX_CLOCK_SKEW_MS <= to_ms
                and from_ms < terms.expires_ms
                and from_ms <= replaced_ms
            ):
                found.append(terms)
            adopted_ms = self.adopted_ms.get(terms.nonce, terms.nonce + HANDOVER_MS)
            # A guardian that starts with a slow clock dates a mandate before it was drafted.
            replaced_ms = min(replaced_ms, max(adopted_ms, terms.nonce))
        return found[::-1]
