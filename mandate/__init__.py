"""Verify an owner's mandate and judge actions against it. No file, socket or clock is touched."""

from mandate.actions import Action, parse_action
from mandate.errors import MandateError
from mandate.markets import Markets
from mandate.narrowing import Narrowing, Source
from mandate.refusal import Refused, Remedy, Rule, WouldPass
from mandate.situation import (
    Exposure,
    Leverage,
    MarketReading,
    RestingOrder,
    Situation,
    Usage,
    order_value,
)
from mandate.terms import Fee, Limits, Network, Terms
from mandate.verdict import Approved, judge
from mandate.verification import Mandate, verify
from mandate.walls import Walls

__all__ = [
    "Action",
    "Approved",
    "Exposure",
    "Fee",
    "Leverage",
    "Limits",
    "Mandate",
    "MandateError",
    "MarketReading",
    "Markets",
    "Narrowing",
    "Network",
    "Refused",
    "Remedy",
    "RestingOrder",
    "Rule",
    "Situation",
    "Source",
    "Terms",
    "Usage",
    "Walls",
    "WouldPass",
    "judge",
    "order_value",
    "parse_action",
    "verify",
]
