"""What the owner is told when new, amend or rotate is over."""

from cli.context import Context, summary
from mandate.terms import Terms, spell_time
from owner.ceremony.state import Kind
from owner.ceremony.wallets import Wallet
from owner.systemd import RENEW_CREDENTIAL


def conclude(context: Context, kind: Kind, terms: Terms, wallet: Wallet, *, sent: bool) -> None:
    """`sent` is false while an approval has yet to reach the venue."""
    handed_over, notes = context.home.identity().handed_over, []
    if handed_over:
        title, outcome = "Signed", "The key is handed over, so finish this where the guardian runs."
        notes.append(_steps_for_other_machine(kind, sent=sent))
    elif not sent:
        title, outcome = "Signed", "Nothing was sent yet. Run `mandate submit` within two days."
    elif kind == "amend":
        title, outcome = "Amended", "The new limits are signed and in force in this home."
    else:
        until = spell_time(terms.expires_ms)
        title, outcome = "Done", f"The venue lists agent {terms.agent} until {until}."
        if kind == "new":
            notes.append("Next: `mandate client add NAME`, then `mandate guard`.")
        else:
            notes.append(RENEW_CREDENTIAL)
    if context.home.is_frozen():
        notes.append("The home is still frozen; `mandate unfreeze` allows openings again.")
    wallet.finish(title, outcome)
    status = "active" if sent and not handed_over else "signed"
    result = {"status": status, **summary(terms), "notes": [outcome, *notes]}
    context.done(result, "\n".join([f"{title}. {outcome}", *notes]))


def _steps_for_other_machine(kind: Kind, *, sent: bool) -> str:
    with_key = "" if kind == "amend" else " --with-key"
    steps = [
        f"  here:   mandate export{with_key} --out mandate.json",
        "  there:  mandate import mandate.json",
    ]
    if not sent:
        steps.append("          mandate submit    # within two days")
    return "\n".join(steps)
