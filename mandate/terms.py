"""The terms of a mandate, format 1, and the one spelling of each."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from enum import StrEnum
from typing import Any, Self

from mandate.errors import MandateError, printable
from mandate.ethereum import Address, parse_address
from mandate.markets import Markets
from mandate.typed_data import DEFAULT_CHAIN_ID, Schema, TypedData

MINUTE_MS = 60_000
DAY_MS = 86_400_000
MAX_TERM_MS = 180 * DAY_MS
MAX_FEE_PERCENT = Decimal("0.1")
MAX_MARKETS_LENGTH = 199
MAX_DIGITS = 15  # Before the point. Past that, sums would no longer be exact.

MANDATE_SCHEMA = Schema(
    "Agent Mandate",
    "Mandate",
    {
        "account": "address",
        "agent": "address",
        "expires": "string",
        "fee": "string",
        "markets": "string",
        "maxDailyLoss": "string",
        "maxDailyNotional": "string",
        "maxDailyOrders": "string",
        "maxLeverage": "string",
        "maxOrder": "string",
        "maxPosition": "string",
        "maxSlippage": "string",
        "network": "string",
        "nonce": "uint64",
        "owner": "address",
    },
)


class Network(StrEnum):
    MAINNET = "mainnet"
    TESTNET = "testnet"

    @property
    def chain(self) -> str:
        """The venue's `hyperliquidChain`."""
        return self.capitalize()

    @property
    def label(self) -> str:
        return f"Hyperliquid {self.chain}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Fee:
    builder: Address
    max_percent: Decimal

    @property
    def max_tenths_bp(self) -> int:
        """In the unit of an order's `builder.f`."""
        return int(self.max_percent * 1000)

    def __str__(self) -> str:
        return f"up to {plain(self.max_percent)}% to {self.builder}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    markets: Markets
    max_order_usd: Decimal
    max_position_usd: Decimal
    max_leverage: int
    max_slippage_percent: Decimal
    max_daily_orders: int
    max_daily_notional_usd: Decimal
    max_daily_loss_usd: Decimal | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Terms:
    """What a mandate says. Anyone can write these; only `Mandate` vouches for them."""

    owner: Address
    account: Address
    agent: Address
    network: Network
    nonce: int
    expires_ms: int
    fee: Fee | None
    limits: Limits

    def message(self) -> dict[str, Any]:
        """Each field as the wallet shows it."""
        limits, loss = self.limits, self.limits.max_daily_loss_usd
        return {
            "account": self.account,
            "agent": self.agent,
            "expires": spell_time(self.expires_ms),
            "fee": str(self.fee or "none"),
            "markets": str(limits.markets),
            "maxDailyLoss": "none" if loss is None else f"stop opening at {plain(loss)} USD",
            "maxDailyNotional": f"{plain(limits.max_daily_notional_usd)} USD",
            "maxDailyOrders": str(limits.max_daily_orders),
            "maxLeverage": f"{limits.max_leverage}x",
            "maxOrder": f"{plain(limits.max_order_usd)} USD",
            "maxPosition": f"{plain(limits.max_position_usd)} USD per market",
            "maxSlippage": f"{plain(limits.max_slippage_percent)}%",
            "network": self.network.label,
            "nonce": self.nonce,
            "owner": self.owner,
        }

    def typed_data(self, chain_id: int = DEFAULT_CHAIN_ID) -> TypedData:
        message = self.message()
        if self.from_message(message) != self:
            raise MandateError("malformed", "these terms cannot be spelled without changing them")
        return TypedData(MANDATE_SCHEMA, chain_id, message)

    @classmethod
    def from_message(cls, message: Mapping[str, Any]) -> Self:
        """Parses the signed text, so that what is enforced is what the owner read."""
        terms = cls(
            owner=message["owner"],
            account=message["account"],
            agent=message["agent"],
            network=_read_network(message),
            nonce=message["nonce"],
            expires_ms=_read_expiry(message),
            fee=None if message["fee"] == "none" else _read_fee(message),
            limits=_read_limits(message),
        )
        for name, spelled in terms.message().items():
            if message[name] != spelled:
                raise _misspelled(message, name, f"spelled {spelled!r}")
        return terms


