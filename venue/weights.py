"""What requests cost against the venue's limit for one IP address."""

WEIGHT_PER_MINUTE = 1200
NO_LIMIT = 1000 * WEIGHT_PER_MINUTE  # More than this computer can ask for.
OWNER_WEIGHT_PER_MINUTE = 400  # The most that the owner's commands take of it.
VENUE_MINUTE_SECONDS = 62  # The venue counts a request when it arrives, a little after we do.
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
_MOST_ROWS = {"candleSnapshot": 5000, "userFunding": 500}
_MOST_ROWS_OF_OTHERS = 2000


def info_weight(kind: str) -> int:
    return 2 if kind in _LIGHT else 60 if kind == "userRole" else 20


def rows_weight(kind: str, rows: int) -> int:
    return rows // ROWS_PER_WEIGHT[kind] if kind in ROWS_PER_WEIGHT else 0


def most_weight(kind: str) -> int:
    """What a read costs if it gets the longest answer that the venue gives."""
    return info_weight(kind) + rows_weight(kind, _MOST_ROWS.get(kind, _MOST_ROWS_OF_OTHERS))


def action_weight(batch_length: int) -> int:
    return 1 + batch_length // 40
