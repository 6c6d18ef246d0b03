"""Turns the options of new, amend or rotate into terms and the requests that a wallet signs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import msgspec

from account.conditions import Code
from agentkey.home import IDENTITY, Home, Identity, new_identity
from agentkey.seal import seal_new_key
from guardian.control import ask_guardian
from mandate import card, loose
from mandate.approvals import agent_approval, fee_approval
from mandate.errors import MandateError
from mandate.ethereum import ZERO_ADDRESS, Address, parse_address
from mandate.limits import DRAFTED_FORMAT, LIMITS
from mandate.markets import Markets
from mandate.terms import DAY_MS, MAX_TERM_MS, MINUTE_MS, Fee, Network, Terms
from owner.ceremony import checks
from owner.ceremony.account import choose_usable, find_owner
from owner.ceremony.choose import changed_limits, first_choices, with_loss
from owner.ceremony.guide import flagged_limits, guided_limits
from owner.ceremony.loss import recover_lost_count
from owner.ceremony.pairing import save_pairing, settled_identity
from owner.ceremony.sharing import MarketCheck, Sharing
from owner.ceremony.state import Ceremony, Kind, Step
from owner.ceremony.succession import begins_afresh, has_fired
from owner.ceremony.wallets import Wallet
from owner.context import Context, read_at_venue, read_if_room
from owner.controls import read_limits
from owner.status.counts import is_count_lost
from signer.pairing import Choice
from venue.account import is_listed
from venue.choice import url_to_act_on
from venue.client import Venue

DEFAULT_DAYS = 90


@dataclass(frozen=True, slots=True, kw_only=True)
class CeremonyOptions:
    """A ceremony's flags. None means not given."""

    limits: Mapping[str, Any] = field(default_factory=dict)  # As typed.
    at_max_loss: str | None = None  # "close" or "stop".
    owner: Address | None = None
    network: Network | None = None
    sub_account: Address | None = None
    days: int | None = None
    fee_rate: str | None = None
    fee_recipient: str | None = None
    share_markets: bool = False
    offline: bool = False
    reads_at: str | None = None  # Where a ceremony that sends nothing can still read the account.
    restart: bool = False
    yes: bool = False
    says_next: bool = True  # False if the caller goes on to the first client itself.

    @property
    def names_a_limit(self) -> bool:
        return any(typed is not None for typed in (*self.limits.values(), self.at_max_loss))


class _Draft(NamedTuple):
    terms: Terms
    sharing: Sharing
    approves_fee: bool = True


def draft_ceremony(
    context: Context, kind: Kind, options: CeremonyOptions, wallet: Wallet
) -> Ceremony:
    """Draft, check, seal, save: nothing is stored until the checks have passed."""
    if kind != "new":
        context.home.identity()  # A mistyped --home is named before anything is asked.
    wallet.require_usable()
    identity = settled_identity(context.home)
    network = identity.network if identity else options.network or context.ask_network()
    url = None if options.offline else url_to_act_on(context.named_url, identity, network)
    if kind == "new":
        draft = _first(context, options, wallet, network, url)
    elif kind == "rotate":
        draft = _rotated(context, options, wallet, url)
    else:
        draft = _amended(context, options, wallet, url)
    return _seal_and_save(context, kind, draft, url, wallet)


def can_draft_again(context: Context, options: CeremonyOptions) -> bool:
    """A run that only goes on with a ceremony may have no flags, and nobody to ask for limits."""
    return context.interactive or all(options.limits.get(n) for n in ("markets", "max_loss_usd"))


def draft_for_another_account(
    context: Context, earlier: Ceremony, options: CeremonyOptions, wallet: Wallet
) -> Ceremony:
    """The same sub-account, term and fee, for the owner that the person chooses now.

    The limits are chosen again, because they were worked out from the first account's funds.
    """
    home, before = context.home, earlier.terms()
    url = None
    if not earlier.offline:
        url = url_to_act_on(context.named_url, home.identity(), before.network)
    sub_account = None if before.account == before.owner else before.account
    check = partial(_check_owner, context, url, before.network, sub_account)
    owner = save_pairing(home, choose_usable(wallet, check, Choice())).address
    if owner == before.owner:
        return earlier
    options = replace(options, owner=owner, sub_account=sub_account)
    draft = _first(context, options, wallet, before.network, url)
    terms = replace(draft.terms, expires_ms=before.expires_ms, fee=before.fee)
    return _seal_and_save(context, "new", draft._replace(terms=terms), url, wallet)


