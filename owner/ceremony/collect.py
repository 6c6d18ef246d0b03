"""Collects a ceremony's signatures, saving each as it comes."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from agentkey.home import Home
from mandate import card
from mandate.errors import MandateError
from mandate.ethereum import ZERO_ADDRESS, parse_address
from mandate.terms import spell_time
from owner.ceremony import state
from owner.ceremony.pairing import paired_account
from owner.ceremony.state import CEREMONY, REVOCATION, Ceremony, Step
from owner.ceremony.succession import Inherited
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
_NOTHING_INHERITED = Inherited()
_NOTES = {
    "fee": "This approval has no end date. `mandate revoke` offers to withdraw it.",
    "fee-withdrawal": "At 0%, this builder can no longer charge the account's orders.",
}


def announce(context: Context, ceremony: Ceremony) -> None:
    count, left = len(ceremony.steps), len(ceremony.unsigned())
    titles = ", ".join(_TITLES[step.name].replace("The ", "the ") for step in ceremony.steps)
    done = f" {count - left} already in." if left < count else ""
    context.say(f"This takes {count} signature{'s' * (count != 1)}: {titles}.{done}")


def collect(
    context: Context,
    ceremony: Ceremony,
    wallet: Wallet,
    *,
    can_change_account: Callable[[], bool],
    then: Callable[[], None] = lambda: None,
    warnings: Sequence[str] = (),
    inherited: Inherited = _NOTHING_INHERITED,
) -> None:
    """`then` runs after each signature. `warnings` are shown with the first request."""
    for number, step in enumerate(ceremony.steps, 1):
        if step.signature is None:
            grave, notes = _notes(ceremony, step, inherited)
            ask = replace(
                _ask(context, ceremony, step),
                notes=tuple(notes),
                changes=tuple(_changes(context.home, ceremony)) if step.name == "mandate" else (),
                warnings=(*grave, *(warnings if number == 1 else ())),
                if_unsigned=_progress(ceremony),
                can_change_account=can_change_account(),
            )
            if signed := wallet.sign(ask, step.name, number, len(ceremony.steps)):
                step.take(signed)
                ceremony.save(context.home)
                then()


def _progress(ceremony: Ceremony) -> str:
    """How things stand between two signatures. A revocation is sent as soon as it is signed."""
    if ceremony.signed("revocation"):
        return "The key is already revoked. Only a fee's approval is left to withdraw."
    if ceremony.agent_address:
        return "Nothing was signed, so the key is still live."
    if count := len(ceremony.steps) - len(ceremony.unsigned()):
        sent = "sent" if ceremony.kind == "revoke" else "saved, but nothing has taken effect yet"
        verb = "are" if count > 1 else "is"
        return f"{count} of the {len(ceremony.steps)} signatures {verb} {sent}."
    return "Nothing was signed."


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
    return [
        f"{'WIDER' if wider else 'narrower':<8}  {name}: {was} -> {now}"
        for name, was, now, wider in _changes(home, ceremony)
    ]


def _changes(home: Home, ceremony: Ceremony) -> list[tuple[str, str, str, bool]]:
    try:
        old, new = home.newest_grant().mandate.terms, ceremony.terms()
    except MandateError:  # A first key, or the way out of a damaged file.
        return []
    changes = card.changes(old, new)
    if new.expires_ms != old.expires_ms:
        was, now = spell_time(old.expires_ms), spell_time(new.expires_ms)
        changes.append(("expires", was, now, new.expires_ms > old.expires_ms))
    return changes


def _notes(
    ceremony: Ceremony, step: Step, inherited: Inherited
) -> tuple[Sequence[str], Sequence[str]]:
    """For the warning box, and for below the terms."""
    if step.name == "mandate":
        notes = [*ceremony.notes, *inherited.notes]
        return card.by_gravity(ceremony.terms(), notes, inherited.lost_usd)
    return (), _explain(ceremony, step)


def _explain(ceremony: Ceremony, step: Step) -> tuple[str, ...]:
    if step.name == "approval":
        terms = ceremony.terms()
        note = (
            f"This lets the key trade until {spell_time(terms.expires_ms)}, which is valid_until."
            f" The mandate that you signed names the agent {terms.agent}. Check that your wallet"
            " shows that address as agentAddress. It replaces any key with the same name."
        )
        return note, card.STOLEN_KEY
    if step.name == "revocation":
        is_plain = step.data().message["agentAddress"] == ZERO_ADDRESS
        successor = "all zeros" if is_plain else "a random address whose key nobody holds"
        return (
            f"This ends the key {parse_address(str(ceremony.agent_address))}. Orders and positions"
            " stay as they are.",
            f"agentAddress is {successor}. Hyperliquid has no message for revoking, so this gives"
            " the key's name to an address that nobody can sign for. No funds are sent there.",
        )
    return (_NOTES[step.name],)


def _ask(context: Context, ceremony: Ceremony, step: Step) -> Ask:
    return Ask(
        _TITLES[step.name],
        step.data(),
        bytes.fromhex(step.request_id),
        ceremony.owner,
        paired_account(context.home, ceremony.owner),
    )
