"""Everything that the venue remembers. Addresses are lower case throughout."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import NamedTuple

from venue.practice.actions import OrderSpec
from venue.practice.mark_history import MarkHistory
from venue.practice.markets import BY_NAME, FIRST_DEXES, FIRST_MARKETS, Market
from venue.practice.rows import Rows
from venue.practice.trailing import Trail
from venue.practice.wire import ZERO, Json, Setting, Uint

OPENING_BALANCE = Decimal(100_000)
DEFAULT_LEVERAGE = 20
AMPLE_ACTIONS = 1_000_000_000
OPEN_ORDER_LIMIT = 1000
ORACLE_BAND_BPS = 200  # Undocumented. Testnet has refused a trade 2.5% from the oracle.


class StopFacts(Setting):
    """What nobody has measured of the real venue's stops. Each default is the likelier way."""

    keeps_cloid: bool = True  # Whether a `positionTpsl` order keeps the cloid it was sent with.
    used_up_while_flat: bool = True  # Whether a trigger that is crossed with no position ends.
    rests_after_gap: bool = False  # Whether a stop that a gap passed stays on the book, 10% away.
    farthest_bps: Uint | None = None  # From the mark. A trigger beyond this is refused.
    outlives_agent: bool = True  # Whether a trigger fires after its agent was removed or expired.
    survives_schedule_cancel: bool = False
    modify_needs_always_place: bool = False  # The docs ask for `a`; one trial worked without it.


class Leverage(NamedTuple):
    value: int
    is_cross: bool


class Position(NamedTuple):
    size: Decimal = ZERO  # Negative when short.
    entry: Decimal = ZERO
    funding_since_open: Decimal = ZERO  # Positive when paid.
    funding_since_change: Decimal = ZERO

    def profit(self, mark: Decimal) -> Decimal:
        return self.size * (mark - self.entry)

    def margin(self, mark: Decimal, leverage: Leverage) -> Decimal:
        if leverage.is_cross:
            return abs(self.size) * mark / leverage.value
        return max(ZERO, abs(self.size) * self.entry / leverage.value + self.profit(mark))


class Report(NamedTuple):
    revision: int
    status: Json  # As `orderStatus` gives it, which a partial fill does not change.
    listing: Json  # As `frontendOpenOrders` gives it.


@dataclass(slots=True, eq=False)
class Order:
    oid: int
    market: Market
    spec: OrderSpec
    price: Decimal
    size: Decimal  # What is left to fill.
    placed_ms: int
    asked_size: Decimal  # Its `origSz`, which stays when the venue cuts a reduce-only order.
    filled: Decimal = ZERO
    signer: str | None = None
    builder_rate: int = 0  # Tenths of a basis point.
    follows_position: bool = False
    awaits_trigger: bool = False
    trigger_price: Decimal = ZERO
    trail: Trail | None = None
    parent: "Order | None" = None
    awaits_parent: bool = False
    children: tuple["Order", ...] = ()
    same_cloid_before: "Order | None" = None
    reports: list[Report] = field(default_factory=list)

    def report_at(self, revision: int) -> Report | None:
        """How the order stood at that revision of the state, if it had been placed."""
        return next((each for each in reversed(self.reports) if each.revision <= revision), None)


class Agent(NamedTuple):
    address: str
    valid_until_ms: int


@dataclass(slots=True, eq=False)
class Account:
    address: str
    cash: Decimal
    has_deposited: bool = True
    master: str | None = None
    name: str = ""
    is_unified: bool = False
    volume: Decimal = ZERO
    free_actions: int = AMPLE_ACTIONS  # Its allowance, apart from what its volume has earned.
    actions_used: int = 0
    last_action_ms: int = 0
    cancel_all_at_ms: int | None = None
    funding_paid: dict[str, Decimal] = field(default_factory=dict)  # By coin.
    agents: dict[str, Agent] = field(default_factory=dict)  # By name; "" is the unnamed slot.
    agent_removed_ms: int | None = None
    builders: dict[str, int] = field(default_factory=dict)
    vaults: dict[str, Decimal] = field(default_factory=dict)
    leverages: dict[str, Leverage] = field(default_factory=dict)
    positions: dict[str, Position] = field(default_factory=dict)
    # Indexes, so that no action has to walk the account's orders.
    orders: dict[int | str, Order] = field(default_factory=dict)  # By oid, and newest by cloid.
    open: dict[int, Order] = field(default_factory=dict)
    open_by_cloid: dict[str, dict[int, Order]] = field(default_factory=dict)
    open_exits: dict[str, dict[int, Order]] = field(default_factory=dict)  # By coin.
    history: Rows = field(default_factory=lambda: Rows(2000))
    fills: Rows = field(default_factory=lambda: Rows(10_000))
    twap_fills: Rows = field(default_factory=lambda: Rows(10_000))
    fundings: Rows = field(default_factory=lambda: Rows(100_000))
    transfers: Rows = field(default_factory=lambda: Rows(100_000))

    def snapshot(self) -> "Account":
        """A copy for queries. It shares the orders, which know their own earlier reports."""
        return replace(
            self,
            funding_paid=self.funding_paid.copy(),
            agents=self.agents.copy(),
            builders=self.builders.copy(),
            leverages=self.leverages.copy(),
            positions=self.positions.copy(),
            open=self.open.copy(),
            history=self.history.snapshot(),
            fills=self.fills.snapshot(),
            twap_fills=self.twap_fills.snapshot(),
            fundings=self.fundings.snapshot(),
            transfers=self.transfers.snapshot(),
        )

    def leverage(self, market: Market) -> Leverage:
        return self.leverages.get(market.name) or Leverage(
            min(DEFAULT_LEVERAGE, market.max_leverage), not market.only_isolated
        )

    def position(self, market: Market) -> Position:
        return self.positions.get(market.name) or Position()

    def equity(self, marks: dict[str, Decimal]) -> Decimal:
        return self.cash + sum(held.profit(marks[coin]) for coin, held in self.positions.items())

    def margin(self, coin: str, marks: dict[str, Decimal]) -> Decimal:
        return self.positions[coin].margin(marks[coin], self.leverage(BY_NAME[coin]))

    def free_margin(self, marks: dict[str, Decimal]) -> Decimal:
        return self.equity(marks) - sum(self.margin(coin, marks) for coin in self.positions)

    def maintenance(self, coins: Iterable[str], marks: dict[str, Decimal]) -> Decimal:
        """Half of the margin that these positions would need at their highest leverage."""
        return sum(
            (abs(self.positions[c].size) * marks[c] / (2 * BY_NAME[c].max_leverage) for c in coins),
            ZERO,
        )

    def find_open(self, oid_or_cloid: int | str) -> Order | None:
        if isinstance(oid_or_cloid, int):
            return self.open.get(oid_or_cloid)
        return next(reversed(self.open_by_cloid.get(oid_or_cloid, {}).values()), None)


