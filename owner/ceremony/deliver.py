"""From a fully signed ceremony to a key that the venue lists."""

from agentkey.home import CURRENT, PENDING, Grant, Home, read_grant
from cli.context import Context, at_venue
from cli.passwords import Password
from guardian.control import ask_guardian, sole_guardian
from mandate.errors import MandateError
from mandate.verification import export_document
from owner.ceremony import state
from owner.ceremony.ending import conclude
from owner.ceremony.resuming import kind_of
from owner.ceremony.state import CEREMONY, Ceremony, Kind
from owner.ceremony.wallets import Wallet
from venue.activation import activate

_SWAP_SECONDS = 120


def finish(context: Context, ceremony: Ceremony, wallet: Wallet, password: Password) -> None:
    """The ceremony's file goes last, so that a run stopped anywhere here can be repeated."""
    home, grant = context.home, _grant_of(context.home, ceremony)
    if not home.is_current(grant):
        home.stage(grant)
    if ceremony.has_approvals() and not ceremony.offline:
        wallet.wait("Sending the approvals to Hyperliquid and reading them back.")
        _deliver(context, grant, password)
    elif _is_current_without_venue(home, ceremony):
        home.promote(grant)
    unsent = ceremony.has_approvals() and ceremony.offline
    conclude(context, ceremony.kind, grant.mandate.terms, wallet, sent=not unsent)
    home.remove(CEREMONY)


def send_pending(
    context: Context, kind: Kind, grant: Grant, wallet: Wallet, password: Password, *, offline: bool
) -> None:
    if not offline:
        _deliver(context, grant, password)
    conclude(context, kind, grant.mandate.terms, wallet, sent=not offline)


def submit(context: Context, password: Password) -> None:
    home, wallet = context.home, Wallet(context)
    with state.exclusive(home, CEREMONY):
        if home.identity().handed_over:
            message = "the key is handed over, and its guardian has to make the swap"
            hint = "`mandate export --with-key` here; `mandate import` and `mandate submit` there"
            raise MandateError("handed-over", message, hint)
        ceremony = state.load(home, CEREMONY)
        if ceremony and not ceremony.unsigned():
            ceremony.offline = False
            finish(context, ceremony, wallet, password)
        elif ceremony and not home.has(PENDING):
            message = f"{len(ceremony.unsigned())} of the signatures are not in yet"
            raise MandateError("unsigned", message, "give them to `mandate scan`")
        else:
            grant = home.pending() or home.require_current()
            if not home.has(PENDING) and home.identity().last_listed == grant.mandate.terms.agent:
                context.say("Nothing is waiting to be sent, so this only checks the current key.")
            send_pending(context, kind_of(home, grant), grant, wallet, password, offline=False)


def _is_current_without_venue(home: Home, ceremony: Ceremony) -> bool:
    """New limits for the key in use, or a first key, which replaces nothing."""
    terms = ceremony.terms()
    if not ceremony.has_approvals():
        return home.is_current_agent(terms.agent)
    return all(old.terms == terms for old in home.archive())


def _deliver(context: Context, grant: Grant, password: Password) -> None:
    try:
        _swap(context, grant, password)
    except MandateError as error:
        if error.code not in ("venue-unreachable", "password-needed", "guardian-silent"):
            raise
        flag = " --password-file FILE" * (error.code == "password-needed")
        hint = f"the signatures are saved; run `mandate submit{flag}` within two days"
        raise MandateError(error.code, error.message, hint) from None


def _swap(context: Context, grant: Grant, password: Password) -> None:
    """By the running guardian if it needs the new key, and otherwise here."""
    home, url = context.home, context.keep_url()
    running = ask_guardian(home, {"command": "status"})
    if running is None:
        replaces = home.has(CURRENT) and not home.is_current_agent(grant.mandate.terms.agent)
        # Better known now than after the old key is dead.
        if password.is_at_hand() or (replaces and context.interactive):
            grant.check_password(password.existing("The new key's password"))
        elif replaces:
            context.say("With no --password-file, nothing checks that the new key unseals.")
        with sole_guardian(home):
            at_venue(url, lambda venue: activate(home, venue, grant))
    elif running["agent"] == grant.mandate.terms.agent:
        at_venue(url, lambda venue: activate(home, venue, grant))
    else:
        request = {"command": "swap", "password": password.existing("The new key's password")}
        if ask_guardian(home, request, _SWAP_SECONDS) is None:
            raise MandateError("guardian-silent", "the guardian stopped")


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
