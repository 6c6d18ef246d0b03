"""Ends an agent at the venue. It needs neither a password nor a home."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from agentkey.home import IDENTITY, Identity
from guardian.companions import send_alerts_once
from guardian.control import ask_guardian
from mandate.approvals import split_agent_name
from mandate.errors import MandateError, printable
from mandate.ethereum import Address, parse_address
from mandate.terms import Network, Terms, spell_time
from owner.ceremony import state
from owner.ceremony.books import describe_order
from owner.ceremony.checks import local_ms
from owner.ceremony.collect import announce, collect, report_waiting
from owner.ceremony.holdings import sent_from
from owner.ceremony.leftovers import (
    Leftovers,
    describe_builder,
    read_builders,
    read_cancelled,
    read_leftovers,
)
from owner.ceremony.pairing import settled_identity
from owner.ceremony.revocation_draft import RevocationOptions, draft_revocation
from owner.ceremony.state import CEREMONY, REVOCATION, Ceremony, Step
from owner.ceremony.wallets import Wallet
from owner.context import Context, at_venue
from signer.pairing import AnotherAccount
from venue.account import read_agents, read_builder_fee
from venue.approving import SIGNATURE_LIFE_MS, can_be_sent, submit_approval
from venue.client import Venue

_LOOKS_AT_OPENINGS = 4  # A second apart, while a guardian is cancelling them.


def revoke_agent(context: Context, options: RevocationOptions, wallet: Wallet) -> bool:
    """False if it ended with nothing revoked or withdrawn."""
    progress = _Progress()
    home, identity = context.home, _own_identity(context, options.owner, options.network)
    if identity and (
        options.agent in (None, identity.agent_name) or home.is_current_agent(str(options.agent))
    ):
        home.freeze()
        there = " Its guardian is elsewhere: run `mandate freeze` there." * identity.handed_over
        context.say(f"This home is frozen. The key is not revoked until the wallet signs.{there}")
    with _telling_progress(context, wallet, progress), state.exclusive(home, REVOCATION):
        ceremony = _under_way(context, options, identity)
        ceremony = ceremony or draft_revocation(context, options, identity, wallet)
        while True:
            ceremony.save(home)
            try:
                _collect(context, ceremony, options, wallet, progress)
                break
            except AnotherAccount:
                home.remove(REVOCATION)
                context.named_url = ceremony.venue_url
                options = replace(options, owner=None, network=ceremony.network, restart=True)
                ceremony = draft_revocation(context, options, None, wallet)
        _finish(context, ceremony, wallet, progress)
    return bool(ceremony.steps)


def finish(context: Context, ceremony: Ceremony, wallet: Wallet) -> None:
    with _telling_progress(context, wallet, progress := _Progress()):
        _finish(context, ceremony, wallet, progress)


@dataclass
class _Progress:
    """What is known of the key, for a command that stops early to say."""

    text: str = "nothing was revoked, so treat the key as still live"
    began: float = field(default_factory=time.monotonic)


@contextmanager
def _telling_progress(context: Context, wallet: Wallet, progress: _Progress) -> Iterator[None]:
    try:
        yield
    except MandateError as error:
        error.message = f"{error.message.rstrip('.')}; {progress.text}"
        raise
    except KeyboardInterrupt:
        context.warn(text := f"The command was interrupted; {progress.text}.")
        wallet.finish("Stopped", text, ok=False)
        raise


def _collect(
    context: Context,
    ceremony: Ceremony,
    options: RevocationOptions,
    wallet: Wallet,
    progress: _Progress,
) -> None:
    def can_change_account() -> bool:
        return not context.home.has(IDENTITY) and len(ceremony.unsigned()) == len(ceremony.steps)

    if not ceremony.unsigned():
        return
    # The key ends as soon as that is signed, whatever becomes of the other signatures.
    send = partial(_send_signed, context, ceremony, progress)
    send()
    other = " For another, run this with --restart or --owner." * can_change_account()
    context.say(f"The account is {ceremony.owner}, on {ceremony.network}.{other}")
    for terms in _own_mandates(context, ceremony)[-1:]:
        wallet.name_account(terms)
    warnings = []
    if ceremony.agent_address and not ceremony.signed("revocation"):
        asks = context.interactive and options.offers_flatten and not options.yes
        warnings = _say_what_stays(context, ceremony, progress, asks=asks)
    announce(context, ceremony)
    collect(
        context,
        ceremony,
        wallet,
        can_change_account=can_change_account,
        then=send,
        warnings=warnings,
    )


def _say_what_stays(
    context: Context, ceremony: Ceremony, progress: _Progress, *, asks: bool
) -> list[str]:
    """Says it while the key can still act, offers to close it, and returns the page's warning."""
    identity = _own_identity(context, ceremony.owner, ceremony.network)
    is_ours = identity is not None and identity.agent_name == ceremony.agent_name
    left = _read_once_cancelled(context, ceremony, waits=is_ours)
    lines = [*left.lines(), *(_cancelled_lines(context, ceremony, progress) if is_ours else ())]
    if not (left.positions or left.orders):
        context.say("\n".join(lines if left.doubt else ["Nothing is open in the account.", *lines]))
        return lines
    lines.insert(0, "Once it is revoked, this key can close and cancel nothing.")
    where = "" if is_ours else " on the computer that has the key"
    advice = (
        f"To close them first, press Ctrl-C in the terminal and run `mandate flatten`{where}."
        " If the key may be stolen, revoke it now and close them in Hyperliquid's app."
    )
    if not (asks and is_ours and not context.home.identity().handed_over):
        context.say("\n".join([*lines, advice]))
        return [*lines, advice]
    context.say("\n".join(lines))
    context.say("If the key may be stolen, answer no and close them in Hyperliquid's app later.")
    question = "Run `mandate flatten` first, to close them and cancel the resting orders?"
    if not context.confirm(question, default=False):
        return [*lines, advice]
    from owner.flatten import flatten  # It brings in the guardian, which is slow to import.

    try:
        flatten(context, yes=True)
    except MandateError as error:
        context.warn(f"Closing them failed: {error.message}.")
    # Read them again, since some may be left, or be in markets that the key cannot trade.
    return _say_what_stays(context, ceremony, progress, asks=False)


