"""The limit flags that `new`, `amend`, `rotate` and `policy set` share."""

import re
from collections.abc import Mapping
from typing import Any

import click

from cli.context import Context, at_venue, options
from mandate import loose
from mandate.errors import MandateError
from mandate.limits import LIMITS, REQUIRED_FIRST
from mandate.markets import Markets, dex_of
from venue.catalog import read_catalog

limit_options = options(
    *(
        click.option(f"--{limit.flag}", name, metavar=limit.unit.metavar, help=f"{limit.help}.")
        for name, limit in ((name, LIMITS[name]) for name in REQUIRED_FIRST)
    )
)


def read_limit(name: str, text: str, url: str | None) -> Any:
    """With a `url`, market names are checked against that venue."""
    flag, parse = LIMITS[name].flag, LIMITS[name].unit.parse
    try:
        return _checked_markets(text, url) if name == "markets" and url else parse(text)
    except MandateError as error:
        if error.code == "venue-unreachable":
            raise
        raise MandateError(error.code, f"--{flag}: {error.message}", error.hint) from None


def read_limits(flags: Mapping[str, Any], url: str | None) -> dict[str, Any]:
    """Those that were given. Markets come last, so that a typo is named without the venue."""
    given = (name for name in reversed(REQUIRED_FIRST) if flags.get(name) is not None)
    return {name: read_limit(name, flags[name], url) for name in given}


def ask_limit(context: Context, name: str, url: str | None) -> Any:
    return context.ask(LIMITS[name].help, lambda text: read_limit(name, text, url))


def _checked_markets(text: str, url: str) -> Markets:
    # xyz is the busiest other dex, so that TSLA can be answered with xyz:TSLA.
    dexes = {"", "xyz", *re.findall(r"\w+(?=:| +perps)", text[: loose.MAX_TEXT_LENGTH].lower())}
    perps = at_venue(url, lambda venue: read_catalog(venue, dexes)).perps.values()
    markets = loose.markets(text, [perp.name for perp in perps if not perp.delisted])
    for perp in perps:
        if perp.name in markets and not perp.usdc_collateral:
            message = f"the collateral of the {dex_of(perp.name)} dex is not USDC"
            raise MandateError("unknown-market", message, "leave it out; limits are in USD")
    return markets
