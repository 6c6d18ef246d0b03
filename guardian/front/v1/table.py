"""Every route of the API. A handler's docstring and return type describe it in `/openapi.json`."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal

from guardian.front.v1 import cancelling, fills, market_data, stops, trading, views
from guardian.front.v1 import schemas as s
from guardian.front.v1.call import Call


@dataclass(frozen=True, slots=True)
class Route:
    method: str
    path: str
    handler: Callable[[Call], Awaitable[object]]
    body: Any = None
    query: Any = s.NoQuery
    path_type: Any = s.NoQuery
    key: Literal["required", "optional"] | None = None
    needs_token: bool = True
    is_exit: Callable[[Call], bool] = lambda call: False


def _exit(method: str, path: str, handler: Any, body: Any = None, **more: Any) -> Route:
    """It needs no Idempotency-Key, and no rate limit holds it back."""
    return Route(method, path, handler, body, key="optional", is_exit=lambda call: True, **more)


ROUTES = (
    Route("GET", "/health", views.health, needs_token=False),
    Route("GET", "/v1/state", views.state),
    Route("GET", "/v1/markets/{market}", market_data.market, None, s.MarketQuery, s.MarketPath),
    Route(
        "POST",
        "/v1/orders",
        trading.place,
        s.OrderRequest,
        s.OrderQuery,
        key="required",
        is_exit=lambda call: call.body.reduce_only and call.query.preview == "false",
    ),
    Route("GET", "/v1/orders/{id}", fills.order, path_type=s.OrderPath),
    _exit("DELETE", "/v1/orders/{id}", cancelling.cancel, path_type=s.OrderPath),
    _exit("POST", "/v1/stops", stops.set_stops, s.StopsRequest),
    _exit("POST", "/v1/cancel", cancelling.cancel_openings, s.CancelRequest),
    _exit("POST", "/v1/close", trading.close, s.CloseRequest),
    Route("POST", "/v1/leverage", trading.set_leverage, s.LeverageRequest, key="optional"),
    Route("GET", "/v1/fills", fills.fills, query=s.FillsQuery),
    _exit("POST", "/v1/freeze", trading.freeze, s.FreezeRequest),
    Route("GET", "/v1/journal", views.journal, query=s.JournalQuery),
)