def _read_once_cancelled(context: Context, ceremony: Ceremony, *, waits: bool) -> Leftovers:
    """A running guardian cancels its openings within moments of the freeze."""
    for looks_left in reversed(range(_LOOKS_AT_OPENINGS)):
        left = _read_leftovers(context, ceremony)
        openings = (order.cloid for order in left.orders if not order.reduce_only)
        if not (
            waits and looks_left and sent_from(context.home, openings) and _is_guarded(context)
        ):
            break
        time.sleep(1)
    return left


def _is_guarded(context: Context) -> bool:
    with suppress(MandateError, OSError):
        return ask_guardian(context.home, {"command": "status"}, timeout=1) is not None
    return False


def _cancelled_lines(context: Context, ceremony: Ceremony, progress: _Progress) -> list[str]:
    within_ms = int((time.monotonic() - progress.began + 1) * 1000)
    with suppress(MandateError):
        for terms in _own_mandates(context, ceremony)[-1:]:
            if orders := at_venue(
                str(ceremony.venue_url), read_cancelled, terms.account, within_ms
            ):
                return ["These orders are already cancelled:", *map(describe_order, orders)]
    return []


def _read_leftovers(context: Context, ceremony: Ceremony) -> Leftovers:
    return read_leftovers(str(ceremony.venue_url), ceremony.owner, _own_mandates(context, ceremony))


def _finish(context: Context, ceremony: Ceremony, wallet: Wallet, progress: _Progress) -> None:
    _send_signed(context, ceremony, progress)
    if ceremony.unsigned():
        if ceremony.signed("revocation"):
            context.say(_outcome(ceremony))
        report_waiting(context, ceremony, wallet)
        return
    url, is_revoked = str(ceremony.venue_url), ceremony.signed("revocation") is not None
    status, title = ("revoked", "Revoked") if is_revoked else ("not-listed", "No key was revoked")
    wallet.wait("Reading what is left in the account.")
    left, builders = _read_leftovers(context, ceremony), None
    remains = left.lines()
    try:
        builders = at_venue(url, read_builders, ceremony.owner)
        remains += (describe_builder(each, _own_mandates(context, ceremony)) for each in builders)
    except MandateError:
        remains.append("The venue did not list the account's builders.")
    lines = [f"That is account {ceremony.owner} on {ceremony.network}, at {url}."]
    if not is_revoked:
        lines.append(
            "Warning: if the key belongs to another account or network, it is still live. Name"
            " that one with --owner and --network."
        )
    lines += remains
    wallet.finish(title, _outcome(ceremony), ok=is_revoked and not remains, details=lines)
    place = {"owner": ceremony.owner, "network": ceremony.network, "venueUrl": url}
    result = {"status": status, "agentName": ceremony.agent_name, **place, **left.fields()}
    result["builders"] = builders
    context.done(result, "\n".join([f"{title}. {_outcome(ceremony)}", *lines]))
    context.home.remove(REVOCATION)
    send_alerts_once(context.home)


