"""A mandate's terms for a person to read before signing."""

import textwrap
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from mandate.cover import FARTHEST, NEAREST
from mandate.errors import MandateError
from mandate.limits import LIMITS, Limits
from mandate.terms import DAY_MS, Terms, plain

WIDTH = 78
VENUE_MINIMUM_USD = Decimal(10)
_SDK_SLIPPAGE_PERCENT = 5
_NOTHING = Decimal(0)
_CAPS_ON_ONE_ORDER = (
    "max_order_usd",
    "max_position_usd",
    "max_position_total_usd",
    "max_daily_notional_usd",
)
_RECOUNTED = {  # What each of these limits counts, by format.
    "max_daily_loss_usd": {
        1: "the whole account's loss today, with each losing position's loss since entry",
        2: "the worst loss since 00:00 UTC in the agent's markets, with funding",
    },
    "max_daily_notional_usd": {
        1: "every opening placed today, even a cancelled one",
        2: "today's fills and the openings that are still open",
    },
}
_MEANINGS = {
    "account": "the account traded",
    "agent": "the key that trades",
    "expires": "nothing opens from then on",
    "fee": "a builder's cut of each order",
    "network": "",
    "nonce": "when drafted, unix ms",
    "owner": "the wallet that signs",
}
GAPS = (
    "Stops leave four gaps. A jump of more than 10% passes a stop. Funding goes on. With the"
    " guardian off, one leg of a hedge can be stopped alone. And Hyperliquid removes a market's"
    " stops when its position reaches zero, so with the guardian off an opening that still rests"
    " there can fill with none."
)
STOLEN_KEY = (
    "A guardian enforces these limits; Hyperliquid does not. A thief with the unsealed key"
    " cannot withdraw or send funds, but can trade the whole account and its sub-accounts away"
    " or pay them into a vault, until the key is revoked or the venue expires it."
)


def rows(terms: Terms) -> list[tuple[str, str, str]]:
    """Name, value and meaning, in the order and spelling that the wallet shows."""
    meanings = _MEANINGS | {limit.field: form.meaning for _, limit, form in terms.signed_limits()}
    if terms.account != terms.owner:
        meanings["account"] = "the sub-account that is traded"
    return [(name, str(value), meanings[name]) for name, value in terms.message().items()]


def consequences(terms: Terms, lost_usd: Decimal = _NOTHING) -> list[str]:
    """The most that the mandate allows, and what it cannot stop."""
    defaults = (
        "These markets are the agent's: unless you share them, any other trade there, even yours,"
        f" freezes it. The guardian lowers their leverage to {terms.limits.max_leverage}x, and"
        " cancels each opening that is no longer allowed. A bot cancels only its own orders. No"
        " limit stops an exit, and its price is held to 10% from the mark or its trigger."
    )
    return [*_backstop(terms.limits, lost_usd), _most_opened(terms), defaults, STOLEN_KEY]


def by_gravity(
    terms: Terms, notes: Sequence[str] = (), lost_usd: Decimal = _NOTHING
) -> tuple[list[str], list[str]]:
    """What goes in the warning box, gravest first, and the rest. A grave note says "Warning"."""
    grave = [note for note in notes if note.startswith("Warning")]
    rest = [note for note in notes if note not in grave]
    rest += consequences(terms, lost_usd)
    return [*grave, *warnings(terms.limits), _worst_case(terms)], rest


def _worst_case(terms: Terms) -> str:
    limits = terms.limits
    if limits.max_loss_usd is None:
        return "Worst case: nothing bounds the loss over the term, so the whole account is at risk."
    reached = (
        f"Worst case: once these markets have lost {usd(limits.max_loss_usd)}, counting fees and"
        " funding, the guardian"
    )
    if not limits.closes_at_max_loss:
        return f"{reached} stops opening. Positions stay open, and their loss is not bounded."
    gap = ""
    if total_usd := limits.max_position_total_usd:
        each_percent = usd(round(total_usd / 100, 2))
        gap = f", and with full positions each 1% of a gap costs about {each_percent}"
    return (
        f"{reached} closes every position in them and opens no more. It keeps stops at Hyperliquid"
        f" that do so with this computer off too. Prices can gap past them{gap}."
    )


def _backstop(limits: Limits, lost_usd: Decimal) -> Iterator[str]:
    """The stops share what the loss so far leaves of the limit. A profit is a negative loss."""
    if not (limits.closes_at_max_loss and (limit_usd := limits.max_loss_usd)):
        return
    if (room_usd := limit_usd - lost_usd) <= 0:
        yield GAPS
        return
    text = f"The stops are placed so that all of them together lose about {usd(room_usd)} at most"
    text += f", which brings the loss to {usd(limit_usd)}." if lost_usd else "."
    total_usd = limits.max_position_total_usd
    if total_usd and NEAREST <= room_usd / total_usd <= FARTHEST:
        percent = plain(round(100 * room_usd / total_usd, 1))
        text += (
            f" With {usd(total_usd)} of positions, they lie about {percent}% from the price, and"
            " nearer after a loss."
        )
    yield f"{text} {GAPS}"


