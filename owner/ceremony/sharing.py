"""Keeps the owner's own trades out of a mandate's markets, unless the owner shares them.

The venue keeps one position for each market. In a shared market the owner's position therefore
takes the agent's room, moves its loss, and is closed with it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from agentkey.sharing import shared_markets
from mandate.card import VENUE_MINIMUM_USD, usd
from mandate.errors import MandateError, printable
from mandate.ethereum import Address
from mandate.limits import Limits
from mandate.loose import plain
from mandate.markets import Markets
from owner.ceremony.holdings import Holding, read_holdings
from owner.ceremony.wallets import Wallet
from owner.context import Context, read_at_venue
from signer.question import Question

_NONE = Markets()
_UNREAD = (
    "The account was not read, since this ceremony is offline. If you have a position in these"
    " markets, the guardian freezes at its start, and your position counts as the agent's."
)


@dataclass(frozen=True, slots=True)
class Sharing:
    """A mandate's markets, once the owner's own trades in them are settled."""

    markets: Markets
    is_asked_for: bool  # The owner shares all of `markets` with this ceremony.
    shared: Markets  # Those of `markets` that are shared once it is signed.
    holdings: Sequence[Holding] = ()  # The owner's, in `shared`.
    is_unread: bool = False

    @property
    def exposures_usd(self) -> list[Decimal]:
        return [holding.exposure_usd for holding in self.holdings]

    def notes(self, limits: Limits) -> Iterator[str]:
        """For the card."""
        if self.is_unread:
            yield _UNREAD
        if shared := str(self.shared & limits.markets):
            closes = ", and the close-out closes it too, whatever your own stop"
            yield (
                f"You share {shared} with the agent. Your trades there freeze nothing and count"
                " towards its limits, so a gain of yours hides the agent's loss. The agent can"
                f" close your position{closes if limits.closes_at_max_loss else ''}."
            )
        if self.holdings:
            yield f"You have there now: {_listed(self.holdings)}.{_move(self.holdings, limits)}"
        for holding in self.holdings:
            room_usd = limits.max_position_usd - holding.exposure_usd
            if limits.max_position_total_usd:
                room_usd = min(room_usd, limits.max_position_total_usd - sum(self.exposures_usd))
            coin = printable(holding.coin)
            if room_usd >= VENUE_MINIMUM_USD:
                yield f"That leaves the agent {usd(round(room_usd, 0))} of room in {coin}."
            else:
                yield f"Warning: that fills the position limits, so the agent cannot add to {coin}."


@dataclass(frozen=True, slots=True, kw_only=True)
class MarketCheck:
    context: Context
    wallet: Wallet
    url: str | None  # None if the account cannot be read.
    account: Address
    shares: bool  # --share-markets
    asks: bool

    def settle(self, markets: Markets, kept: Markets = _NONE) -> Sharing:
        """Raises if the owner trades in one that is new to the agent, and chooses no way on.

        `kept` are the markets that the agent has already.
        """
        shared = markets if self.shares else shared_markets(self.context.home) & markets
        adds = not markets <= kept | shared
        if self.url is None or not (adds or shared.items()):
            return Sharing(markets, self.shares, shared, is_unread=adds)
        home = self.context.home
        held = read_at_venue(self.context, self.url, read_holdings, home, self.account, markets)
        if in_the_way := [each for each in held if each.coin not in kept | shared]:
            rest = Markets(markets.names - {each.coin for each in in_the_way}, markets.whole_dexes)
            match self.wallet.decide(_question(in_the_way, rest)) if self.asks else None:
                case "share":
                    return Sharing(markets, True, markets, held)
                case "leave":
                    markets, shared = rest, shared & rest
                case _:
                    raise _refusal(self.account, in_the_way)
        return Sharing(markets, self.shares, shared, [each for each in held if each.coin in shared])


def _question(holdings: Sequence[Holding], rest: Markets) -> Question:
    coins, choices = _coins(holdings), {}
    if rest.items() and not any(holding.coin in rest for holding in holdings):
        choices["leave"] = f"Leave {coins} out, so that the agent trades only {rest}"
    choices["stop"] = "Stop, and begin again with other markets or with --sub-account"
    choices["share"] = "Share the mandate's markets with the agent"
    lines = [
        "The account has these, which the agent did not place:",
        *(line for holding in holdings for line in holding.lines()),
        "Hyperliquid keeps one position for each market. If you share, yours counts towards the"
        " agent's limits, a gain on it hides the agent's loss, and the agent or the loss limit can"
        " close it. A sub-account keeps the two apart.",
    ]
    return Question(f"You already trade {coins}", lines, choices)


def _refusal(account: Address, holdings: Sequence[Holding]) -> MandateError:
    message = f"{account} has trades of its own in the agent's markets: {_listed(holdings)}"
    hint = (
        f"leave {_coins(holdings)} out of --markets, give the agent a --sub-account, or pass"
        " --share-markets to count them as the agent's"
    )
    return MandateError("market-in-use", message, hint)


def _move(holdings: Sequence[Holding], limits: Limits) -> str:
    worth_usd = sum(each.position.position_value for each in holdings if each.position)
    if not limits.max_loss_usd or limits.max_loss_usd >= worth_usd:
        return ""
    percent = plain(round(100 * limits.max_loss_usd / worth_usd, 1))
    return f" A move of {percent}% against that alone costs the whole of maxLoss."


def _coins(holdings: Sequence[Holding]) -> str:
    return printable(", ".join(holding.coin for holding in holdings))


def _listed(holdings: Sequence[Holding]) -> str:
    return "; ".join(line.strip() for holding in holdings for line in holding.lines())
