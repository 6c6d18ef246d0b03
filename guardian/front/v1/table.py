"""Every route of the API, with the types that it takes and gives."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal

from guardian.front.v1 import (
    answers,
    cancelling,
    fills,
    market_data,
    schemas,
    stops,
    trading,
    views,
)
from guardian.front.v1.call import Call


@dataclass(frozen=True, slots=True)
class Route:
    method: str
    path: str
    summary: str
    handler: Callable[[Call], Awaitable[object]]
    result: Any
    body: Any = None
    query: Any = schemas.NoQuery
    path_type: Any = schemas.NoQuery
    key: Literal["required", "optional"] | None = None
    needs_token: bool = True
    is_exit: Callable[[Call], bool] = lambda call: False


ROUTES = (
    Route(
        "GET",
        "/health",
        "Whether an opening could pass now, and if not why",
        views.health,
        answers.Health,
        needs_token=False,
    ),
    Route("GET", "/v1/state", "All that a decision needs", views.state, answers.State),
    Route(
        "GET",
        "/v1/markets/{market}",
        "One market's prices, funding and least order, and candles on request",
        market_data.market,
        answers.Market,
        query=schemas.MarketQuery,
        path_type=schemas.MarketPath,
    ),
    Route(
        "POST",
        "/v1/orders",
        "Place an order, or with preview=true only judge it",
        trading.place,
        answers.OrderResult,
        body=schemas.OrderRequest,
        query=schemas.OrderQuery,
        key="required",
        is_exit=lambda call: call.body.reduce_only and call.query.preview == "false",
    ),
    Route(
        "GET",
        "/v1/orders/{id}",
        "Ask the venue about an order",
        fills.order,
        answers.OrderView,
        path_type=schemas.OrderPath,
    ),
    Route(
        "DELETE",
        "/v1/orders/{id}",
        "Cancel an order",
        cancelling.cancel,
        answers.CancelledOne,
        path_type=schemas.OrderPath,
        key="optional",
        is_exit=lambda call: True,
    ),
    Route(
        "POST",
        "/v1/stops",
        "Set or move the caller's stops on an open position",
        stops.set_stops,
        answers.StopsResult,
        body=schemas.StopsRequest,
        key="optional",
        is_exit=lambda call: True,
    ),
    Route(
        "POST",
        "/v1/cancel",
        "Cancel the caller's resting openings",
        cancelling.cancel_openings,
        answers.CancelResult,
        body=schemas.CancelRequest,
        key="optional",
        is_exit=lambda call: True,
    ),
    Route(
        "POST",
        "/v1/close",
        "Close a position, or a part of it, at the market",
        trading.close,
        answers.CloseResult,
        body=schemas.CloseRequest,
        key="optional",
        is_exit=lambda call: True,
    ),
    Route(
        "POST",
        "/v1/leverage",
        "Set a market's leverage and margin mode",
        trading.set_leverage,
        answers.Done,
        body=schemas.LeverageRequest,
        key="optional",
    ),
    Route(
        "GET",
        "/v1/fills",
        "The caller's own fills and whatever closed its positions, with fees and closed PnL",
        fills.fills,
        answers.FillsPage,
        query=schemas.FillsQuery,
    ),
    Route(
        "POST",
        "/v1/freeze",
        "Stop the caller's own openings until the owner lifts that",
        trading.freeze,
        answers.Frozen,
        body=schemas.FreezeRequest,
        key="optional",
        is_exit=lambda call: True,
    ),
    Route(
        "GET",
        "/v1/journal",
        "The caller's own recent requests, or with `key` the one that had that Idempotency-Key",
        views.journal,
        answers.JournalPage,
        query=schemas.JournalQuery,
    ),
)
