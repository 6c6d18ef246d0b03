"""What `/exchange` takes. Fields stand in the order in which the venue hashes them.

Parsing forgets how the caller spelled an action (key order, trailing zeros, case, unknown keys),
so a signature over any other spelling recovers to a stranger, as it does at the venue.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from venue.practice.wire import Cloid, HexAddress, Number, Uint, address, shortest

Word = Annotated[str, Meta(pattern=r"^0x[0-9a-fA-F]{1,64}\Z")]


class Part(Struct, omit_defaults=True, rename="camel"):
    pass


class Tagged(Part, tag_field="type", tag=lambda name: name[0].lower() + name[1:]):
    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class Limit(Part):
    tif: Literal["Gtc", "Ioc", "Alo", "FrontendMarket"]


class Trigger(Part):
    is_market: bool
    trigger_px: Number
    tpsl: Literal["tp", "sl"]

    def __post_init__(self) -> None:
        self.trigger_px = shortest(self.trigger_px)


class Kind(Part):
    limit: Limit | None = None
    trigger: Trigger | None = None

    def __post_init__(self) -> None:
        if (self.limit is None) == (self.trigger is None):
            raise ValueError("an order is either a limit or a trigger")


class OrderSpec(Part):
    a: Uint
    b: bool
    p: Number
    s: Number
    r: bool
    t: Kind
    c: Cloid | None = None

    def __post_init__(self) -> None:
        self.p, self.s, self.c = shortest(self.p), shortest(self.s), self.c and self.c.lower()


class Builder(Part):
    b: HexAddress
    f: Uint

    def __post_init__(self) -> None:
        self.b = address(self.b)


class Priority(Part):
    p: Uint


class Place(Tagged, tag="order"):
    orders: list[OrderSpec]
    grouping: Literal["na", "normalTpsl", "positionTpsl"] | Priority
    builder: Builder | None = None


class Change(Part):
    oid: Uint | Cloid
    order: OrderSpec

    def __post_init__(self) -> None:
        self.oid = self.oid.lower() if isinstance(self.oid, str) else self.oid


class Modify(Tagged):
    oid: Uint | Cloid
    order: OrderSpec
    a: bool = False

    def __post_init__(self) -> None:
        self.oid = self.oid.lower() if isinstance(self.oid, str) else self.oid


class BatchModify(Tagged):
    modifies: list[Change]
    a: bool = False


class ByOid(Part):
    a: Uint
    o: Uint


class Cancel(Tagged):
    cancels: list[ByOid]
    f: bool = False


class ByCloid(Part):
    asset: Uint
    cloid: Cloid

    def __post_init__(self) -> None:
        self.cloid = self.cloid.lower()


class CancelByCloid(Tagged):
    cancels: list[ByCloid]
    f: bool = False


class Retracement(Part):
    pct: Annotated[str, Meta(pattern=r"^[0-9]{1,3}(\.[0-9]{1,4})?%\Z")] | None = None
    px: Number | None = None

    def __post_init__(self) -> None:
        if (self.pct is None) == (self.px is None):
            raise ValueError("a retracement is either a percentage or a price")


class TrailingStop(Tagged):
    asset: Uint
    is_buy: bool
    sz: Number
    reduce_only: bool
    retracement: Retracement
    activation_px: Number | None


class ScheduleCancel(Tagged):
    time: Uint | None = None


class UpdateLeverage(Tagged):
    asset: Uint
    is_cross: bool
    leverage: Uint


class CreateSubAccount(Tagged):
    name: str


class SubAccountTransfer(Tagged):
    sub_account_user: HexAddress
    is_deposit: bool
    usd: Uint

    def __post_init__(self) -> None:
        self.sub_account_user = address(self.sub_account_user)


class VaultTransfer(Tagged):
    vault_address: HexAddress
    is_deposit: bool
    usd: Uint

    def __post_init__(self) -> None:
        self.vault_address = address(self.vault_address)


class SetReferrer(Tagged):
    code: str


class Noop(Tagged):
    pass


class Approval(Tagged):
    signature_chain_id: Word
    hyperliquid_chain: Literal["Mainnet", "Testnet"]
    nonce: Uint


class ApproveAgent(Approval):
    agent_address: HexAddress
    agent_name: str | None = None

    def __post_init__(self) -> None:
        self.agent_address = address(self.agent_address)


class ApproveBuilderFee(Approval):
    max_fee_rate: str
    builder: HexAddress

    def __post_init__(self) -> None:
        self.builder = address(self.builder)


Trade = Place | Modify | BatchModify | Cancel | CancelByCloid | UpdateLeverage
Automatic = TrailingStop | ScheduleCancel
Housekeeping = CreateSubAccount | SubAccountTransfer | VaultTransfer | SetReferrer | Noop


class WireSignature(Part):
    r: Word
    s: Word
    v: Uint


class Envelope(Part):
    action: Trade | Automatic | Housekeeping | ApproveAgent | ApproveBuilderFee
    nonce: Uint
    signature: WireSignature
    vault_address: HexAddress | None = None
    expires_after: Uint | None = None

    def __post_init__(self) -> None:
        self.vault_address = self.vault_address and address(self.vault_address)
