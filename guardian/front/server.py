"""The guardian's HTTP front."""

import asyncio
import errno
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from guardian.budget import Budget
from guardian.front.access import Access
from guardian.front.address import Address, is_public
from guardian.front.client_feeds import ClientFeeds
from guardian.front.exit_reads import ExitReads
from guardian.front.hyperliquid import MAX_REQUEST_BYTES, exchange
from guardian.front.local_answers import LocalAnswers
from guardian.front.port import Port, claim_descriptors
from guardian.front.posts import Posts
from guardian.front.proxy import Proxy
from guardian.front.v1.call import Api
from guardian.front.v1.routes import add_routes, error_response, json_response
from guardian.front.websockets import Websockets
from guardian.request import refusal
from guardian.supervisor import Supervisor
from mandate.errors import MandateError, printable
from venue.client import Venue

log = logging.getLogger(__name__)
# aiohttp's error for a malformed request quotes the request, including its bearer token.
log.addFilter(lambda line: not isinstance((line.exc_info or [0, 0])[1], HttpProcessingError))
Listen = Callable[
    [Callable[[], asyncio.Protocol], tuple[str, int]], AbstractAsyncContextManager[int]
]
_LISTINGS_PER_MINUTE = 4
_NAMES, _PORT = web.AppKey("names", frozenset[str]), web.AppKey("port", Port)


@web.middleware
async def _admit(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Refuses web pages, since any page can post to loopback or rebind its own name to it."""
    host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
    name, _, port = host.rpartition(":")
    if (name if port.isdigit() else host).lower() not in request.app[_NAMES]:
        message = f"the guardian does not answer to the host name '{printable(host)}'"
        hint = "if that is your own name for it, start it with --allow-host"
        return error_response(MandateError("foreign-origin", message, hint))
    # The official SDK's websocket sends our own address as its Origin. We serve no page there.
    if origin not in (None, f"http://{host}"):
        return error_response(MandateError("foreign-origin", "requests from web pages are refused"))
    if "Authorization" in request.headers and is_public(request.remote):
        message = "this port is not encrypted, so it takes no secret from a public address"
        hint = "call it over a private network or a tunnel, and have the owner replace this secret"
        return error_response(MandateError("foreign-origin", message, hint))
    request.app[_PORT].requests[request.protocol] = request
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
    finally:
        del request.app[_PORT].requests[request.protocol]


def application(
    access: Access,
    budget: Budget,
    supervisor: Supervisor,
    *,
    queries: Venue,
    exit_queries: Venue,
    sockets: Venue,
    answers_locally: bool,
    requests_per_minute: int | None,
) -> web.Application:
    """Each `Venue` has connections of its own, so that a flood through one stalls no other."""

    async def post_exchange(request: web.Request) -> web.Response:
        answer = await exchange(access, await request.read())
        return web.Response(body=msgspec.json.encode(answer), content_type="application/json")

    feeds = ClientFeeds(sockets, access, budget.elapsed, supervisor)
    local = LocalAnswers(feeds, access) if answers_locally else None
    proxy = Proxy(
        queries, budget, access, ExitReads(exit_queries, budget, access, supervisor), local
    )
    websockets = Websockets(feeds, Posts(access, proxy, supervisor), access)
    app = web.Application(middlewares=[_admit], client_max_size=MAX_REQUEST_BYTES)
    app.router.add_post("/exchange", post_exchange)
    app.router.add_post("/info", proxy.info)
    app.router.add_get("/ws", websockets.serve)
    listings = budget.quota(_LISTINGS_PER_MINUTE)
    add_routes(app, Api(access, proxy.answer, listings, requests_per_minute))
    app.on_shutdown.append(websockets.close_all)
    return app


@asynccontextmanager
async def serving(listen: Listen, app: web.Application, address: Address) -> AsyncIterator[str]:
    """Yields the URL. On the way out, requests in flight get time to finish."""
    claim_descriptors()
    app[_NAMES], app[_PORT] = address.host_names(), Port()
    runner = web.AppRunner(
        app, access_log=None, logger=log, shutdown_timeout=10, auto_decompress=False
    )
    await runner.setup()
    async with AsyncExitStack() as stack:
        stack.push_async_callback(runner.cleanup)
        assert runner.server
        try:
            accept = partial(app[_PORT].accept, runner.server)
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
