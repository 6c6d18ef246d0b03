"""Everything that an audit asks the venue."""

from dataclasses import dataclass

from owner.audit.mandates import Mandates
from venue.account import read_agents, read_ledger_updates
from venue.catalog import read_dexes
from venue.client import Venue
from venue.history import History, read_history
from venue.shapes import Agent, LedgerUpdate


@dataclass(frozen=True, slots=True)
class Evidence:
    histories: dict[str, History]  # For each account that a mandate names.
    money: dict[str, list[LedgerUpdate]]  # For those and the owner's, which the key also reaches.
    agents: list[Agent]

    @property
    def read_at_ms(self) -> int:
        return max(history.read_at_ms for history in self.histories.values())


async def read_evidence(venue: Venue, mandates: Mandates, since_ms: int) -> Evidence:
    named = {""}.union(*(terms.limits.markets.dexes() for terms in mandates))
    dexes = [dex for dex in await read_dexes(venue) if dex in named]
    accounts, owner = mandates.accounts, mandates.owner.lower()
    return Evidence(
        {account: await read_history(venue, account, dexes, since_ms) for account in accounts},
        {
            account: await read_ledger_updates(venue, account, since_ms)
            for account in dict.fromkeys([*accounts, owner])
        },
        await read_agents(venue, owner),
    )
