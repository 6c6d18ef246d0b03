"""The closed list: every action, and every field of it, that the agent key will sign.

Field order is the venue's hashing order, and a field left at its default is not sent.
"""

from collections.abc import Collection
from decimal import Decimal
from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Meta, field

from mandate.errors import MandateError, printable

MAX_BATCH = 200
CLOID_PREFIX = "0x6d6e6474"  # "mndt". It marks the order ids that a guardian generates.
BACKSTOP_CLOID_PREFIX = CLOID_PREFIX + "73746f70"  # "stop". It outlasts a lost ledger.
FIRST_SPOT_ASSET = 10_000
FIRST_HIP3_ASSET = 110_000
FIRST_OUTCOME_ASSET = 100_000_000

# Prices and sizes stay in the venue's one spelling, since that text is what gets hashed.
Number = Annotated[str, Meta(pattern=r"^(0|[1-9][0-9]{0,14})(\.[0-9]{0,11}[1-9])?\Z")]
Asset = Annotated[int, Meta(ge=0, lt=FIRST_OUTCOME_ASSET)]
Oid = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Cloid = Annotated[str, Meta(pattern=r"^0x[0-9a-fA-F]{32}\Z")]
_BATCH = Meta(min_length=1, max_length=MAX_BATCH)


class _Strict(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    def _lower_case(self, name: str) -> None:
        # The venue hashes its own re-encoding, in which hex is lower case.
        if isinstance(value := getattr(self, name), str):
            msgspec.structs.force_setattr(self, name, value.lower())


class Limit(_Strict, frozen=True):
    tif: Literal["Gtc", "Ioc", "Alo", "FrontendMarket"]


class Trigger(_Strict, frozen=True):
    is_market: bool = field(name="isMarket")
    price_text: Number = field(name="triggerPx")
    tpsl: Literal["tp", "sl"]


class OrderType(_Strict, frozen=True):
    limit: Limit | None = None
    trigger: Trigger | None = None

    def __post_init__(self) -> None:
        if (self.limit is None) == (self.trigger is None):
            raise ValueError("an order is either a limit or a trigger")


class Order(_Strict, frozen=True):
    asset: Asset = field(name="a")
    is_buy: bool = field(name="b")
    price_text: Number = field(name="p")
    size_text: Number = field(name="s")
    reduce_only: bool = field(name="r")
    kind: OrderType = field(name="t")
    cloid: Cloid | None = field(name="c", default=None)

    def __post_init__(self) -> None:
        self._lower_case("cloid")
        if self.price_text == "0" or self.trigger_price == 0:
            raise ValueError("a price must be above zero")
        # Size 0 can mean "the whole position", which would be valued at nothing.
        if self.size_text == "0" and not self.reduce_only:
            raise ValueError("only a reduce-only order may have size 0")

    @property
    def price(self) -> Decimal:
        return Decimal(self.price_text)

    @property
    def size(self) -> Decimal:
        return Decimal(self.size_text)

    @property
    def may_rest(self) -> bool:
        return self.kind.limit is None or self.kind.limit.tif in ("Gtc", "Alo")

    @property
    def is_market_trigger(self) -> bool:
        return self.kind.trigger is not None and self.kind.trigger.is_market

    @property
    def trigger_price(self) -> Decimal | None:
        return Decimal(self.kind.trigger.price_text) if self.kind.trigger else None


class Builder(_Strict, frozen=True):
    address: Annotated[str, Meta(pattern=r"^0x[0-9a-fA-F]{40}\Z")] = field(name="b")
    tenths_bp: Annotated[int, Meta(ge=0, le=2**32)] = field(name="f")

    def __post_init__(self) -> None:
        self._lower_case("address")


class Place(_Strict, frozen=True, tag="order"):
    orders: Annotated[tuple[Order, ...], _BATCH]
    grouping: Literal["na", "normalTpsl", "positionTpsl"]  # Never a priority fee.
    builder: Builder | None = None

    def __post_init__(self) -> None:
        # These follow the position's size, so their own size would not bound an opening.
        if self.grouping == "positionTpsl" and not all(o.reduce_only for o in self.orders):
            raise ValueError("positionTpsl orders must be reduce-only")


class Change(_Strict, frozen=True):
    oid: Oid | Cloid
    order: Order

    def __post_init__(self) -> None:
        self._lower_case("oid")


class Modify(Change, frozen=True, tag="modify"):
    always_place: bool = field(name="a", default=False)


class BatchModify(_Strict, frozen=True, tag="batchModify"):
    modifies: Annotated[tuple[Change, ...], _BATCH]
    always_place: bool = field(name="a", default=False)


class ByOid(_Strict, frozen=True):
    asset: Asset = field(name="a")
    oid: Oid = field(name="o")


class Cancel(_Strict, frozen=True, tag="cancel"):
    cancels: Annotated[tuple[ByOid, ...], _BATCH]
    fast: bool = field(name="f", default=False)


class ByCloid(_Strict, frozen=True):
    asset: Asset
    cloid: Cloid

    def __post_init__(self) -> None:
        self._lower_case("cloid")


class CancelByCloid(_Strict, frozen=True, tag="cancelByCloid"):
    cancels: Annotated[tuple[ByCloid, ...], _BATCH]
    fast: bool = field(name="f", default=False)


class UpdateLeverage(_Strict, frozen=True, tag="updateLeverage"):
    asset: Asset
    is_cross: bool = field(name="isCross")
    leverage: Annotated[int, Meta(ge=1, le=1000)]


Action = Place | Modify | BatchModify | Cancel | CancelByCloid | UpdateLeverage
_BY_TYPE = {kind.__struct_config__.tag: kind for kind in get_args(Action)}


def parse_action(wire: object) -> Action:
    """The typed action for the venue's JSON, or `action-not-allowed`."""
    kind = wire.get("type") if isinstance(wire, dict) else None
    if not isinstance(kind, str) or kind not in _BY_TYPE:
        raise _not_allowed(f"{printable(str(kind), 40)} is not on the list of allowed actions")
    try:
        action: Action = msgspec.convert(wire, _BY_TYPE[kind])
    except msgspec.ValidationError as error:
        raise _not_allowed(f"{kind}: {printable(str(error), 200)}") from None
    # A bot's cancel-all can name the owner's spot order. The verdict never approves that cancel.
    for asset in () if isinstance(action, Cancel | CancelByCloid) else assets_of(action):
        if FIRST_SPOT_ASSET <= asset < FIRST_HIP3_ASSET:
            raise _not_allowed(f"asset {asset} is not a perp")
    return action


def _not_allowed(message: str) -> MandateError:
    hint = "only perp orders, modifies, cancels and leverage are signed, with known fields"
    return MandateError("action-not-allowed", message, hint)


def changes_of(action: Action) -> tuple[Change, ...]:
    if isinstance(action, BatchModify):
        return action.modifies
    return (action,) if isinstance(action, Modify) else ()


def targets_of(action: Action) -> list[int | str]:
    """The oid or cloid of each order that the action would cancel or modify."""
    if isinstance(action, Cancel | CancelByCloid):
        return [item.oid if isinstance(item, ByOid) else item.cloid for item in action.cancels]
    return [change.oid for change in changes_of(action)]


def orders_of(action: Action) -> tuple[Order, ...]:
    """Every order that the action would place, a modify's new order included."""
    if isinstance(action, Place):
        return action.orders
    return tuple(change.order for change in changes_of(action))


def with_orders(action: Action, orders: tuple[Order, ...]) -> Action:
    """`action` with `orders` in the place of `orders_of(action)`."""
    if isinstance(action, Place):
        return msgspec.structs.replace(action, orders=orders)
    if isinstance(action, Modify):
        return msgspec.structs.replace(action, order=orders[0])
    if isinstance(action, BatchModify):
        pairs = zip(action.modifies, orders, strict=True)
        return msgspec.structs.replace(action, modifies=tuple(Change(c.oid, o) for c, o in pairs))
    return action


def without_cancels_of(
    action: Cancel | CancelByCloid, names: Collection[int | str]
) -> Cancel | CancelByCloid | None:
    """None if no cancel is left."""
    named = zip(action.cancels, targets_of(action), strict=True)
    kept = tuple(cancel for cancel, name in named if name not in names)
    return msgspec.structs.replace(action, cancels=kept) if kept else None


def without_free_builder(action: Action) -> Action:
    """Some bots name their builder at a fee of 0, which the venue takes only if it is approved."""
    if isinstance(action, Place) and action.builder and not action.builder.tenths_bp:
        return msgspec.structs.replace(action, builder=None)
    return action


def assets_of(action: Action) -> list[int]:
    if isinstance(action, UpdateLeverage):
        return [action.asset]
    if isinstance(action, Cancel | CancelByCloid):
        return [cancel.asset for cancel in action.cancels]
    return [order.asset for order in orders_of(action)]
