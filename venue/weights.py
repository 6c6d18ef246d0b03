"""What requests cost against the venue's limit for one IP address."""

WEIGHT_PER_MINUTE = 1200
_LIGHT = {
    "allMids",
    "clearinghouseState",
    "exchangeStatus",
    "l2Book",
    "orderStatus",
    "spotClearinghouseState",
}
# These cost one more for each so many rows that they return.
ROWS_PER_WEIGHT = {
    "candleSnapshot": 60,
    "delegatorHistory": 20,
    "delegatorRewards": 20,
    "fundingHistory": 20,
    "historicalOrders": 20,
    "nonUserFundingUpdates": 20,
    "recentTrades": 20,
    "twapHistory": 20,
    "userFills": 20,
    "userFillsByTime": 20,
    "userFunding": 20,
    "userNonFundingLedgerUpdates": 20,
    "userTwapSliceFills": 20,
    "userTwapSliceFillsByTime": 20,
    "validatorStats": 20,
}


def info_weight(kind: str) -> int:
    return 2 if kind in _LIGHT else 60 if kind == "userRole" else 20


def action_weight(batch_length: int) -> int:
    return 1 + batch_length // 40
