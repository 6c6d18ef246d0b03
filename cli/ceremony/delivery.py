"""From a fully signed ceremony to a key that the venue lists."""

from agentkey.home import Grant, read_grant
from cli.ceremony.beginning import newest_grant
from cli.ceremony.state import CEREMONY, Ceremony
from cli.ceremony.wallets import Wallet
from cli.context import Context, at_venue, summary
from cli.passwords import Password
from cli.unit import RENEW_CREDENTIAL
from guardian.control import ask_guardian, sole_guardian
from guardian.swap import activate
from mandate.errors import MandateError
from mandate.terms import Terms, spell_time
from mandate.verification import export_document

_SWAP_SECONDS = 120
_OTHER_MACHINE = """\
The key is handed over, so finish this where the guardian runs{deadline}:
  here:   mandate export{with_key} --out mandate.json
  there:  mandate import mandate.json{submit}"""


def finish(context: Context, ceremony: Ceremony, wallet: Wallet, password: Password) -> None:
    home, grant = context.home, _grant_of(context, ceremony)
    terms = grant.mandate.terms
    if not home.is_current(grant):
        home.stage(grant)
    needs_venue = any(step.name != "mandate" for step in ceremony.steps)
    if not needs_venue:
        if not home.identity().handed_over or home.is_current_agent(terms.agent):
            home.promote(grant)
    elif not ceremony.offline:
        wallet.wait("Sending the approvals to Hyperliquid and reading them back.")
        deliver(context, grant, password)
    elif ceremony.kind == "new" and not home.newest_nonce():
        home.promote(grant)
    conclude(context, ceremony.kind, terms, wallet, sent=not (needs_venue and ceremony.offline))
    home.remove(CEREMONY)


def deliver(context: Context, grant: Grant, password: Password) -> None:
    """The swap: by the running guardian if it needs the new key, and otherwise here."""
    home, url = context.home, context.keep_url()
    running = ask_guardian(home, {"command": "status"})
    try:
        if running is None:
            if password.file:  # Better known now than after the old key is dead.
                grant.unseal(password.existing())
            with sole_guardian(home):
                at_venue(url, lambda venue: activate(home, venue, grant))
        elif running["agent"] == grant.mandate.terms.agent:
            at_venue(url, lambda venue: activate(home, venue, grant))
        else:
            request = {"command": "swap", "password": password.existing("The new key's password")}
            if ask_guardian(home, request, _SWAP_SECONDS) is None:
                raise MandateError(
                    "guardian-silent", "the guardian stopped", "run `mandate submit`"
                )
    except MandateError as error:
        if error.code == "venue-unreachable":
            hint = "the signatures are saved; run `mandate submit` within two days"
            raise MandateError(error.code, error.message, hint) from None
        raise


def conclude(context: Context, kind: str, terms: Terms, wallet: Wallet, *, sent: bool) -> None:
    until, home = spell_time(terms.expires_ms), context.home
    if not sent:
        title, lines = "Signed", ["Nothing was sent yet. Run `mandate submit` within two days."]
    elif kind == "amend":
        title, lines = "Amended", ["The new limits are signed and in force in this home."]
    else:
        title, lines = "Done", [f"The venue lists agent {terms.agent} until {until}."]
    if home.identity().handed_over:
        with_key = "" if kind == "amend" else " --with-key"
        submit = "" if sent else "\n          mandate submit"
        deadline = "" if sent else ", within two days"
        lines = [_OTHER_MACHINE.format(deadline=deadline, with_key=with_key, submit=submit)]
    elif sent and kind == "new":
        lines.append("Next: `mandate client add NAME`, then `mandate guard`.")
    wallet.finish(title, lines[0].splitlines()[0])
    if kind == "rotate":
        lines.append(RENEW_CREDENTIAL)
    if home.is_frozen():
        lines.append("The home is still frozen; `mandate unfreeze` allows openings again.")
    result = {"status": "active" if sent else "signed", **summary(terms), "notes": lines}
    context.done(result, "\n".join([f"{title}. {lines[0]}", *lines[1:]]))


def _grant_of(context: Context, ceremony: Ceremony) -> Grant:
    """Read through the same checks as a file from anywhere else."""
    signed_terms, approval = ceremony.signed("mandate"), ceremony.signed("approval")
    key, fee_approval = ceremony.key, ceremony.signed("fee")
    assert signed_terms
    if approval is None:
        kept = newest_grant(context)
        approval, key = kept.mandate.approval, kept.key
        if fee_approval is None and ceremony.terms().fee:
            fee_approval = kept.fee_approval
    document = export_document(signed_terms, approval)
    document |= {"key": key, "feeApproval": fee_approval and fee_approval.to_json()}
    return read_grant(document, context.home.identity().owner)