def _own_mandates(context: Context, ceremony: Ceremony) -> list[Terms]:
    is_ours = _own_identity(context, ceremony.owner, ceremony.network) is not None
    return [old.terms for old in context.home.readable_archive()] if is_ours else []


def comes_first(context: Context, ceremony: Ceremony) -> bool:
    """For `submit`, which an unsigned revocation of another agent must not hold up."""
    if not ceremony.steps or any(step.signature for step in ceremony.steps):
        return True
    identity = context.home.find_identity()
    return identity is None or identity.agent_name == ceremony.agent_name


def _outcome(ceremony: Ceremony) -> str:
    name, text = printable(ceremony.agent_name or ""), "The account has no named agent."
    if ceremony.agent_address:
        text = f"The venue no longer lists '{name}' as {parse_address(ceremony.agent_address)}."
    elif name:
        text = f"The venue does not list '{name}'."
    return text + " The fee's approval is withdrawn." * bool(ceremony.signed("fee-withdrawal"))


def _under_way(
    context: Context, options: RevocationOptions, identity: Identity | None
) -> Ceremony | None:
    """The saved revocation, unless it is for another agent, too old to send, or damaged."""
    try:
        ceremony = None if options.restart else state.load(context.home, REVOCATION)
    except MandateError:
        return None
    if ceremony is None or not options.match(ceremony, identity):
        return None
    if context.named_url not in (None, ceremony.venue_url):
        return None
    drafted_ms = min((step.data().message["nonce"] for step in ceremony.steps), default=0)
    return ceremony if can_be_sent(drafted_ms, local_ms()) else None


def _send_signed(context: Context, ceremony: Ceremony, progress: _Progress) -> None:
    """Sends what is signed, and deletes this home's key once the venue has dropped it."""

    async def send(venue: Venue, step: Step) -> None:
        check = partial(_took_effect, venue, ceremony.owner, step)
        await submit_approval(venue, ceremony.owner, step.signed(), check)

    if ceremony.agent_address is None:
        progress.text = "no key was revoked"
    for step in ceremony.steps:
        if step.signature and step.name == "revocation":
            progress.text = (
                "the signature is saved but not confirmed, so treat the key as still live"
            )
            at_venue(str(ceremony.venue_url), send, step)
            progress.text = "the key is already revoked"
        elif step.signature:
            at_venue(str(ceremony.venue_url), send, step)
    identity = _own_identity(context, ceremony.owner, ceremony.network)
    still_listed = any(step.name == "revocation" for step in ceremony.unsigned())
    if identity and identity.agent_name == ceremony.agent_name and not still_listed:
        _warn_of_unsent(context, identity, ceremony)
        context.home.remove(CEREMONY)
        context.home.retire()


def _warn_of_unsent(context: Context, identity: Identity, ceremony: Ceremony) -> None:
    """A revocation ends the key that has the name now. An approval sent later still works."""
    used = (str(identity.last_listed).lower(), ceremony.agent_address)
    for grant in context.home.readable_grants():
        terms = grant.mandate.terms
        until_ms = terms.nonce + SIGNATURE_LIFE_MS
        if grant.key and terms.agent.lower() not in used and local_ms() < until_ms:
            context.say(
                f"Warning: the signed approval of {terms.agent} may not have been sent. A copy of"
                f" it can start that key until {spell_time(until_ms)}; check `mandate status` then."
            )


async def _took_effect(venue: Venue, owner: Address, step: Step) -> bool:
    message = step.data().message
    if step.name == "fee-withdrawal":
        return await read_builder_fee(venue, owner, message["builder"]) == 0
    name, successor = split_agent_name(message["agentName"])[0], message["agentAddress"].lower()
    agents = await read_agents(venue, owner)
    return all(agent.name != name or agent.address.lower() == successor for agent in agents)


def _own_identity(
    context: Context, owner: Address | None, network: Network | None
) -> Identity | None:
    """The home's, unless another account is meant or the home is too damaged to say."""
    try:
        identity = settled_identity(context.home)
    except MandateError as error:
        context.home.freeze()
        if owner is None:
            hint = "the home is frozen; to revoke without it, add --owner and --network"
            raise MandateError(error.code, error.message, hint) from None
        return None
    same = identity and owner in (None, identity.owner) and network in (None, identity.network)
    return identity if same else None
