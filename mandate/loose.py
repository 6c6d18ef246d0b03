"""Limits as people type them: `$1,000`, `1000.00`, `3x`, `btc eth`."""

import difflib
import re
from collections.abc import Collection
from decimal import Decimal

from mandate.errors import MandateError, printable
from mandate.markets import WHOLE_DEX, Markets, dex_of

MAX_FEE_PERCENT = Decimal("0.1")
MAX_MARKETS_LENGTH = 199
MAX_DIGITS = 15  # Before the decimal point. With more, sums would no longer be exact.
MAX_TEXT_LENGTH = 2000
_GROUPED = r"[1-9][0-9]{0,2}([, '_])[0-9]{3}(?:\1[0-9]{3})*(?:\.[0-9]*)?"


def dollars(text: str) -> Decimal:
    return _number(text, r"(?:(?:us)?\$|usdc?)?(.*?)(?:\$|usdc?|dollars?)?(?: per market)?", 2)


def dollars_or_none(text: str) -> Decimal | None:
    return None if _clean(text).lower() == "none" else dollars(text)


def daily_loss(text: str) -> Decimal | None:
    """Also reads the limit as the card spells it."""
    cleaned = _clean(text).lower()
    return dollars_or_none(cleaned.removeprefix("stop opening at ").removesuffix(" lost today"))


def count(text: str) -> int:
    return int(_number(text, r"(.*?)(?:orders?)?", 0))


def leverage(text: str) -> int:
    return int(_number(text, "[x\u00d7]?(.*?)[x\u00d7]?", 0))


def slippage(text: str) -> Decimal:
    percent = _number(text, r"(.*?)%?", 2)
    if percent >= 100:
        raise _bad(text, "is not under 100%", "type a percentage such as 6%")
    return percent


def fee_rate(text: str) -> Decimal:
    percent = _number(text, r"(.*?)%?", 3)
    if percent > MAX_FEE_PERCENT:
        raise _bad(text, f"is above {MAX_FEE_PERCENT}%", "type a percentage such as 0.01%")
    return percent


def markets(text: str, listed: Collection[str] | None = None) -> Markets:
    """`listed` holds the venue's names. Without it, a name in lower case is taken as capitals."""
    items = re.findall(r"all (?:\w+ )?perps\b|[^\s,;]+", _clean(text), re.IGNORECASE)
    if not items:
        raise _bad(text, "names no market", "type names such as BTC, ETH")
    try:
        chosen = Markets.of(_market_item(item, listed) for item in items)
    except ValueError as error:
        raise MandateError("bad-limit", str(error), "type names such as BTC, ETH") from None
    if len(str(chosen)) > MAX_MARKETS_LENGTH:
        message = f"the list of markets is over {MAX_MARKETS_LENGTH} characters"
        raise MandateError("bad-limit", message, "list fewer, or type `all perps`")
    return chosen


def plain(number: Decimal) -> str:
    """No exponent and no needless zero: 0.5, 12.5, 100."""
    text = f"{number:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def _clean(text: str) -> str:
    if len(text) > MAX_TEXT_LENGTH:
        raise _bad(text, f"is over {MAX_TEXT_LENGTH} characters", "type less")
    return " ".join(text.split())


def _bad(text: str, fault: str, hint: str) -> MandateError:
    return MandateError("bad-limit", f"'{printable(text, 40)}' {fault}", hint)


def _number(text: str, with_unit: str, decimals: int) -> Decimal:
    found = re.fullmatch(with_unit, _clean(text).lower())
    digits = found[1].strip() if found else ""
    if grouped := re.fullmatch(_GROUPED, digits):
        digits = digits.replace(grouped[1], "")
    elif re.fullmatch(r"[0-9.]*,[0-9.,]*", digits):
        fault = "is ambiguous: its comma may be a decimal point"
        raise _bad(text, fault, "use a point for decimals and no separator, as in 1500.5")
    elif re.fullmatch(r"[1-9][0-9]{0,2}\.[0-9]{3}", digits):
        fault = "is ambiguous: its point may separate thousands"
        raise _bad(text, fault, f"type {digits.replace('.', '')} or {plain(Decimal(digits))}")
    if not re.fullmatch(r"[0-9]+\.?[0-9]*|\.[0-9]+", digits) or not Decimal(digits):
        raise _bad(text, "is not a number above zero", "type plain digits, such as 100")
    whole, _, fraction = plain(Decimal(digits)).partition(".")
    if len(fraction) > decimals:
        fault = f"has more than {decimals} decimals" if decimals else "is not a whole number"
        raise _bad(text, fault, "round it yourself")
    if len(whole) > MAX_DIGITS:
        raise _bad(text, f"has more than {MAX_DIGITS} digits", "type a smaller number")
    return Decimal(plain(Decimal(digits)))


def _market_item(item: str, listed: Collection[str] | None) -> str:
    if whole := WHOLE_DEX.fullmatch(item.lower()):
        if listed is not None and (whole[1] or "") not in map(dex_of, listed):
            dexes = {f"all {dex_of(name)} perps" for name in listed if dex_of(name)}
            raise _unknown(item, dexes)
        return whole[0]
    if item.lower() == "all":
        raise _bad(item, "is not a market", "type `all perps` for every perp of the first dex")
    if listed is None:
        dex, colon, coin = item.rpartition(":")
        # kPEPE keeps its lower-case prefix. Without the venue's list, we cannot tell that kpepe
        # means kPEPE while kas means KAS.
        return dex.lower() + colon + (coin if re.match("k[A-Z]", coin) else coin.upper())
    matches = [item] if item in listed else [n for n in listed if n.lower() == item.lower()]
    if len(matches) != 1:
        raise _unknown(item, listed)
    return matches[0]


def _unknown(item: str, listed: Collection[str]) -> MandateError:
    by_lower = {name.lower(): name for name in listed}
    stem = re.split(r"[-/]|usd", item.lower())[0]
    near = [name for lower, name in by_lower.items() if lower.rpartition(":")[2] == stem]
    near = near or [by_lower[n] for n in difflib.get_close_matches(item.lower(), by_lower, 3)]
    hint = f"did you mean {' or '.join(near[:3])}?" if near else "use the venue's name, such as BTC"
    message = f"the venue lists no perp called '{printable(item, 40)}'"
    return MandateError("unknown-market", message, printable(hint))
