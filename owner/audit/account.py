"""Finds what no guardian does, and so needs explaining: moved money and unknown agents."""

from collections.abc import Iterable

import msgspec

from account.shapes import Agent, Fill, LedgerUpdate
from mandate.terms import iso_time
from owner.audit.report import Code, Period, Report

_ONLY_THE_WALLET = ("withdraw", "internalTransfer", "spotTransfer")


def check_money(updates: dict[str, list[LedgerUpdate]], period: Period, report: Report) -> None:
    """`updates` is by account. A kind of movement that we have not heard of is a finding."""
    arrivals = 0
    seen: set[bytes] = set()  # A transfer between two of the accounts is in both ledgers.
    for account, rows in updates.items():
        for update in rows:
            if update.time not in period or (key := msgspec.json.encode(update)) in seen:
                continue
            seen.add(key)
            if update.is_from_outside(updates):
                arrivals += 1
            else:
                report.find(Code.MONEY_MOVED, _describe(update, account))
    if arrivals:
        report.note("money-in", f"Payments from outside, which are no finding: {arrivals}.")


def note_other_accounts(fills: dict[str, list[Fill]], period: Period, report: Report) -> None:
    """These are no findings, because a sub-account exists so that its owner can trade elsewhere."""
    usd = {user: [f.px * f.sz for f in each if f.time in period] for user, each in fills.items()}
    traded = [f"{user} traded {sum(each):.2f} USD" for user, each in usd.items() if each]
    text = "No other account of the owner's has a fill in the period."
    if traded:
        text = (
            f"The key can also trade the owner's other accounts, and {'; '.join(traded)} in the"
            " period. If that was not you, run `mandate revoke`."
        )
    report.note("other-accounts", text)


def _describe(update: LedgerUpdate, account: str) -> str:
    kind = str(update.delta.get("type"))
    details = ", ".join(f"{k} {str(v)[:60]}" for k, v in update.delta.items() if k != "type")
    who = "; only the owner's wallet can sign this" * (kind in _ONLY_THE_WALLET)
    return f"{kind[:40]} in {account} at {iso_time(update.time)}{who}: {details}"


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
