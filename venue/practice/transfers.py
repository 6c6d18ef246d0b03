"""Sub-accounts, and money that moves without a trade."""

from decimal import Decimal

from mandate.ethereum import keccak
from venue.practice.actions import SubAccountTransfer, VaultTransfer
from venue.practice.state import Account, Event, State
from venue.practice.wire import ZERO, Json, Refused, show


def create_sub_account(state: State, master: Account, name: str) -> str:
    if not 1 <= len(name) <= 16:
        raise Refused("Sub-account name must be between 1 and 16 characters long.")
    user = "0x" + keccak(f"{master.address}/{name}".encode())[12:].hex()
    if user in state.accounts or user in state.agent_owners:
        raise Refused("Sub-account name is already in use.")
    state.accounts[user] = Account(user, ZERO, master=master.address, name=name)
    return user


def sub_account_transfer(state: State, master: Account, action: SubAccountTransfer) -> None:
    sub = state.peek(action.sub_account_user)
    if sub.master != master.address:
        raise Refused(f"Invalid sub-account transfer from {master.address} to {sub.address}")
    source, target = (master, sub) if action.is_deposit else (sub, master)
    usd = _amount(action.usd, source.free_margin(state.marks))
    source.cash -= usd
    target.cash += usd
    parties = {"user": source.address, "destination": target.address}
    _record(state, {"type": "subAccountTransfer", "usdc": show(usd), **parties}, source, target)


def vault_transfer(state: State, account: Account, action: VaultTransfer) -> None:
    vault = action.vault_address
    stake = account.vaults.get(vault, ZERO)
    if action.is_deposit:
        usd = _amount(action.usd, account.free_margin(state.marks))
        delta = {"type": "vaultDeposit", "vault": vault, "usdc": show(usd)}
    else:
        usd = -_amount(action.usd, stake)
        delta = {"type": "vaultWithdraw", "vault": vault, "user": account.address}
        delta |= dict.fromkeys(("requestedUsd", "basis", "netWithdrawnUsd"), show(-usd))
        delta |= dict.fromkeys(("commission", "closingCost"), "0.0")
    account.cash -= usd
    account.vaults[vault] = stake + usd
    _record(state, delta, account)


def _amount(micros: int, available: Decimal) -> Decimal:
    usd = Decimal(micros).scaleb(-6)
    if not 0 < usd <= available:
        raise Refused("Insufficient balance for transfer.")
    return usd


def _record(state: State, delta: Json, *accounts: Account) -> None:
    row = {"time": state.now_ms(), "hash": f"0x{state.next_id():064x}", "delta": delta}
    for account in accounts:
        account.transfers.append(row)
        state.events.append(Event("userNonFundingLedgerUpdates", account.address, row))
