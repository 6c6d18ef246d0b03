"""A rehearsal from start to end: which account, which limits, and the guided `new`'s offer."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from mandate.errors import MandateError, printable
from mandate.ethereum import Address, parse_address
from mandate.limits import Limits, signed_limits
from mandate.markets import Markets
from mandate.terms import Network, iso_time
from owner.ceremony.choose import closes_at_max_loss
from owner.ceremony.pairing import load_pairing
from owner.context import Context, read_at_venue
from owner.controls import read_limits
from owner.rehearse.reading import Record, has_history, read_record
from owner.rehearse.replay import FORMAT, Outcome, replay
from owner.rehearse.result import Rehearsal
from owner.rehearse.tightest import tightest_limits
from owner.rehearse.timeline import Timeline
from venue.choice import url_to_look_at

_USUAL_LEVERAGE = 3  # For the flags to paste, when neither a limit nor a position gives one.
_HUGE = Decimal(10**14)


@dataclass(frozen=True, slots=True, kw_only=True)
class RehearsalOptions:
    limits: Mapping[str, Any]  # As typed. None means not given.
    at_max_loss: str | None
    owner: str | None
    sub_account: str | None
    network: Network | None
    since_ms: int


def run_rehearsal(context: Context, options: RehearsalOptions) -> tuple[Rehearsal, dict[str, str]]:
    """The result, and which account it is about. It needs no key."""
    identity = context.home.find_identity()
    if options.owner:
        owner = parse_address(options.owner.strip())
    elif identity:
        owner = identity.owner
    elif pairing := load_pairing(context.home):
        owner = pairing.address
    else:
        raise MandateError("usage", "give --owner, the address of the account that traded")
    network = options.network or (identity.network if identity else context.ask_network())
    # A home that happens to be here must not lend its venue or its limits to another account.
    ours = identity if identity and (identity.owner, identity.network) == (owner, network) else None
    url = url_to_look_at(context.named_url, ours, network)
    current = context.home.current() if ours else None
    terms = current.mandate.terms if current else None
    account = terms.account if terms else owner
    if options.sub_account:
        account = parse_address(options.sub_account.strip())

    given = read_limits(options.limits, url)
    closes = closes_at_max_loss(given, options.at_max_loss, terms.limits if terms else None)
    named = (_named(terms.limits) if terms else {}) | given
    record = read_at_venue(context, url, read_record, account, max(options.since_ms, 0))
    if options.since_ms > (now_ms := record.history.read_at_ms):
        raise MandateError("usage", f"--since is after the venue's time, {iso_time(now_ms)}")
    about = {"account": account, "network": network, "url": url}
    return rehearse(record, named, closes=closes), about


def rehearse(record: Record, named: Mapping[str, Any], *, closes: bool) -> Rehearsal:
    """A limit that `named` lacks refuses nothing."""
    timeline = Timeline(record)
    leverages = (held.leverage.value for held in record.positions.values())
    wide_open = {
        "markets": Markets(whole_dexes=frozenset(record.catalog.dexes)),
        "max_leverage": max(leverages, default=_USUAL_LEVERAGE),
        "max_daily_orders": int(_HUGE),
        "max_daily_loss_usd": None,
        "max_order_usd": _HUGE,
        "max_position_usd": _HUGE,
        "max_slippage_percent": _HUGE,
        "max_daily_notional_usd": _HUGE,
    }
    chosen: dict[str, Any] = {**wide_open, **named}
    limits = Limits(**chosen, closes_at_max_loss=closes)
    tightest = tightest_limits(timeline, limits)
    return Rehearsal(
        timeline=timeline,
        limits=limits,
        named={name: named[name] for name, _, _ in signed_limits(FORMAT) if name in named},
        outcome=replay(timeline, limits) if named else Outcome(),
        tightest=tightest,
        still_refused=replay(timeline, tightest) if tightest else Outcome(),
    )


def offer(context: Context, url: str, account: Address, limits: Limits) -> None:
    """Offers to try limits on the account's history, if it has one."""
    try:
        if not read_at_venue(context, url, has_history, account):
            return
    except MandateError:
        return
    question = "This account has traded before. See what these limits would have done to that?"
    if not context.confirm(question, default=True):
        return
    try:
        record = read_at_venue(context, url, read_record, account, 0)
        text = rehearse(record, _named(limits), closes=limits.closes_at_max_loss).short_text()
    except Exception as error:  # A rehearsal is only advice, so no fault in it may end a ceremony.
        text = f"The rehearsal failed, which does not affect the mandate: {printable(str(error))}"
    context.warn(f"\n{text}\n")


def _named(limits: Limits) -> dict[str, Any]:
    return {name: getattr(limits, name) for name, _, _ in signed_limits(FORMAT)}
