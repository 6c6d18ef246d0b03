"""From an HTTP request to a validated call: who is asking, what exactly, and how often."""

from collections import defaultdict
from contextlib import suppress
from functools import partial
from importlib.resources import files
from typing import Any

import msgspec
from aiohttp import web

from account.events import Kind
from guardian.front.access import FETCH_SECONDS, Access
from guardian.front.v1.answers import Failure
from guardian.front.v1.call import Api, Call
from guardian.front.v1.results import HTTP_STATUS, ApiError, from_error
from guardian.front.v1.schemas import KeyHeader, convert
from guardian.front.v1.table import ROUTES, Route
from guardian.shares import Window
from mandate.errors import MandateError
from mandate.strict_json import load_json

MAX_BODY_BYTES = 4 * 1024
_encode = msgspec.json.Encoder().encode


def json_response(value: object, status: int = 200) -> web.Response:
    return web.Response(status=status, body=_encode(value), content_type="application/json")


def error_response(error: MandateError) -> web.Response:
    problem = (error if isinstance(error, ApiError) else from_error(error)).problem
    response = json_response(Failure(problem), HTTP_STATUS.get(problem.code, 409))
    if response.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def add_routes(app: web.Application, api: Api) -> None:
    access, requests_per_minute = api.access, api.requests_per_minute
    windows = defaultdict[str, Window](partial(Window, lambda: access.view.now().elapsed))

    async def serve(route: Route, request: web.Request) -> web.Response:
        call = None
        try:
            call = await _read_call(route, request, api)
            if requests_per_minute and not route.is_exit(call):
                if (window := windows[call.client]).total() >= requests_per_minute:
                    return _too_often(requests_per_minute, window.seconds_until_room())
                window.add(1)
            if not access.view.perps() and route.is_exit(call):  # Just after a first start.
                await access.fetch([(Kind.CATALOG, "")], FETCH_SECONDS)
            response = json_response(await route.handler(call))
        except MandateError as error:
            response = error_response(error)
        response.headers.update(call.reply_headers if call else {})
        return response

    async def manual(_: web.Request) -> web.Response:
        text = files(__package__).joinpath("manual.md").read_text("utf-8")
        return web.Response(text=text, content_type="text/markdown")

    async def openapi(_: web.Request) -> web.Response:
        from guardian.front.v1.openapi import openapi_document  # No order needs it.

        return json_response(openapi_document())

    for route in ROUTES:
        app.router.add_route(route.method, route.path, partial(serve, route))
    app.router.add_get("/manual", manual)
    app.router.add_get("/openapi.json", openapi)


def _too_often(limit: int, wait_seconds: int) -> web.Response:
    message = f"a client may make {limit} requests a minute, exits apart"
    response = error_response(MandateError("rate-limited", message, f"wait {wait_seconds} s"))
    response.headers["Retry-After"] = str(wait_seconds)
    return response


async def _read_call(route: Route, request: web.Request, api: Api) -> Call:
    data, access = await _read_body(request), api.access
    client = _client(route, request, access)
    query = _read_query(route, request) if request.query_string else route.query()
    key = request.headers.get("Idempotency-Key") if route.key else None
    if key is not None:
        convert({"Idempotency-Key": key}, KeyHeader, "a header")
    elif route.key == "required" and query.preview == "false":
        hint = "name this order with any unique text, and reuse that text only to retry it"
        raise MandateError("malformed", "the Idempotency-Key header is missing", hint)
    body, named = None, request.match_info
    if route.body:
        fields = load_json(data or b"{}", "the body", MAX_BODY_BYTES)
        body = convert(fields, route.body, "the body")
    if client:
        access.require_no_secret(_encode([request.path, key, body]))
    return Call(
        api=api,
        client=client,
        route=f"{request.method} {request.path}",
        body=body,
        query=query,
        path=convert(dict(named), route.path_type, "the path") if named else None,
        key=key,
    )


async def _read_body(request: web.Request) -> bytes:
    with suppress(web.HTTPRequestEntityTooLarge):
        if len(data := await request.read()) <= MAX_BODY_BYTES:
            return data
    raise MandateError("too-large", f"a body has {MAX_BODY_BYTES // 1024} KiB at most")


def _read_query(route: Route, request: web.Request) -> Any:
    if len(set(request.query)) != len(request.query):
        raise MandateError("malformed", "the query repeats a parameter", "send each once")
    return convert(dict(request.query), route.query, "the query", strict=False)


def _client(route: Route, request: web.Request, access: Access) -> str:
    header = request.headers.get("Authorization")
    if header is None and not route.needs_token:
        return ""
    scheme, _, secret = (header or "").partition(" ")
    client = access.client_with_token(secret.strip())
    if client is None or scheme.lower() != "bearer":
        hint = "send `Authorization: Bearer SECRET`; if you did, stop and tell the owner"
        raise MandateError("unauthorized", "this is no client's secret", hint)
    return client
