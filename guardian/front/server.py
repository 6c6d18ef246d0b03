"""The guardian's HTTP front."""

import asyncio
import errno
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from guardian.front.access import Access
from guardian.front.address import Address
from guardian.front.hyperliquid import MAX_REQUEST_BYTES, exchange
from guardian.front.port import Port, claim_descriptors
from guardian.front.proxy import Proxy
from guardian.front.v1.routes import add_routes, error_response, json_response
from guardian.front.websockets import Websockets
from guardian.request import refusal
from mandate.errors import MandateError, printable
from venue.client import Venue

log = logging.getLogger(__name__)
# aiohttp's error for a malformed request quotes the request, including its bearer token.
log.addFilter(lambda line: not isinstance((line.exc_info or [0, 0])[1], HttpProcessingError))
Listen = Callable[
    [Callable[[], asyncio.Protocol], tuple[str, int]], AbstractAsyncContextManager[int]
]
_ADDRESS = web.AppKey("address", Address)


@web.middleware
async def _not_from_a_page(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Any web page can post to loopback, or rebind its own name to it."""
    host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
    if not request.app[_ADDRESS].answers_to(host):
        message = f"the guardian does not answer to the host name '{printable(host)}'"
        hint = "if that is your own name for it, start it with --allow-host"
        return error_response(MandateError("foreign-origin", message, hint))
    # The official SDK's websocket sends our own address as its Origin. We serve no page there.
    if origin not in (None, f"http://{host}"):
        return error_response(MandateError("foreign-origin", "requests from web pages are refused"))
    try:
        return await handler(request)
    except web.HTTPNotFound:
        return error_response(MandateError("not-found", "there is no such route", "see /manual"))
    except web.HTTPMethodNotAllowed as wrong:
        response = error_response(MandateError("wrong-method", f"use {wrong.headers['Allow']}"))
        response.headers["Allow"] = wrong.headers["Allow"]
        return response
    except web.HTTPRequestEntityTooLarge:
        error = MandateError("too-large", f"a request has {MAX_REQUEST_BYTES // 1024} KiB at most")
        return (
            json_response(refusal(error)) if request.path == "/exchange" else error_response(error)
        )


@asynccontextmanager
async def serving(
    listen: Listen,
    access: Access,
    proxy: Proxy,
    websockets: Websockets,
    lookups: Venue,
    address: Address,
    requests_per_minute: int | None,
) -> AsyncIterator[str]:
    """Yields the URL. On the way out, requests in flight get time to finish."""

    async def post_exchange(request: web.Request) -> web.Response:
        return json_response(await exchange(access, await request.read()))

    claim_descriptors()
    connections = Port()
    middlewares = [_not_from_a_page, connections.track]
    app = web.Application(middlewares=middlewares, client_max_size=MAX_REQUEST_BYTES)
    app[_ADDRESS] = address
    app.router.add_post("/exchange", post_exchange)
    app.router.add_post("/info", proxy.info)
    app.router.add_get("/ws", websockets.serve)
    add_routes(app, access, lookups, proxy.answer, requests_per_minute)
    app.on_shutdown.append(websockets.close_all)
    runner = web.AppRunner(
        app, access_log=None, logger=log, shutdown_timeout=10, auto_decompress=False
    )
    await runner.setup()
    async with AsyncExitStack() as stack:
        stack.push_async_callback(runner.cleanup)
        assert runner.server
        try:
            accept = partial(connections.accept, runner.server)
            port = await stack.enter_async_context(listen(accept, (address.ip, address.port)))
        except OSError as error:
            raise _cannot_listen(address, error) from None
        yield address.url(port)


def _cannot_listen(address: Address, error: OSError) -> MandateError:
    if error.errno in (errno.EADDRNOTAVAIL, None):  # Since Python 3.13 it comes with no number.
        message = f"--listen names {address.ip}, which is not an address of this computer"
        return MandateError("bad-address", message, "in a container, give --listen 0.0.0.0")
    fault = "is in use" if error.errno == errno.EADDRINUSE else "cannot be opened"
    return MandateError("port-busy", f"port {address.port} {fault}", "pick another with --port")
