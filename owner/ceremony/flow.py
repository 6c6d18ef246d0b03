"""Runs a ceremony (draft, collect, deliver), going on from wherever an earlier run stopped."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from agentkey.home import PENDING, Grant, Home
from mandate import card
from mandate.errors import MandateError
from mandate.ethereum import Address, parse_address
from mandate.markets import Markets
from mandate.terms import Terms
from owner.ceremony import collect, deliver, pairing, revoke, state
from owner.ceremony.checks import local_ms
from owner.ceremony.choose import closes_at_max_loss
from owner.ceremony.draft import (
    CeremonyOptions,
    apply_options,
    can_draft_again,
    draft_ceremony,
    draft_for_another_account,
)
from owner.ceremony.pairing import require_owner, settled_identity
from owner.ceremony.state import CEREMONY, REVOCATION, Ceremony, Kind, kind_of
from owner.ceremony.succession import Inherited, carried_over
from owner.ceremony.wallets import FilesWallet, Wallet
from owner.context import Context, at_venue
from owner.controls import read_limits
from signer.kinds import Item
from signer.pairing import Account, AnotherAccount, Choice, address_of
from venue.account import is_listed
from venue.activation import promote_if_listed
from venue.approving import can_be_sent
from venue.choice import url_to_act_on


def run_ceremony(context: Context, kind: Kind, options: CeremonyOptions, wallet: Wallet) -> bool:
    """A run finds one of three things: a ceremony under way, a signed mandate, or neither.

    Returns whether it led a ceremony to its end, with nothing left to sign or submit.
    """
    home = context.home
    with state.exclusive(home, CEREMONY):
        if (identity := settled_identity(home)) and identity.handed_over:
            # Only the other machine may swap the keys.
            reads_at = None if options.offline else identity.venue_url
            options = replace(options, offline=True, reads_at=reads_at)
            _notice_swap_elsewhere(context)
        if options.restart:
            _discard(context, kind, options)
        _require_same_home(context, options)
        wallet.sub_account = options.sub_account
        ceremony = _ceremony_under_way(context, kind, options)
        if ceremony is None and (grant := _signed_and_waiting(context, kind, options)):
            deliver.send_pending(context, kind, grant, wallet, offline=options.offline)
            return False
        ceremony = ceremony or draft_ceremony(context, kind, options, wallet)
        while ceremony.unsigned():
            try:
                _collect(context, ceremony, options, wallet)
                break
            except AnotherAccount:
                ceremony = draft_for_another_account(context, ceremony, options, wallet)
        if ceremony.unsigned():
            collect.report_waiting(context, ceremony, wallet)
            return False
        deliver.finish(context, ceremony, wallet, says_next=options.says_next)
        return not ceremony.offline


def scan(context: Context, answers: Sequence[Item]) -> None:
    home, wallet = context.home, Wallet(context)
    file = collect.file_answered(context, answers[0])
    with state.exclusive(home, file):
        if (ceremony := state.load(home, file)) is None:
            hint = "`mandate status` shows where things stand; `mandate new` begins one"
            raise MandateError("no-ceremony", "no ceremony is under way", hint)
        collect.take_answers(context, ceremony, answers)
        if ceremony.kind == "revoke":
            revoke.finish(context, ceremony, wallet)
        elif ceremony.unsigned():
            collect.report_waiting(context, ceremony)
        else:
            deliver.finish(context, ceremony, wallet)


def submit(context: Context) -> None:
    if context.home.has(REVOCATION):
        with state.exclusive(context.home, REVOCATION):
            ceremony = state.load(context.home, REVOCATION)
            if ceremony and revoke.comes_first(context, ceremony):
                revoke.finish(context, ceremony, Wallet(context))
                return
    deliver.submit(context)


def pair(
    context: Context, codes: Sequence[Item], account: str | None, wallet: Wallet
) -> pairing.Pairing:
    """Saves the account that the sync codes offer. With no codes, it asks the wallet."""
    home = context.home
    found: Account | Address
    if codes:
        found = pairing.choose_account(context, codes, account)
    elif owner := parse_address(account) if account else pairing.fixed_owner(home):
        found = wallet.pair(owner)
    else:
        found = wallet.choose(Choice())
    if home.has(CEREMONY) and home.identity().owner != address_of(found):
        with state.exclusive(home, CEREMONY):
            pairing.save_pairing(home, found)
        context.say("The ceremony that was under way for the other account is discarded.")
    saved = pairing.save_pairing(home, found)
    wallet.finish("Paired", f"The owner is {saved.address}. Go on in the terminal.")
    return saved


def _collect(
    context: Context, ceremony: Ceremony, options: CeremonyOptions, wallet: Wallet
) -> None:
    def can_change_account() -> bool:
        can_choose = wallet.can_pair and can_draft_again(context, options)
        return can_choose and pairing.can_change_owner(context.home)

    wallet.name_account(ceremony.terms())
    inherited = _present(context, ceremony)
    if context.interactive and not options.yes and not isinstance(wallet, FilesWallet):
        _confirm(context, ceremony, wallet, can_change_account=can_change_account())
    collect.collect(
        context, ceremony, wallet, can_change_account=can_change_account, inherited=inherited
    )


def _present(context: Context, ceremony: Ceremony) -> Inherited:
    terms = ceremony.terms()
    if ceremony.has_approvals() and not can_be_sent(terms.nonce, local_ms()):
        message = "this ceremony began over two days ago, so the venue would refuse its approval"
        raise MandateError("approval-too-old", message, "run the same command with --restart")
    inherited = carried_over(context, ceremony)
    notes = [*ceremony.notes, *inherited.notes]
    changes = collect.differences(context.home, ceremony)
    context.say(f"\n{card.card(terms, notes, changes, inherited.lost_usd)}\n")
    if terms.account != terms.owner:
        context.say(
            f"The wallet signs as {terms.owner}. The key trades its sub-account {terms.account}."
        )
    collect.announce(context, ceremony)
    return inherited


def _confirm(
    context: Context, ceremony: Ceremony, wallet: Wallet, *, can_change_account: bool
) -> None:
    wallet.wait("Read the terms in the terminal, and confirm there.")
    if can_change_account:
        question = f"Go on to the wallet, as {ceremony.owner}? (y, n, or a for another account)"
        if (answer := context.ask(question, _read_answer, "y")) == "a":
            raise AnotherAccount
        if answer == "y":
            return
    elif context.confirm("Go on to the wallet?", default=True):
        return
    if len(ceremony.unsigned()) == len(ceremony.steps):
        context.home.remove(CEREMONY)
        raise MandateError("declined", "nothing was signed", "run it again with other limits")
    hint = "run it again to go on, or add --restart to discard it"
    raise MandateError("declined", "nothing was sent", hint)


def _read_answer(text: str) -> str:
    if (answer := text.strip().lower()) not in ("y", "yes", "n", "no", "a", "another"):
        raise MandateError("bad-answer", "that is not one of the choices", "type y, n or a")
    return answer[0]


def _require_same_home(context: Context, options: CeremonyOptions) -> None:
    if (identity := settled_identity(context.home)) is None:
        return
    if options.owner not in (None, identity.owner) and pairing.can_change_owner(context.home):
        message = f"a ceremony is under way for {identity.owner}, not for {options.owner}"
        raise MandateError("wrong-owner", message, "add --restart to discard it")
    require_owner(identity, options.owner or identity.owner)
    url_to_act_on(context.named_url, identity, identity.network)
    if options.network not in (None, identity.network):
        message = f"this home is for {identity.network}, not for {options.network}"
        raise MandateError("wrong-network", message, "use another folder with --home")
    # A revocation names the agent, so one that is sent later would end the new key instead.
    revocation = state.load(context.home, REVOCATION)
    if revocation and revocation.agent_name == identity.agent_name:
        hint = "finish it with `mandate revoke`, or drop it with --restart"
        raise MandateError("ceremony-under-way", "this home's key is being revoked", hint)


def _ceremony_under_way(context: Context, kind: Kind, options: CeremonyOptions) -> Ceremony | None:
    if ceremony := state.load(context.home, CEREMONY):
        _require_same_options(kind, options, ceremony.kind, ceremony.terms())
        if options.share_markets and not ceremony.shares_markets:
            raise _under_way(ceremony.kind, "without --share-markets")
        if options.offline and not ceremony.offline:
            ceremony.offline = True
            ceremony.save(context.home)
    return ceremony


def _signed_and_waiting(context: Context, kind: Kind, options: CeremonyOptions) -> Grant | None:
    """A mandate that is signed but not yet current, if this run is to finish it."""
    home = context.home
    if (pending := home.pending()) is None:
        return None
    terms, its_kind = pending.mandate.terms, kind_of(home, pending)
    if home.identity().handed_over:
        # Only a recent rotation can still be waiting for the other machine to send it. Any other
        # pending mandate becomes the starting point of the new draft.
        is_fresh = can_be_sent(terms.nonce, local_ms())
        if "amend" in (kind, its_kind) or not is_fresh:
            return None
    _require_same_options(kind, options, its_kind, terms)
    return pending


def _notice_swap_elsewhere(context: Context) -> None:
    """A home that handed its key over learns of the swap from the venue, if it can reach it."""
    with suppress(MandateError):
        if context.home.has(PENDING) and (url := context.home.identity().venue_url):
            at_venue(url, lambda venue: promote_if_listed(context.home, venue))


def _discard(context: Context, kind: Kind, options: CeremonyOptions) -> None:
    """For --restart. A signed key is only set aside, since the venue's list may lag."""
    home, identity = context.home, settled_identity(context.home)
    # Refuse a mistyped limit before any signature is discarded.
    earlier = [] if kind == "new" else home.readable_archive()
    before = earlier[-1].terms.limits if earlier else None
    closes_at_max_loss(read_limits(options.limits), options.at_max_loss, before)
    if identity and identity.venue_url and not options.offline:
        for agent in _new_agents(home):
            if at_venue(identity.venue_url, is_listed, identity.owner, agent):
                message = f"the venue lists the new key, {agent}, so it is kept"
                raise MandateError("key-listed", message, "run the command without --restart")
    what = {CEREMONY: "ceremony", PENDING: "signed mandate", REVOCATION: "revocation"}
    if found := [f"the {what[name]}" for name in what if home.has(name)]:
        context.say(f"Discarding what was under way: {' and '.join(found)}.")
    home.discard_pending()
    for name in (CEREMONY, REVOCATION):
        home.remove(name)