def _most_opened(terms: Terms) -> str:
    limits, is_first_format = terms.limits, terms.format == 1
    daily = min(limits.max_daily_notional_usd, limits.max_order_usd * limits.max_daily_orders)
    days = max((terms.expires_ms - 1) // DAY_MS - terms.nonce // DAY_MS + 1, 0)
    total_usd, daily_loss_usd = limits.max_position_total_usd, limits.max_daily_loss_usd
    sentences = [
        f"At most, the agent can open {usd(daily)} a day, {usd(daily * days)} over the {days}"
        f" UTC days of this term, and build a position of {usd(limits.max_position_usd)} in each"
        f" market{f', up to {usd(total_usd)} in all' if total_usd else ''}.",
        "Placed orders count, filled or not."
        if is_first_format
        else "Filled and open orders count; a cancelled order gives back its unfilled value.",
    ]
    if terms.fee:
        sentences.append(f"Each order may pay {plain(terms.fee.max_percent)}% to the builder.")
    if daily_loss_usd is None:
        sentences.append("There is no daily loss limit.")
    else:
        who = "the whole account has" if is_first_format else "these markets have"
        sentences.append(
            f"It stops opening once {who} lost {usd(daily_loss_usd)} in a day; open positions can"
            " lose more."
        )
    return " ".join(sentences)


def require_room_for_an_order(name: str, value: Any) -> None:
    """Refuses a cap under which nothing could open. Any other limit passes."""
    if name in _CAPS_ON_ONE_ORDER and value is not None and value < VENUE_MINIMUM_USD:
        flag, least = LIMITS[name].flag, usd(VENUE_MINIMUM_USD)
        message = f"{flag} is {usd(value)}, and Hyperliquid takes no order under {least}"
        hint = f"make {flag} at least {least}; `mandate freeze` stops all openings"
        raise MandateError("bad-limit", message, hint)


def warnings(limits: Limits) -> Iterator[str]:
    if limits.max_slippage_percent < _SDK_SLIPPAGE_PERCENT:
        yield (
            f"Warning: maxSlippage is {plain(limits.max_slippage_percent)}%, and the SDKs price"
            f" market orders {_SDK_SLIPPAGE_PERCENT}% through the market. The guardian will refuse"
            " those unless the bot asks for less slippage."
        )


def card(
    terms: Terms,
    notes: Sequence[str] = (),
    changes: Sequence[str] = (),
    lost_usd: Decimal = _NOTHING,
) -> str:
    """The warning box comes last, since the top of a card scrolls out of a terminal."""
    lines = []
    for name, value, meaning in rows(terms):
        line = f"  {name:<17} {value}"
        lines.append(f"{line:<46} {meaning}".rstrip() if len(line) <= 46 else line)
    grave, rest = by_gravity(terms, notes, lost_usd)
    box = "\n".join(["=" * WIDTH, "\n\n".join(map(wrap, grave)), "=" * WIDTH])
    parts = ["\n".join(lines), *map(wrap, rest), "\n".join(f"  {line}" for line in changes), box]
    return "\n\n".join(filter(None, parts))


def wrap(text: str) -> str:
    """A flag that is split over two lines cannot be copied, so no hyphen ends a line."""
    return textwrap.fill(text, WIDTH, break_on_hyphens=False)


def changes(old: Terms, new: Terms) -> list[tuple[str, str, str, bool]]:
    """For each limit that differs: its name, both spellings, and whether it allows more now."""
    wider = {"account": True, "fee": needs_fee_approval(old, new)}
    for name, limit in LIMITS.items():
        was, now = getattr(old.limits, name), getattr(new.limits, name)
        # A limit that is counted another way allows something new, whatever its amount.
        recounted = old.format != new.format and name in _RECOUNTED and was is not None
        wider[limit.field] = recounted or limit.is_wider(now, was)
    wider["maxLoss"] |= old.limits.closes_at_max_loss and not new.limits.closes_at_max_loss
    before, after = old.message(), new.message()
    rows = ((n, before.get(n, "none"), after.get(n, "none"), wider[n]) for n in sorted(wider))
    return [row for row in rows if row[1] != row[2]]


def changed_meanings(old: Terms, new: Terms) -> list[str]:
    """A sentence for each limit that the two mandates count differently."""
    return [
        f"{LIMITS[name].field} changes its meaning. It counted {counts[old.format]}."
        f" Now it counts {counts[new.format]}."
        for name, counts in _RECOUNTED.items()
        if old.format != new.format
    ]


def needs_fee_approval(old: Terms, new: Terms) -> bool:
    """Whether the fee is new, another builder's, or higher."""
    if new.fee is None or old.fee is None:
        return new.fee is not None
    return new.fee.builder != old.fee.builder or new.fee.max_percent > old.fee.max_percent


def usd(amount: Decimal) -> str:
    return f"{Decimal(plain(amount)):,f} USD"
