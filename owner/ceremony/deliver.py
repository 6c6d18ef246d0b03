"""From a fully signed ceremony to a key that the venue lists."""

from agentkey.home import CURRENT, PENDING, Grant, Home, read_grant
from agentkey.sharing import share_markets, shared_markets
from guardian.control import ask_guardian, sole_guardian
from mandate.errors import MandateError
from mandate.terms import Terms, spell_time
from mandate.verification import export_document
from owner.ceremony import state
from owner.ceremony.state import CEREMONY, Ceremony, Kind, kind_of
from owner.ceremony.succession import begins_afresh
from owner.ceremony.wallets import Wallet
from owner.context import Context, at_venue, summary
from owner.controls import held_by_policy
from owner.systemd import password_command
from venue.account import is_listed
from venue.activation import activate
from venue.choice import settle_url

_SWAP_SECONDS = 120
_NEXT = "Next: `mandate client add NAME`, then `mandate guard`."


def finish(context: Context, ceremony: Ceremony, wallet: Wallet, *, says_next: bool = True) -> None:
    """Deletes the ceremony's file last, so that a run that stops halfway can be repeated."""
    home, grant = context.home, _grant_of(context.home, ceremony)
    if ceremony.shares_markets:
        share_markets(home, grant.mandate.terms.limits.markets)
    if begins_afresh(home, ceremony.kind):
        home.update_identity(fresh_nonce=grant.mandate.terms.nonce)
    if not home.is_current(grant):
        home.stage(grant)
    notes = []
    if ceremony.has_approvals() and not ceremony.offline:
        wallet.wait("Sending the approvals to Hyperliquid and reading them back.")
        notes = _deliver(context, grant)
    elif _is_current_without_venue(home, ceremony):
        home.promote(grant)
    unsent = ceremony.has_approvals() and ceremony.offline
    if ceremony.kind == "new" and says_next:
        notes.append(_NEXT)
    _conclude(context, ceremony.kind, grant.mandate.terms, wallet, notes, sent=not unsent)
    home.remove(CEREMONY)


def send_pending(
    context: Context, kind: Kind, grant: Grant, wallet: Wallet, *, offline: bool
) -> None:
    notes = [] if offline else _deliver(context, grant)
    notes += [_NEXT] * (kind == "new")
    _conclude(context, kind, grant.mandate.terms, wallet, notes, sent=not offline)


def submit(context: Context) -> None:
    home, wallet = context.home, Wallet(context)
    with state.exclusive(home, CEREMONY):
        if home.identity().handed_over:
            message = "the key is handed over, and its guardian has to make the swap"
            hint = "`mandate export --with-key` here; `mandate import` and `mandate submit` there"
            raise MandateError("handed-over", message, hint)
        ceremony = state.load(home, CEREMONY)
        if ceremony and not ceremony.unsigned():
            ceremony.offline = False
            finish(context, ceremony, wallet)
        elif ceremony and not home.has(PENDING):
            message = f"{len(ceremony.unsigned())} of the signatures are not in yet"
            raise MandateError("unsigned", message, "give them to `mandate scan`")
        else:
            grant = home.pending() or home.require_current()
            if not home.has(PENDING) and home.identity().last_listed == grant.mandate.terms.agent:
                context.say("Nothing is waiting to be sent, so this only checks the current key.")
            send_pending(context, kind_of(home, grant), grant, wallet, offline=False)


def _is_current_without_venue(home: Home, ceremony: Ceremony) -> bool:
    """New limits for the key in use, or a first key, which replaces nothing."""
    terms = ceremony.terms()
    if not ceremony.has_approvals():
        return home.is_current_agent(terms.agent)
    return all(old.terms == terms for old in home.archive())


def _deliver(context: Context, grant: Grant) -> list[str]:
    """Returns what the owner should know about the key that it replaced."""
    old = context.home.readable_current()
    try:
        is_guarded = _swap(context, grant)
    except MandateError as error:
        if error.code not in ("venue-unreachable", "password-needed", "guardian-silent"):
            raise
        flag = " --password-file FILE" * (error.code == "password-needed")
        hint = f"the signatures are saved; run `mandate submit{flag}` within two days"
        raise MandateError(error.code, error.message, hint) from None
    if old is None or old.mandate.terms.agent == grant.mandate.terms.agent:
        return []
    notes = ["No guardian is running. The bots need no change."]
    if is_guarded:
        then = "" if context.home.is_frozen() else ", and trade on"
        notes = [f"The guardian has the new key. The bots need no change{then}."]
    if command := password_command(context.home.path):
        try:
            old.check_password(context.password.existing())
        except MandateError:  # Only root can replace the credential.
            notes += ["Give systemd this password, or its next start fails:", f"  {command}"]
    return notes


