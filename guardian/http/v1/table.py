"""Every route of the API, with the types that it takes and gives."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal

from guardian.http.v1 import answers, schemas, trading, views
from guardian.http.v1.call import Call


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
        views.order,
        answers.OrderView,
        path_type=schemas.OrderPath,
    ),
    Route(
        "DELETE",
        "/v1/orders/{id}",
        "Cancel an order",
        trading.cancel,
        answers.Done,
        path_type=schemas.OrderPath,
        key="optional",
        is_exit=lambda call: True,
    ),
    Route(
        "POST",
        "/v1/close",
        "Close a whole position at the market",
        trading.close,
        answers.OrderResult,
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
        "/v1/journal",
        "The caller's own recent requests, or with `key` the one that had that Idempotency-Key",
        views.journal,
        answers.JournalPage,
        query=schemas.JournalQuery,
    ),
)
