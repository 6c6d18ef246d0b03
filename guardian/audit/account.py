"""What no guardian does: move money, and approve agents."""

from collections.abc import Collection, Iterable

import msgspec

from guardian.audit.report import Code, Period, Report
from mandate.terms import iso_time
from venue.shapes import Agent, LedgerUpdate

_ARRIVALS = ("deposit", "rewardsClaim", "spotGenesis", "vaultLeaderCommission")
_ONLY_THE_WALLET = ("withdraw", "internalTransfer", "spotTransfer")


def check_money(
    updates: dict[str, list[LedgerUpdate]],
    mandated: Collection[str],
    period: Period,
    report: Report,
) -> None:
    """`updates` is by account. A kind of movement that we have not heard of is a finding."""
    arrivals = 0
    seen: set[bytes] = set()  # A transfer between two of the accounts is in both ledgers.
    for account, rows in updates.items():
        for update in rows:
            if update.time not in period or (key := msgspec.json.encode(update)) in seen:
                continue
            seen.add(key)
            delta = update.delta
            kind, sender = str(delta.get("type")), str(delta.get("user")).lower()
            receiver = str(delta.get("destination")).lower()
            funds_the_mandate = receiver in mandated and sender not in mandated
            if (
                kind in _ARRIVALS
                or funds_the_mandate
                or (receiver in updates and sender not in updates)
            ):
                arrivals += 1
                continue
            details = ", ".join(f"{k} {str(v)[:60]}" for k, v in delta.items() if k != "type")
            who = "; only the owner's wallet can sign this" * (kind in _ONLY_THE_WALLET)
            message = f"{kind[:40]} in {account} at {iso_time(update.time)}{who}: {details}"
            report.find(Code.MONEY_MOVED, message)
    if arrivals:
        report.note("money-in", f"Payments into the account, which are no finding: {arrivals}.")


def check_agents(listed: Iterable[Agent], known: Iterable[str], report: Report) -> None:
    addresses = {address.lower() for address in known}
    for agent in listed:
        if agent.address.lower() not in addresses:
            until = iso_time(agent.valid_until) if agent.valid_until else "it is revoked"
            message = (
                f"the venue lists agent {agent.address[:42]}, named '{agent.name[:40]}',"
                f" until {until}, and no mandate given here names it"
            )
            report.find(Code.UNKNOWN_AGENT, message)
