"""Opens and closes the listeners, and guards each request on its way to a route."""

import hmac
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from worker_pool import InvalidRequest, Pool, PoolError, PoolLocked
from worker_pool.control import _address
from worker_pool.control._closing import GRACE_S, Requests
from worker_pool.control._metrics import Metrics
from worker_pool.control._refusals import Refusal, explain_errors, log
from worker_pool.control._routes import METRICS, POOL, routes

LOOPBACK = "127.0.0.1"
TOKEN = re.compile(r"[!-~]+")
MAX_URL_BYTES = 256 * 1024
"""Holds the longest session id and turn id, percent-encoded."""
BYTES_PER_ESCAPED_CHAR = 12
BYTES_BESIDE_PROMPT = 1024 * 1024


@dataclass(frozen=True, kw_only=True)
class Listening:
    socket_path: Path
    port: int | None


@asynccontextmanager
async def serve(
    pool: Pool, *, port: int | None = None, host: str = LOOPBACK, token: str | None = None
) -> AsyncIterator[Listening]:
    """Serve an open pool on `control.sock` in its state folder, for the length of the block.

    With a `port` (0 for any free one) it also serves TCP on `host`, to those who send the bearer
    `token`. The block is given the `socket_path` and the `port`.
    """
    _check_tcp(port, host, token)
    await pool.sessions(live_only=True, memory=False)  # Only an open pool owns its folder.
    if _address.is_served(pool.state_dir):
        raise PoolLocked(f"{pool.state_dir} is being served already")
    metrics, requests = Metrics(), Requests()
    async with AsyncExitStack() as stack:

        async def start(*guards: Middleware) -> web.AppRunner:
            runner = _runner(pool, metrics, [explain_errors, *guards, requests.track])
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            return runner

        await stack.enter_async_context(metrics.following(pool.events()))
        try:
            listener = stack.enter_context(_address.listening(pool.state_dir))
            await web.SockSite(await start(), listener).start()
            if token is not None:
                runner = await start(_requiring(token))
                await web.TCPSite(runner, host, port).start()
                port = runner.addresses[0][1]
        except OSError as error:
            where = pool.state_dir if port is None else f"{pool.state_dir} and {host} port {port}"
            raise PoolError(f"can't listen on {where}: {error.strerror or error}") from error
        stack.callback(requests.close)
        yield Listening(socket_path=pool.state_dir / _address.SOCKET_NAME, port=port)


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


def _runner(pool: Pool, metrics: Metrics, middlewares: list[Middleware]) -> web.AppRunner:
    most_bytes = pool.limits.max_prompt_chars * BYTES_PER_ESCAPED_CHAR + BYTES_BESIDE_PROMPT
    app = web.Application(middlewares=middlewares, client_max_size=most_bytes)
    app[POOL], app[METRICS] = pool, metrics
    app.add_routes(routes)
    return web.AppRunner(
        app,
        access_log=None,
        logger=log,  # Its own has no handler, so its errors would be printed in the host.
        handler_cancellation=True,  # Or the waits of clients that have gone would pile up.
        max_line_size=MAX_URL_BYTES,
        shutdown_timeout=2 * GRACE_S,
    )


def _requiring(token: str) -> Middleware:
    @web.middleware
    async def authorize(request: web.Request, handler: Handler) -> web.StreamResponse:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and given.isascii() and hmac.compare_digest(given, token):
            return await handler(request)
        response = Refusal(401, "unauthorized", "send `Authorization: Bearer TOKEN`").response()
        response.headers["WWW-Authenticate"] = "Bearer"
        return response

    return authorize
