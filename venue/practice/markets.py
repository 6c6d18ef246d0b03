"""The listed markets. The first five have the ids that they have on Testnet."""

from dataclasses import dataclass
from decimal import Decimal

FIRST_DEXES = {"": 0, "xyz": 0, "flx": 2}  # Each with the index of its collateral token.
MAX_DEXES = 1000
EXTRA_DEXES = [f"dex{index}" for index in range(len(FIRST_DEXES), MAX_DEXES)]
COLLATERAL_TOKENS = FIRST_DEXES | dict.fromkeys(EXTRA_DEXES, 0)  # In the order of `perpDexs`.
TOKENS = ("USDC", "PURR", "USDH")


@dataclass(frozen=True, slots=True)
class Market:
    name: str
    size_decimals: int
    max_leverage: int
    first_mark: str
    delisted: bool = False
    only_isolated: bool = False

    @property
    def dex(self) -> str:
        return self.name.rpartition(":")[0]

    @property
    def collateral(self) -> str:
        return TOKENS[COLLATERAL_TOKENS[self.dex]]

    def tick(self, price: Decimal) -> Decimal:
        """Five significant figures and six decimals less the size's; integers always pass."""
        return Decimal(1).scaleb(min(0, max(price.adjusted() - 4, self.size_decimals - 6)))

    @property
    def lot(self) -> Decimal:
        return Decimal(1).scaleb(-self.size_decimals)


FIRST_MARKETS = (
    Market("SOL", 2, 20, "200"),
    Market("APT", 2, 10, "5"),
    Market("ATOM", 2, 10, "4"),
    Market("BTC", 5, 40, "100000"),
    Market("ETH", 4, 25, "4000"),
    Market("MATIC", 1, 20, "0.4", delisted=True),
    Market("BNB", 3, 10, "800"),
    Market("AVAX", 2, 10, "25"),
    Market("ARB", 1, 10, "0.5"),
    Market("DOGE", 0, 10, "0.2"),
    Market("kPEPE", 0, 10, "0.01"),
    Market("LINK", 1, 10, "20"),
    Market("SUI", 1, 10, "3"),
    Market("HYPE", 2, 10, "40"),
    Market("xyz:TSLA", 3, 10, "400"),
    Market("xyz:NVDA", 3, 10, "180", only_isolated=True),
    Market("flx:GOLD", 4, 20, "3500"),
)
# These tables hold every market that a venue can list. It lists those that have a mark.
BY_DEX = {
    **{dex: [market for market in FIRST_MARKETS if market.dex == dex] for dex in FIRST_DEXES},
    **{dex: [Market(f"{dex}:COIN", 2, 10, "100")] for dex in EXTRA_DEXES},
}
BY_NAME = {market.name: market for markets in BY_DEX.values() for market in markets}
BY_ASSET = {
    (100_000 + 10_000 * dex_index if dex_index else 0) + index: market
    for dex_index, markets in enumerate(BY_DEX.values())
    for index, market in enumerate(markets)
}
ASSET_IDS = {market.name: asset for asset, market in BY_ASSET.items()}
