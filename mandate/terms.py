"""The terms of a mandate. Each value has exactly one spelling that can be signed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from enum import StrEnum
from typing import Any, Self

from mandate.errors import MandateError, printable
from mandate.ethereum import Address, parse_address
from mandate.limits import FORMATS, MARKETS, PERCENT, Limit, Wording, signed_limits
from mandate.limits import Limits as Limits
from mandate.loose import MAX_DIGITS, MAX_FEE_PERCENT, MAX_MARKETS_LENGTH
from mandate.loose import plain as plain
from mandate.markets import Markets
from mandate.typed_data import DEFAULT_CHAIN_ID, Schema, TypedData

MINUTE_MS = 60_000
DAY_MS = 86_400_000
MAX_TERM_MS = 180 * DAY_MS


def _schema(version: int) -> Schema:
    types = {
        **dict.fromkeys(("account", "agent", "owner"), "address"),
        **dict.fromkeys(("expires", "fee", "network"), "string"),
        **{limit.field: "string" for _, limit, _ in signed_limits(version)},
        "nonce": "uint64",
    }
    return Schema("Agent Mandate", "Mandate", dict(sorted(types.items())), str(version))


MANDATE_SCHEMAS = {version: _schema(version) for version in FORMATS}


def mandate_schema(typed_data: Mapping[str, Any]) -> Schema:
    """The schema that a mandate's typed data claims to follow, by its domain's version."""
    domain = typed_data.get("domain")
    for schema in MANDATE_SCHEMAS.values():
        if isinstance(domain, dict) and domain.get("version") == schema.version:
            return schema
    raise MandateError("malformed", "the mandate's format is unknown", "upgrade agent-mandate")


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
class Terms:
    """What a mandate says. Anyone can write these; only a `Mandate` has a checked signature."""

    owner: Address
    account: Address
    agent: Address
    network: Network
    nonce: int
    expires_ms: int
    fee: Fee | None
    limits: Limits
    format: int = 1

    def signed_limits(self) -> list[tuple[str, Limit, Wording]]:
        return signed_limits(self.format, closes=self.limits.closes_at_max_loss)

    def message(self) -> dict[str, Any]:
        """Each field as the wallet shows it."""
        fields = {
            "account": self.account,
            "agent": self.agent,
            "expires": spell_time(self.expires_ms),
            "fee": str(self.fee or "none"),
            "network": self.network.label,
            "nonce": self.nonce,
            "owner": self.owner,
        }
        for name, limit, wording in self.signed_limits():
            fields[limit.field] = limit.show(getattr(self.limits, name), wording.spelling)
        return dict(sorted(fields.items()))

    def typed_data(self, chain_id: int = DEFAULT_CHAIN_ID) -> TypedData:
        message = self.message()
        if self.format not in FORMATS or self.from_message(message) != self:
            raise MandateError("malformed", "these terms cannot be spelled without changing them")
        return TypedData(MANDATE_SCHEMAS[self.format], chain_id, message)

    @classmethod
    def from_message(cls, message: Mapping[str, Any]) -> Self:
        """Parses the signed text, so that what is enforced is what the owner read."""
        version = 2 if "maxLoss" in message else 1
        closes = message.get("maxLoss", "").startswith("close out")
        limits = {
            name: _read_limit(message, limit, wording.spelling)
            for name, limit, wording in signed_limits(version, closes=closes)
        }
        terms = cls(
            owner=message["owner"],
            account=message["account"],
            agent=message["agent"],
            network=_read_network(message),
            nonce=message["nonce"],
            expires_ms=_read_expiry(message),
            fee=None if message["fee"] == "none" else _read_fee(message),
            limits=Limits(**limits, closes_at_max_loss=closes),
            format=version,
        )
        for name, spelled in terms.message().items():
            if message[name] != spelled:
                raise _misspelled(message, name, f"spelled {spelled!r}")
        return terms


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


def _read_limit(message: Mapping[str, Any], limit: Limit, spelling: str) -> Any:
    if limit.unit is MARKETS:
        return _read_markets(message)
    if limit.unit.may_be_none and message[limit.field] == "none":
        return None
    number = _read_number(message, limit.field, spelling, 0 if limit.unit.type is int else 2)
    if limit.unit is PERCENT and number >= 100:
        raise _misspelled(message, limit.field, "under 100%")
    return limit.unit.type(number)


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
