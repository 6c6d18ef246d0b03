"""A first mandate's limits: proposed from two answers, and changed one by one or by flags."""

from collections.abc import Mapping
from decimal import Decimal
from functools import partial
from typing import Any

from mandate import loose
from mandate.card import require_room_for_an_order, usd, warnings, wrap
from mandate.errors import MandateError, printable
from mandate.ethereum import Address
from mandate.limits import LIMITS, Limits
from owner import rehearse
from owner.ceremony.proposal import propose, with_defaults
from owner.ceremony.sharing import MarketCheck, Sharing
from owner.context import Context, read_at_venue
from owner.controls import read_limit
from venue.account import read_equity

_CLOSES = "closes_at_max_loss"
_ROWS = {
    "markets": "Markets",
    "max_loss_usd": "Loss at which trading ends",
    _CLOSES: "At that loss",
    "max_daily_loss_usd": "Loss in a day at which openings pause",
    "max_position_total_usd": "Positions in all markets together",
    "max_position_usd": "Position in one market",
    "max_order_usd": "Size of one opening",
    "max_daily_notional_usd": "Openings in a day, filled or open",
    "max_daily_orders": "Number of openings in a day",
    "max_leverage": "Leverage",
    "max_slippage_percent": "Slippage from the mark price",
}


def guided_limits(context: Context, check: MarketCheck) -> tuple[Limits, Sharing]:
    """If the account cannot be read, the proposal rests on the loss alone."""
    account, url = check.account, check.url
    equity_usd = read_at_venue(context, url, read_equity, account) if url else None
    loss_usd = _ask_loss(context, account, equity_usd)
    question = "Which markets may the bot trade, such as 'BTC, ETH' or 'all perps'"
    sharing = check.settle(context.ask(question, partial(read_limit, "markets", url=url)))
    chosen: dict[str, Any] = {"markets": sharing.markets}
    limits = propose(chosen, loss_usd, equity_usd, sharing.exposures_usd)
    _show(context, limits, equity_usd, sharing)
    if url:
        rehearse.offer(context, url, account, limits)
    question = "Type a limit's number to change it, or press Enter to accept them all"
    while name := context.ask(question, _read_choice, ""):
        chosen[name] = _ask_again(context, name, limits, url)
        if name == "markets":
            sharing = check.settle(chosen[name])
            chosen[name] = sharing.markets
        limits = propose(chosen, loss_usd, equity_usd, sharing.exposures_usd)
        _show(context, limits, equity_usd, sharing)
    return limits, sharing


def flagged_limits(
    context: Context, check: MarketCheck, chosen: Mapping[str, Any]
) -> tuple[Limits, Sharing]:
    """The flags take the place of the questions, and the card shows what is proposed."""
    sharing = check.settle(chosen["markets"])
    chosen = {**chosen, "markets": sharing.markets}
    if (loss_usd := chosen["max_loss_usd"]) is None:
        return with_defaults(chosen), sharing
    url = check.url
    equity_usd = read_at_venue(context, url, read_equity, check.account) if url else None
    return propose(chosen, loss_usd, equity_usd, sharing.exposures_usd), sharing


def _ask_loss(context: Context, account: Address, equity_usd: Decimal | None) -> Decimal:
    def read(text: str) -> Decimal:
        if equity_usd and text.strip().endswith("%"):
            share = equity_usd * loose.dollars(text.strip()[:-1]) / 100
            return loose.dollars(f"{share:.2f}")
        return loose.dollars(text)

    if equity_usd is not None:
        context.warn(f"\n{account} has {usd(round(equity_usd, 2))} to trade perps with.")
    context.warn("Answer two questions, and the other limits are proposed from your answers.\n")
    # There is no default, since nobody else can say how much the owner can bear to lose.
    unit = "in USD or as a percentage" if equity_usd else "in USD"
    return context.ask(f"How much are you prepared to lose, {unit}", read)


def _show(context: Context, limits: Limits, equity_usd: Decimal | None, sharing: Sharing) -> None:
    context.warn("")
    for number, (name, label) in enumerate(_ROWS.items(), 1):
        context.warn(f"  {number:>2}  {label:<38} {_shown(limits, name)}")
    loss_usd, total_usd, notes = limits.max_loss_usd, limits.max_position_total_usd, []
    if loss_usd and total_usd and loss_usd < total_usd:
        notes.append(
            f"With full positions, a move of {loose.plain(round(100 * loss_usd / total_usd, 1))}%"
            " against them reaches the loss limit."
        )
    if loss_usd and equity_usd and loss_usd >= equity_usd:
        notes.append("Warning: the account could lose all it holds before it reaches that limit.")
    notes += (*sharing.notes(limits), *warnings(limits))
    context.warn("".join(f"\n{wrap(note)}\n" for note in notes))


def _shown(limits: Limits, name: str) -> str:
    if name != _CLOSES:
        return LIMITS[name].show(getattr(limits, name))
    if limits.max_loss_usd is None:
        return "-"
    return "close the positions" if limits.closes_at_max_loss else "stop opening"


def _read_choice(text: str) -> str | None:
    by_number = {str(number): name for number, name in enumerate(_ROWS, 1)}
    if (typed := text.strip()) and typed not in by_number:
        message = f"'{printable(typed, 40)}' is not in the list"
        hint = f"type a number from 1 to {len(_ROWS)}, or only press Enter"
        raise MandateError("bad-limit", message, hint)
    return by_number.get(typed)


def _ask_again(context: Context, name: str, limits: Limits, url: str | None) -> Any:
    if name == _CLOSES:
        question = "Close the positions at the loss limit? If not, they stay open and can lose more"
        return context.confirm(question, default=True)

    def read(text: str) -> Any:
        require_room_for_an_order(name, value := read_limit(name, text, url=url))
        return value

    return context.ask(LIMITS[name].help, read, _shown(limits, name))