def _swap(context: Context, grant: Grant) -> bool:
    """Sends the approvals, and says whether a guardian runs. One that needs the key sends them."""
    home, url = context.home, settle_url(context.named_url, context.home)
    running = ask_guardian(home, {"command": "status"})
    if running is None:
        replaces = home.has(CURRENT) and not home.is_current_agent(grant.mandate.terms.agent)
        # Check the password first: once the approval is sent, the old key no longer works.
        terms = grant.mandate.terms
        if context.password.is_at_hand() or (
            replaces and not at_venue(url, is_listed, terms.owner, terms.agent)
        ):
            grant.check_password(context.password.existing("The new key's password"))
        with sole_guardian(home):
            at_venue(url, lambda venue: activate(home, venue, grant))
    elif running["agent"] == grant.mandate.terms.agent:
        at_venue(url, lambda venue: activate(home, venue, grant))
    else:
        password = context.password.existing("The new key's password")
        if ask_guardian(home, {"command": "swap", "password": password}, _SWAP_SECONDS) is None:
            raise MandateError("guardian-silent", "the guardian stopped")
    return running is not None


def _grant_of(home: Home, ceremony: Ceremony) -> Grant:
    """Read through the same checks as a file from anywhere else."""
    signed_terms, approval = ceremony.signed("mandate"), ceremony.signed("approval")
    key, fee_approval = ceremony.key, ceremony.signed("fee")
    assert signed_terms
    if approval is None:  # An amendment keeps the key and whatever it did not sign anew.
        kept = home.newest_grant()
        approval, key = kept.mandate.approval, kept.key
        if fee_approval is None and ceremony.terms().fee:
            fee_approval = kept.fee_approval
    document = export_document(signed_terms, approval)
    document |= {"key": key, "feeApproval": fee_approval and fee_approval.to_json()}
    return read_grant(document, home.identity().owner)


def _conclude(
    context: Context, kind: Kind, terms: Terms, wallet: Wallet, once_live: list[str], *, sent: bool
) -> None:
    """`sent` is false while an approval has yet to reach the venue."""
    handed_over = context.home.identity().handed_over
    notes = [] if handed_over else held_by_policy(context.home, terms.limits)
    if handed_over:
        title, outcome = "Signed", "The key is handed over, so finish this where the guardian runs."
        notes.append(_steps_for_other_machine(context.home, kind, sent=sent))
    elif not sent:
        title, outcome = "Signed", "Nothing was sent yet. Run `mandate submit` within two days."
    elif kind == "amend":
        title, outcome = "Amended", "The new limits are signed and in force in this home."
    else:
        until = spell_time(terms.expires_ms)
        title, outcome = "Done", f"The venue lists agent {terms.agent} until {until}."
        notes += once_live
    if is_frozen := context.home.is_frozen():
        title += ", but still frozen"
        notes.append("The home is still frozen; `mandate unfreeze` allows openings again.")
    wallet.finish(title, outcome, ok=not is_frozen, details=notes)
    status = "active" if sent and not handed_over else "signed"
    result = {"status": status, **summary(terms), "notes": [outcome, *notes]}
    context.done(result, "\n".join([f"{title}. {outcome}", *notes]))


def _steps_for_other_machine(home: Home, kind: Kind, *, sent: bool) -> str:
    with_key = "" if kind == "amend" else " --with-key"
    here = f"  here:   mandate export{with_key} --out mandate.json"
    submitting = "" if sent else "\n          mandate submit    # within two days"
    # No file shares a market, since that takes the password in the guardian's own home.
    sharing = "\n          mandate unfreeze --share-markets" if shared_markets(home).items() else ""
    return f"{here}\n  there:  mandate import mandate.json{submitting}{sharing}"