def _new_agents(home: Home) -> set[Address]:
    """The agents not yet current. Any may be listed: its approval may have been sent elsewhere."""
    agents = set()
    with suppress(MandateError):  # What is too damaged to read holds no key worth keeping.
        if (ceremony := state.load(home, CEREMONY)) and ceremony.key:
            agents.add(ceremony.key.agent)
    with suppress(MandateError):
        if pending := home.pending():
            agents.add(pending.mandate.terms.agent)
    return {agent for agent in agents if not home.is_current_agent(agent)}


def _require_same_options(
    kind: Kind, options: CeremonyOptions, its_kind: Kind, terms: Terms
) -> None:
    """Refuses to resume if the owner would then sign other terms than those just typed."""
    given = read_limits(options.limits)
    if "markets" in given and _caseless(given["markets"]) == _caseless(terms.limits.markets):
        del given["markets"]  # Only the venue knew their case.
    same_kind = (kind == "amend") == (its_kind == "amend")  # `new` and `rotate` both end in a key.
    names_its_limits = given.keys() <= {name for name, _, _ in terms.signed_limits()}
    if not (same_kind and names_its_limits and apply_options(terms, options, given) == terms):
        raise _under_way(its_kind, "with other terms" if same_kind else "in this home")


def _under_way(kind: Kind, how: str) -> MandateError:
    hint = f"run `mandate {kind}` alone to finish it, or add --restart to discard it"
    return MandateError("ceremony-under-way", f"`mandate {kind}` is under way {how}", hint)


def _caseless(markets: Markets) -> set[str]:
    return set(str(markets).lower().split(", "))
