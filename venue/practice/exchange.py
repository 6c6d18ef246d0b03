"""`/exchange`: from a parsed request and its signer to the venue's answer."""

from venue.practice import access, actions, allowance, trading, transfers
from venue.practice.actions import Envelope
from venue.practice.state import Account, State
from venue.practice.wire import Json, Refused

DEFAULT = {"type": "default"}


def weight(envelope: Envelope) -> int:
    return 1 + _batch_length(envelope) // 40


def _batch_length(envelope: Envelope) -> int:
    match envelope.action:
        case actions.Place(batch) | actions.BatchModify(batch):
            return len(batch)
        case actions.Cancel(cancels) | actions.CancelByCloid(cancels):
            return len(cancels)
    return 1


def answer(state: State, envelope: Envelope, signer: str | None) -> Json:
    try:
        if signer is None:
            raise Refused("Unable to recover signer.")
        account, state.signer = _authorise(state, envelope, signer), signer
        is_cancel = isinstance(envelope.action, actions.Cancel | actions.CancelByCloid)
        allowance.spend(state, account, _batch_length(envelope), is_cancel=is_cancel)
        return {"status": "ok", "response": _act(state, account, envelope)}
    except Refused as refusal:
        return {"status": "err", "response": str(refusal)}


def _authorise(state: State, envelope: Envelope, signer: str) -> Account:
    action = envelope.action
    if isinstance(action, actions.Approval):
        if action.hyperliquid_chain != "Testnet":
            raise Refused("Mainnet and testnet require different signature.")
        if action.nonce != envelope.nonce:
            raise Refused("Nonce mismatch.")
        if envelope.expires_after is not None or envelope.vault_address:
            raise Refused("expiresAfter and vaultAddress are not supported for this action.")
        owner = access.owner_signing(state, signer)
    else:
        owner = access.owner_behind(state, signer)
    if envelope.expires_after is not None and envelope.expires_after < state.now_ms():
        raise Refused("Action already expired")
    access.use_nonce(state, signer, envelope.nonce)
    if envelope.vault_address is None:
        return owner
    sub = state.peek(envelope.vault_address)
    if sub.master != owner.address:
        raise Refused(f"Vault not registered: {sub.address}")
    return sub


def _act(state: State, account: Account, envelope: Envelope) -> Json:
    match action := envelope.action:
        case actions.Place():
            return _statuses("order", trading.place(state, account, action))
        case actions.BatchModify(changes, always):
            return _statuses("order", [trading.modify(state, account, c, always) for c in changes])
        case actions.Cancel(by_oid, fast):
            return _cancel(state, account, [(item.a, item.o) for item in by_oid], fast)
        case actions.CancelByCloid(by_cloid, fast):
            return _cancel(state, account, [(item.asset, item.cloid) for item in by_cloid], fast)
        case actions.Modify(oid, order, always):
            status = trading.modify(state, account, actions.Change(oid, order), always)
            if "error" in status:
                raise Refused(status["error"])
        case actions.TrailingStop():
            return {"type": action.type, "data": {"oid": trading.trail(state, account, action)}}
        case actions.ScheduleCancel(at_ms):
            trading.schedule_cancel(state, account, at_ms)
        case actions.UpdateLeverage():
            trading.update_leverage(state, account, action)
        case actions.ApproveAgent():
            access.approve_agent(state, account, action)
        case actions.ApproveBuilderFee():
            access.approve_builder(state, account, action)
        case actions.CreateSubAccount(name):
            return {"type": action.type, "data": transfers.create_sub_account(state, account, name)}
        case actions.SubAccountTransfer():
            transfers.sub_account_transfer(state, account, action)
        case actions.VaultTransfer():
            transfers.vault_transfer(state, account, action)
    return DEFAULT


def _cancel(state: State, account: Account, items: list[tuple[int, int | str]], fast: bool) -> Json:
    return _statuses("cancel", [trading.cancel(state, account, *item, fast) for item in items])


def _statuses(kind: str, statuses: list[trading.Status]) -> Json:
    return {"type": kind, "data": {"statuses": statuses}}
