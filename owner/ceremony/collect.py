"""Collects a ceremony's signatures, saving each as it comes."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from agentkey.home import Home
from mandate import card
from mandate.errors import MandateError
from mandate.terms import spell_time
from owner.ceremony import state
from owner.ceremony.pairing import paired_account
from owner.ceremony.state import CEREMONY, REVOCATION, Ceremony, Step
from owner.ceremony.succession import carried_over
from owner.ceremony.wallets import Wallet
from owner.context import Context
from signer.kinds import Item
from signer.request import Ask, match_answer

_TITLES = {
    "mandate": "The mandate",
    "approval": "Hyperliquid's approval of the key",
    "fee": "Hyperliquid's approval of the fee",
    "revocation": "The key's revocation",
    "fee-withdrawal": "The end of the fee's approval",
}
_NOTES = {
    "fee": "This approval has no end date. `mandate revoke` offers to withdraw it.",
    "revocation": "This ends the key that has this name. Orders and positions stay as they are.",
    "fee-withdrawal": "At 0%, this builder can no longer charge the account's orders.",
}


def announce(context: Context, ceremony: Ceremony) -> None:
    count, left = len(ceremony.steps), len(ceremony.unsigned())
    titles = ", ".join(_TITLES[step.name].replace("The ", "the ") for step in ceremony.steps)
    done = f" {count - left} already in." if left < count else ""
    context.say(f"This takes {count} signature{'s' * (count != 1)}: {titles}.{done}")


def collect(
    context: Context, ceremony: Ceremony, wallet: Wallet, then: Callable[[], None] = lambda: None
) -> None:
    for number, step in enumerate(ceremony.steps, 1):
        if step.signature is None:
            ask = _ask(context, ceremony, step)
            if signed := wallet.sign(ask, step.name, number, len(ceremony.steps)):
                step.take(signed)
                ceremony.save(context.home)
                then()


def file_answered(context: Context, answer: Item) -> str:
    """A revocation can be under way beside another ceremony, and then it comes first."""
    if not context.home.has(REVOCATION):
        return CEREMONY
    with suppress(MandateError):
        revocation, other = state.load(context.home, REVOCATION), state.load(context.home, CEREMONY)
        if revocation and other and revocation.agent_name != context.home.identity().agent_name:
            match_answer(answer, [_ask(context, other, step) for step in other.steps])
            return CEREMONY
    return REVOCATION


def take_answers(context: Context, ceremony: Ceremony, answers: Sequence[Item]) -> None:
    """In any order. A stray one, as from an earlier ceremony, never holds up a complete set."""
    steps = {bytes.fromhex(step.request_id): step for step in ceremony.steps}
    asks, refusals = [_ask(context, ceremony, step) for step in ceremony.steps], []
    for answer in answers:
        try:
            ask, signed = match_answer(answer, asks)
        except MandateError as error:
            refusals.append(error)
        else:
            steps[ask.request_id].take(signed)
            ceremony.save(context.home)
    if refusals and (ceremony.unsigned() or len(refusals) == len(answers)):
        raise refusals[0]
    for refused in refusals:
        context.say(f"Ignored an answer ({refused.code}): {refused.message}.")


def report_waiting(context: Context, ceremony: Ceremony, wallet: Wallet | None = None) -> None:
    numbered = enumerate(ceremony.steps, 1)
    missing = [f"{number}-{step.name}" for number, step in numbered if step.signature is None]
    result: dict[str, Any] = {"status": "waiting", "ceremony": ceremony.kind, "missing": missing}
    text = f"Still to sign: {', '.join(missing)}. Give the answers to `mandate scan SOURCE...`."
    if wallet and wallet.files:
        result["files"] = [str(path) for path in wallet.files]
        text = f"Wrote each request to {wallet.files[0].parent} as .gif, .ur and .json.\n{text}"
        if paired_account(context.home, ceremony.owner) is None:
            text += "\nFor a QR device, run `mandate pair` first, then this command again."
    context.done(result, text)


def differences(home: Home, ceremony: Ceremony) -> list[str]:
    """A line for each term that changes, marked as wider or narrower."""
    try:
        old, new = home.newest_grant().mandate.terms, ceremony.terms()
    except MandateError:  # A first key, or the way out of a damaged file.
        return []
    changes = card.changes(old, new)
    if new.expires_ms != old.expires_ms:
        was, now = spell_time(old.expires_ms), spell_time(new.expires_ms)
        changes.append(("expires", was, now, new.expires_ms > old.expires_ms))
    return [
        f"{'WIDER' if wider else 'narrower':<8}  {name}: {was} -> {now}"
        for name, was, now, wider in changes
    ]


def _notes(home: Home, ceremony: Ceremony, step: Step) -> tuple[str, ...]:
    if step.name == "mandate":
        terms, changes = ceremony.terms(), "\n".join(differences(home, ceremony))
        notes = (*card.warnings(terms.limits), changes, *carried_over(home, terms))
        return (*filter(None, notes), *card.consequences(terms))
    if step.name == "approval":
        terms = ceremony.terms()
        note = (
            f"This lets the key trade until {spell_time(terms.expires_ms)}, which is valid_until."
            " Check that agentAddress is the agent of the mandate. It replaces any key with the"
            " same name."
        )
        return note, card.STOLEN_KEY
    return (_NOTES[step.name],)


def _ask(context: Context, ceremony: Ceremony, step: Step) -> Ask:
    return Ask(
        _TITLES[step.name],
        step.data(),
        bytes.fromhex(step.request_id),
        ceremony.owner,
        paired_account(context.home, ceremony.owner),
        _notes(context.home, ceremony, step),
    )