def _seal_and_save(
    context: Context, kind: Kind, draft: _Draft, url: str | None, wallet: Wallet
) -> Ceremony:
    """With no `url`, the ceremony is offline."""
    terms, sharing, approves_fee = draft
    for name in LIMITS:
        card.require_room_for_an_order(name, getattr(terms.limits, name))
    owner, network = terms.owner, terms.network
    identity = settled_identity(context.home) or new_identity(owner, network)
    if url and terms.fee and approves_fee:
        read_at_venue(context, url, checks.check_builder, terms.fee.builder)
    if not (identity.handed_over or begins_afresh(context.home, kind)):
        recover_lost_count(context, terms, offline=url is None)

    key = None
    if kind != "amend":
        wallet.wait("Choose the new key's password in the terminal.")
        key = seal_new_key(context.password.new(), owner, network)
        terms = replace(terms, agent=key.agent)
    elif sharing.is_asked_for:
        wallet.wait("Type the password in the terminal.")
        context.home.newest_grant().check_password(context.password.existing())

    ceremony = Ceremony(
        kind=kind,
        owner=owner,
        network=network,
        steps=steps_for(terms, identity.agent_name if key else None, approves_fee=approves_fee),
        key=key,
        offline=url is None,
        shares_markets=sharing.is_asked_for,
        notes=list(sharing.notes(terms.limits)),
    )
    _keep_identity(context.home, identity, url or context.named_url)
    ceremony.save(context.home)
    return ceremony


def _check_owner(
    context: Context, url: str | None, network: Network, sub_account: Address | None, owner: Address
) -> None:
    if url:
        identity = settled_identity(context.home)
        name = identity.agent_name if identity else None
        account = sub_account or owner
        read_at_venue(context, url, checks.check_account, owner, account, network, name)


def _market_check(
    context: Context, options: CeremonyOptions, wallet: Wallet, url: str | None, account: Address
) -> MarketCheck:
    return MarketCheck(
        context=context,
        wallet=wallet,
        url=url or options.reads_at,
        account=account,
        shares=options.share_markets,
        asks=not options.yes,
    )


def _first(
    context: Context, options: CeremonyOptions, wallet: Wallet, network: Network, url: str | None
) -> _Draft:
    if (current := context.home.current()) and current.key:
        held = current.mandate.terms
        if url is None or read_at_venue(context, url, is_listed, held.owner, held.agent):
            hint = "`mandate rotate` replaces it; `mandate amend` changes its limits"
            raise MandateError("key-exists", f"this home already has a key, {held.agent}", hint)
    fee, chosen = chosen_fee(options, None), None
    if options.names_a_limit or not context.interactive:
        chosen = first_choices(context, read_limits(options.limits, url), options.at_max_loss, url)
    check_owner = partial(_check_owner, context, url, network, options.sub_account)
    if owner := options.owner:
        check_owner(owner)  # Nobody should answer questions for an account that cannot be used.
    else:
        confirms = options.restart or not options.yes
        owner = find_owner(context, wallet, check_owner, confirms=confirms)
    check = _market_check(context, options, wallet, url, options.sub_account or owner)
    if chosen is None:
        wallet.wait("Choose the limits in the terminal.")
        limits, sharing = guided_limits(context, check)
    else:
        limits, sharing = flagged_limits(context, check, chosen)
    nonce = _next_nonce(context.home.newest_nonce())
    terms = Terms(
        owner=owner,
        account=check.account,
        agent=ZERO_ADDRESS,  # Until the checks have passed and the key is made.
        network=network,
        nonce=nonce,
        expires_ms=expiry_ms(nonce, options.days or DEFAULT_DAYS),
        fee=fee,
        limits=limits,
        format=DRAFTED_FORMAT,
    )
    return _Draft(terms, sharing)


def _rotated(context: Context, options: CeremonyOptions, wallet: Wallet, url: str | None) -> _Draft:
    home = context.home
    try:
        mandate = home.newest_grant().mandate
        home.require_newest(mandate)
    except MandateError:
        # Rotating is also the way out of a key file that is damaged, lost or superseded.
        if not (archive := home.archive()):
            raise
        mandate = archive[-1]
    before = mandate.terms
    terms = _redrafted(context, before, replace(options, days=options.days or DEFAULT_DAYS), url)
    if terms.account != before.account and ask_guardian(home, {"command": "status"}):
        message = "a running guardian cannot move to another account"
        raise MandateError("guardian-running", message, "stop it first")
    _check_owner(context, url, terms.network, terms.account, terms.owner)
    return _settled(_market_check(context, options, wallet, url, terms.account), before, terms)


