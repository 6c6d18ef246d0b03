"""A mandate's terms for a person to read before signing."""

import textwrap
from decimal import Decimal

from mandate.terms import DAY_MS, Terms, plain

WIDTH = 78
_MEANINGS = {
    "account": "the account traded",
    "agent": "the key that trades",
    "expires": "nothing opens from then on",
    "fee": "a builder's cut of each order",
    "network": "",
    "nonce": "when drafted, unix ms",
    "owner": "the wallet that signs",
}
STOLEN_KEY = (
    "A guardian enforces these limits; Hyperliquid does not. A thief with the unsealed key"
    " cannot withdraw or send funds, but can trade the whole account and its sub-accounts away"
    " or pay them into a vault, until the key is revoked or the venue expires it."
)


def rows(terms: Terms) -> list[tuple[str, str, str]]:
    """Name, value and meaning, in the order and spelling that the wallet shows."""
    meanings = _MEANINGS | {limit.field: form.meaning for _, limit, form in terms.signed_limits()}
    return [(name, str(value), meanings[name]) for name, value in terms.message().items()]


def consequences(terms: Terms) -> list[str]:
    """The most that the mandate allows, and what it cannot stop."""
    limits = terms.limits
    daily = min(limits.max_daily_notional_usd, limits.max_order_usd * limits.max_daily_orders)
    days = max((terms.expires_ms - 1) // DAY_MS - terms.nonce // DAY_MS + 1, 0)
    most = (
        f"At most, the agent can open {_usd(daily)} a day, {_usd(daily * days)} over the {days}"
        f" UTC days of this term, and build a position of {_usd(limits.max_position_usd)} in each"
        " market. Placed orders count, filled or not."
    )
    if terms.fee:
        most += f" Each order may pay {plain(terms.fee.max_percent)}% to the builder."
    loss = "There is no daily loss limit."
    if limits.max_daily_loss_usd is not None:
        loss = (
            f"It stops opening once the whole account has lost {_usd(limits.max_daily_loss_usd)}"
            " in a day; open positions can lose more."
        )
    exits = (
        "Exits are not limited and reach your own trades: in these markets the agent can cancel"
        " any order and close any position, whoever made it."
    )
    return [f"{most} {loss}", exits, STOLEN_KEY]


def card(terms: Terms) -> str:
    lines = []
    for name, value, meaning in rows(terms):
        line = f"  {name:<17} {value}"
        lines.append(f"{line:<46} {meaning}".rstrip() if len(line) <= 46 else line)
    paragraphs = [textwrap.fill(text, WIDTH) for text in consequences(terms)]
    return "\n\n".join(["\n".join(lines), *paragraphs])


def changes(old: Terms, new: Terms) -> list[tuple[str, str, str, bool]]:
    """For each limit that differs: its name, both spellings, and whether it allows more now."""
    wider = {"account": True, "fee": needs_fee_approval(old, new)}
    for name, limit, _ in new.signed_limits():
        wider[limit.field] = limit.is_wider(getattr(new.limits, name), getattr(old.limits, name))
    before, after = old.message(), new.message()
    return [(n, before[n], after[n], wider[n]) for n in sorted(wider) if before[n] != after[n]]


def needs_fee_approval(old: Terms, new: Terms) -> bool:
    """Whether the fee is new, another builder's, or higher."""
    if new.fee is None or old.fee is None:
        return new.fee is not None
    return new.fee.builder != old.fee.builder or new.fee.max_percent > old.fee.max_percent


def _usd(amount: Decimal) -> str:
    return f"{Decimal(plain(amount)):,f} USD"
