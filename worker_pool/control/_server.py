"""Opens and closes the listeners, and guards each request on its way to a route."""

import asyncio
import hmac
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakSet

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from worker_pool import InvalidRequest, Pool, PoolError, PoolLocked
from worker_pool._operations import OPERATIONS, Backend
from worker_pool._operations.approvals import ApprovalQueue
from worker_pool._operations.errors import ApiError, log
from worker_pool._operations.outbox import Outbox
from worker_pool._operations.service import Service
from worker_pool._operations.tools import ToolQueue
from worker_pool._system import control_socket
from worker_pool._system.callers import is_from_an_agent
from worker_pool.control._closing import GRACE_S, RequestTracker
from worker_pool.control._handlers import error_response, explain_errors, route_def
from worker_pool.control._metrics import CONTENT_TYPE, Metrics
from worker_pool.control._openapi import document

LOOPBACK = "127.0.0.1"
TOKEN = re.compile(r"[!-~]+")
MAX_URL_BYTES = 256 * 1024
"""This fits the longest session id and turn id, percent-encoded."""


@dataclass(frozen=True, kw_only=True)
class Listening:
    socket_path: Path
    port: int | None


@asynccontextmanager
async def serve(
    pool: Pool,
    *,
    port: int | None = None,
    host: str = LOOPBACK,
    token: str | None = None,
    outbox: Outbox | None = None,
    approvals: ApprovalQueue | None = None,
    tools: ToolQueue | None = None,
    is_node: bool = False,
) -> AsyncIterator[Listening]:
    """Serve an open pool on `control.sock` in its state folder, for the length of the block.

    The socket needs no token, and refuses any process that one of the pool's agents started.
    With a `port` (0 for any free one) it also serves TCP on `host`, to those who send the bearer
    `token`. The block is given the `socket_path` and the `port`. If the pool's sink is an `Outbox`,
    its approver an `ApprovalQueue` or its tools a `ToolQueue`, pass them here too, so that clients
    can reach them. Leaving gives the tool calls that clients have taken `shutdown_grace_s`.
    The pool of a cluster's node needs `is_node`, which allows only reads, suspends and backups.
    """
    _check_tcp(port, host, token)
    await pool.sessions(live_only=True, memory=False)  # Only an open pool owns its folder.
    if control_socket.is_served(pool.state_dir):
        raise PoolLocked(f"{pool.state_dir} is being served already")
    metrics, requests = Metrics(), RequestTracker()
    async with AsyncExitStack() as stack:
        service = await stack.enter_async_context(
            Service(Backend(pool, outbox, approvals, tools), is_node=is_node)
        )
        routes = [route_def(service, one, pool.limits) for one in OPERATIONS.values()]
        routes += _pages(pool, metrics)

        async def start(*guards: Middleware) -> web.AppRunner:
            runner = _runner(routes, [explain_errors, *guards, requests.track])
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            return runner

        await stack.enter_async_context(metrics.following(pool.events()))
        try:
            listener = stack.enter_context(control_socket.listening(pool.state_dir))
            await web.SockSite(await start(_refusing_agents(pool.state_dir)), listener).start()
            if token is not None:
                runner = await start(_requiring(token))
                await web.TCPSite(runner, host, port).start()
                port = runner.addresses[0][1]
        except OSError as error:
            where = pool.state_dir if port is None else f"{pool.state_dir} and {host} port {port}"
            raise PoolError(f"can't listen on {where}: {error.strerror or error}") from error
        stack.callback(requests.close)
        if tools:
            await stack.enter_async_context(tools.served(pool.limits.shutdown_grace_s))
        yield Listening(socket_path=pool.state_dir / control_socket.SOCKET_NAME, port=port)


def _check_tcp(port: object, host: object, token: object) -> None:
    if port is None:
        if token is not None or host != LOOPBACK:
            raise InvalidRequest("a host and a token are for TCP: give a port too")
    elif type(port) is not int or not 0 <= port <= 65535:
        raise InvalidRequest(f"port must be a whole number from 0 to 65535, not {port!r}")
    elif not (isinstance(host, str) and host):
        raise InvalidRequest(f"host must be an address, such as {LOOPBACK}, not {host!r}")
    elif not (isinstance(token, str) and TOKEN.fullmatch(token)):
        raise InvalidRequest("TCP needs a token, of printable ASCII with no spaces")


def _pages(pool: Pool, metrics: Metrics) -> list[web.RouteDef]:
    """Return the two routes that are not operations."""

    async def show_metrics(_request: web.Request) -> web.Response:
        active = await pool.sessions(active_only=True, memory=False)
        text = metrics.render(active, await pool.count_sessions(), len(await pool.approvals()))
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE})

    async def show_openapi(_request: web.Request) -> web.Response:
        return web.json_response(await asyncio.to_thread(document))

    return [web.get("/metrics", show_metrics), web.get("/openapi.json", show_openapi)]


def _runner(routes: list[web.RouteDef], middlewares: list[Middleware]) -> web.AppRunner:
    app = web.Application(middlewares=middlewares)
    app.add_routes(routes)
    return web.AppRunner(
        app,
        access_log=None,
        logger=log,  # aiohttp's own logger has no handler, and would print in the host.
        handler_cancellation=True,  # Otherwise the waits of departed clients would pile up.
        max_line_size=MAX_URL_BYTES,
        shutdown_timeout=2 * GRACE_S,
    )


def _refusing_agents(state_dir: Path) -> Middleware:
    admitted: WeakSet[asyncio.BaseTransport] = WeakSet()

    @web.middleware
    async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
        if (transport := request.transport) is None:
            raise web.HTTPBadRequest(text="the connection has closed")
        if transport not in admitted:
            # The thread has a descriptor of its own, since the connection may close meanwhile.
            with transport.get_extra_info("socket").dup() as connection:
                if await asyncio.to_thread(is_from_an_agent, connection, state_dir):
                    raise ApiError("forbidden", "an agent can't use its pool's control socket")
            admitted.add(transport)
        return await handler(request)

    return admit


def _requiring(token: str) -> Middleware:
    @web.middleware
    async def authorize(request: web.Request, handler: Handler) -> web.StreamResponse:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and given.isascii() and hmac.compare_digest(given, token):
            return await handler(request)
        response = error_response(ApiError("unauthorized", "send `Authorization: Bearer TOKEN`"))
        response.headers["WWW-Authenticate"] = "Bearer"
        return response

    return authorize