def plain(number: Decimal) -> str:
    """No exponent and no needless zero: 0.5, 12.5, 100."""
    text = f"{number:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def spell_time(unix_ms: int) -> str:
    return datetime.fromtimestamp(unix_ms // 1000, UTC).strftime("%Y-%m-%d %H:%M UTC")


def iso_time(unix_ms: int) -> str:
    return datetime.fromtimestamp(unix_ms // 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _misspelled(message: Mapping[str, Any], name: str, expected: str) -> MandateError:
    found = printable(str(message[name]), 60)
    return MandateError("malformed", f"{name} is '{found}' and must be {expected}")


def _read_number(message: Mapping[str, Any], name: str, form: str, decimals: int) -> Decimal:
    fraction = rf"(?:\.[0-9]{{1,{decimals}}})?" if decimals else ""
    found = re.fullmatch(form.replace("#", f"([0-9]{{1,{MAX_DIGITS}}}{fraction})"), message[name])
    if not found or not Decimal(found[1]):
        shape = form.replace("#", "N").replace(".*", "ADDRESS")
        raise _misspelled(message, name, f"'{shape}', N above 0 with {decimals} decimals at most")
    return Decimal(found[1])


def _read_limits(message: Mapping[str, Any]) -> Limits:
    slippage = _read_number(message, "maxSlippage", "#%", 2)
    if slippage >= 100:
        raise _misspelled(message, "maxSlippage", "under 100%")
    loss = None
    if message["maxDailyLoss"] != "none":
        loss = _read_number(message, "maxDailyLoss", "stop opening at # USD", 2)
    return Limits(
        markets=_read_markets(message),
        max_order_usd=_read_number(message, "maxOrder", "# USD", 2),
        max_position_usd=_read_number(message, "maxPosition", "# USD per market", 2),
        max_leverage=int(_read_number(message, "maxLeverage", "#x", 0)),
        max_slippage_percent=slippage,
        max_daily_orders=int(_read_number(message, "maxDailyOrders", "#", 0)),
        max_daily_notional_usd=_read_number(message, "maxDailyNotional", "# USD", 2),
        max_daily_loss_usd=loss,
    )


def _read_markets(message: Mapping[str, Any]) -> Markets:
    if len(message["markets"]) > MAX_MARKETS_LENGTH:
        raise _misspelled(message, "markets", f"{MAX_MARKETS_LENGTH} characters at most")
    try:
        return Markets.of(message["markets"].split(", "))
    except ValueError:
        raise _misspelled(message, "markets", "a list such as 'BTC, ETH'") from None


def _read_fee(message: Mapping[str, Any]) -> Fee:
    percent = _read_number(message, "fee", "up to #% to .*", 3)
    if percent > MAX_FEE_PERCENT:
        raise _misspelled(message, "fee", f"{MAX_FEE_PERCENT}% at most")
    try:
        return Fee(builder=parse_address(message["fee"].rpartition(" ")[2]), max_percent=percent)
    except MandateError:
        raise _misspelled(message, "fee", "paid to a checksummed address") from None


def _read_expiry(message: Mapping[str, Any]) -> int:
    try:
        moment = datetime.strptime(message["expires"], "%Y-%m-%d %H:%M UTC").replace(tzinfo=UTC)
        if moment.year >= 1970:
            return int(moment.timestamp()) * 1000
    except ValueError:
        pass
    raise _misspelled(message, "expires", "a time such as '2027-06-22 16:00 UTC'")


def _read_network(message: Mapping[str, Any]) -> Network:
    for network in Network:
        if message["network"] == network.label:
            return network
    raise _misspelled(message, "network", "'Hyperliquid Mainnet' or 'Hyperliquid Testnet'")
