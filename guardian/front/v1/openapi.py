"""`/openapi.json`, from the route table."""

from functools import cache
from http import HTTPStatus
from typing import Any

import msgspec

from guardian.front.v1.answers import Failure
from guardian.front.v1.call import REPLAYED
from guardian.front.v1.results import HTTP_STATUS
from guardian.front.v1.schemas import IdempotencyKey
from guardian.front.v1.table import ROUTES, Route

_REPLAYED_HEADER = {
    "description": "Present if this repeats an earlier Idempotency-Key, and so placed nothing.",
    "schema": {"const": "true"},
}


@cache
def openapi_document() -> dict[str, Any]:
    components: dict[str, Any] = {}
    paths: dict[str, dict[str, Any]] = {}

    def content(kind: Any) -> dict[str, Any]:
        (schema,), named = msgspec.json.schema_components(
            [kind], ref_template="#/components/schemas/{name}"
        )
        components.update(named)
        return {"application/json": {"schema": schema}}

    for route in ROUTES:
        failures: dict[str, Any] = {
            str(status): {"description": HTTPStatus(status).phrase, "content": content(Failure)}
            for status in sorted({*HTTP_STATUS.values(), 409})
        }
        # The HTTP parser itself answers a line over 8 KiB, or a request that is not HTTP.
        failures["400"]["content"]["text/plain"] = {"schema": {"type": "string"}}
        result = route.handler.__annotations__["return"]
        operation: dict[str, Any] = {
            "operationId": route.handler.__name__,
            "summary": route.handler.__doc__,
            "security": [{"client": []}, *([] if route.needs_token else [{}])],
            "parameters": _parameters(route),
            "responses": {"200": {"description": "OK", "content": content(result)}} | failures,
        }
        paths.setdefault(route.path, {})[route.method.lower()] = operation
        if route.key:
            operation["responses"]["200"]["headers"] = {REPLAYED: _REPLAYED_HEADER}
        if route.body:
            is_needed = any(field.required for field in msgspec.structs.fields(route.body))
            operation["requestBody"] = {"required": is_needed, "content": content(route.body)}
    components["OrderRequest"]["oneOf"] = [{"required": ["size"]}, {"required": ["usd"]}]
    components["StopsRequest"]["anyOf"] = [{"required": [n]} for n in ("stop_loss", "take_profit")]
    return {
        "openapi": "3.1.0",
        "info": {"title": "agent-mandate guardian", "version": "1", "description": "See /manual."},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"client": {"type": "http", "scheme": "bearer"}},
        },
    }


def _parameters(route: Route) -> list[dict[str, Any]]:
    found = [
        (field.name, place, field.required, field.type)
        for place, kind in (("path", route.path_type), ("query", route.query))
        for field in msgspec.structs.fields(kind)
    ]
    if route.key:
        found.append(("Idempotency-Key", "header", route.key == "required", IdempotencyKey))
    return [
        {"name": name, "in": place, "required": required, "schema": msgspec.json.schema(kind)}
        for name, place, required, kind in found
    ]