class Timer(NamedTuple):
    due_ms: int
    work: Callable[[], None]


class Event(NamedTuple):
    feed: str
    user: str | None
    row: Json
    coin: str | None = None  # Of a market's feed, which names no user.


@dataclass(slots=True)
class State:
    clock_ms: Callable[[], int]
    on_fill: Callable[[str, Json], None] = lambda user, fill: None
    marks: dict[str, Decimal] = field(
        default_factory=lambda: {
            market.name: Decimal(market.first_mark) for market in FIRST_MARKETS
        }
    )
    accounts: dict[str, Account] = field(default_factory=dict)
    agent_owners: dict[str, str | None] = field(default_factory=dict)  # None once removed.
    asked_about: set[str] = field(default_factory=set)
    nonces: dict[str, list[int]] = field(default_factory=dict)  # By signer, ascending.
    events: list[Event] = field(default_factory=list)  # Not yet pushed to the feeds.
    dexes: tuple[str, ...] = tuple(FIRST_DEXES)
    depths: dict[str, Decimal] = field(default_factory=dict)  # By coin; no entry is no limit.
    funding_rates: dict[str, Decimal] = field(default_factory=dict)
    funded_hour: int = 0
    liquidates: bool = False
    open_order_limit: int | None = OPEN_ORDER_LIMIT
    oracles: dict[str, Decimal] = field(default_factory=dict)  # By coin; no entry is the mark.
    oracle_band_bps: int = ORACLE_BAND_BPS
    post_only_until_ms: int = 0
    stop_facts: StopFacts = field(default_factory=StopFacts)
    signer: str | None = None  # Of the latest action.
    timers: list[Timer] = field(default_factory=list)
    mark_history: MarkHistory = field(default_factory=lambda: MarkHistory(0))
    revision: int = 0  # Counts the reports on orders.
    cooldown_ms: int = 0
    clock_offset_ms: int = 0
    stopped_at_ms: int | None = None
    last_id: int = 5_000_000_000  # Past 32 bits, as real order ids are.

    def now_ms(self) -> int:
        return self.stopped_at_ms or self.clock_ms() + self.clock_offset_ms

    def snapshot(self) -> "State":
        """A copy for queries, with its clock stopped. It copies no history."""
        return replace(
            self,
            stopped_at_ms=self.now_ms(),
            marks=self.marks.copy(),
            accounts={user: account.snapshot() for user, account in self.accounts.items()},
            agent_owners=self.agent_owners.copy(),
        )

    def next_id(self) -> int:
        self.last_id += 1
        return self.last_id

    def peek(self, user: str) -> Account:
        """The account for a query. It is not stored, or the address could not become an agent."""
        if account := self.accounts.get(user):
            return account
        if user in self.agent_owners:
            return Account(user, ZERO, has_deposited=False)
        return Account(user, OPENING_BALANCE)

    def open_account(self, user: str) -> Account:
        return self.accounts.setdefault(user, self.peek(user))

    def is_ended_agent(self, signer: str | None) -> bool:
        if signer not in self.agent_owners:
            return False
        owner = self.agent_owners[signer]
        agents = self.accounts[owner].agents.values() if owner else ()
        return not any(a.address == signer and a.valid_until_ms > self.now_ms() for a in agents)

    def sub_accounts(self, master: str) -> list[Account]:
        return [account for account in self.accounts.values() if account.master == master]