def _amended(context: Context, options: CeremonyOptions, wallet: Wallet, url: str | None) -> _Draft:
    home = context.home
    grant = home.newest_grant()
    before = grant.mandate.terms
    home.require_newest(grant.mandate)
    grant.mandate.require_in_force(checks.local_ms())
    if grant.key is None:
        raise MandateError("no-key", "this home's key was revoked", "run `mandate rotate`")
    terms = _redrafted(context, before, options, url)
    if options.days or terms.account != before.account:
        message = "an amendment keeps the key's term and account"
        raise MandateError("needs-rotate", message, "use `mandate rotate` for that")
    draft = _settled(_market_check(context, options, wallet, url, terms.account), before, terms)
    is_needed = draft.sharing.is_asked_for or is_count_lost(home, before) or has_fired(home, before)
    if not (card.changes(before, draft.terms) or is_needed):
        message = "these are the limits that the mandate already has"
        raise MandateError("no-change", message, "give a limit, such as --max-order 50")
    if url:
        _check_amendable(context, url, before, grant.mandate.agent_name)
    return draft._replace(approves_fee=card.needs_fee_approval(before, terms))


def _check_amendable(context: Context, url: str, terms: Terms, agent_name: str) -> None:
    """A running guardian watches the key and the venue's time, so it need not be waited for."""

    async def read(venue: Venue) -> bool:
        if found := await is_listed(venue, terms.owner, terms.agent):
            await checks.check_account(venue, terms.owner, terms.account, terms.network, agent_name)
        return found

    if (is_there := read_if_room(context, url, read)) is None:
        running = ask_guardian(context.home, {"command": "status"})
        if running and running["agent"] == terms.agent:
            checks.require_right_clock(running["standing"]["at_ms"])
            is_there = Code.KEY_NOT_LISTED not in running["stoppages"]
        else:
            is_there = read_at_venue(context, url, read)
    if not is_there:
        message = "the venue does not list this home's key"
        raise MandateError("key-not-listed", message, "`mandate status` says why, and what to run")


def _redrafted(context: Context, before: Terms, options: CeremonyOptions, url: str | None) -> Terms:
    given = read_limits(options.limits, url)
    if "maxLoss" not in before.message():
        given = with_loss(context, given)
    terms = replace(before, nonce=_next_nonce(before.nonce), format=DRAFTED_FORMAT)
    return apply_options(terms, options, given)


def _settled(check: MarketCheck, before: Terms, terms: Terms) -> _Draft:
    kept = before.limits.markets if terms.account == before.account else Markets()
    sharing = check.settle(terms.limits.markets, kept)
    return _Draft(replace(terms, limits=replace(terms.limits, markets=sharing.markets)), sharing)


def _next_nonce(newest: int) -> int:
    return max(checks.local_ms(), newest + 2)  # A mandate's approval takes the nonce after it.


def _keep_identity(home: Home, identity: Identity, url: str | None) -> None:
    with home.editing():
        kept = settled_identity(home) or identity  # A guardian may have written it since.
        home.save(IDENTITY, msgspec.structs.replace(kept, venue_url=kept.venue_url or url))


def chosen_fee(options: CeremonyOptions, before: Fee | None) -> Fee | None:
    rate, recipient = options.fee_rate, options.fee_recipient
    if rate is None and recipient is None:
        return before
    if rate is not None and rate.strip().lower() == "none":
        return None
    percent, builder = (before.max_percent, before.builder) if before else (None, None)
    percent = percent if rate is None else loose.fee_rate(rate)
    builder = builder if recipient is None else parse_address(recipient.strip())
    if percent is None or builder is None:
        raise MandateError("usage", "--fee-rate and --fee-recipient go together")
    return Fee(builder=builder, max_percent=percent)


def expiry_ms(nonce: int, days: int) -> int:
    # The venue allows 180 days by its own clock, so the longest term leaves an hour to spare.
    end_ms = nonce + min(days * DAY_MS, MAX_TERM_MS - 60 * MINUTE_MS)
    return end_ms - end_ms % MINUTE_MS


def apply_options(terms: Terms, options: CeremonyOptions, given: Mapping[str, Any]) -> Terms:
    """`terms`, changed only where a flag says so."""
    return replace(
        terms,
        account=options.sub_account or terms.account,
        expires_ms=expiry_ms(terms.nonce, options.days) if options.days else terms.expires_ms,
        fee=chosen_fee(options, terms.fee),
        limits=changed_limits(terms.limits, given, options.at_max_loss),
    )


def steps_for(terms: Terms, agent_name: str | None, *, approves_fee: bool) -> list[Step]:
    """Without `agent_name`, the key keeps the approval that it has."""
    steps = [Step.of("mandate", terms.typed_data())]
    if agent_name:
        nonce = terms.nonce + 1  # Above the fee's, which is submitted first.
        approval = agent_approval(terms.network, terms.agent, agent_name, terms.expires_ms, nonce)
        steps.append(Step.of("approval", approval))
    if terms.fee and approves_fee:
        fee = fee_approval(terms.network, terms.fee.builder, terms.fee.max_percent, terms.nonce)
        steps.append(Step.of("fee", fee))
    return steps
