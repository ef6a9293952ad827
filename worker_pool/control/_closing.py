"""Ends the requests that are under way when the server closes."""

import asyncio

from aiohttp import web
from aiohttp.typedefs import Handler

from worker_pool import PoolClosed

GRACE_S = 1


class RequestTracker:
    """Answers each waiting request with `pool_closed` at the end, so that none is cut off."""

    def __init__(self) -> None:
        self._under_way: dict[asyncio.Timeout, web.Request] = {}

    @web.middleware
    async def track(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        deadline = asyncio.timeout(None)
        try:
            async with deadline:
                self._under_way[deadline] = request
                return await handler(request)
        except TimeoutError:
            if deadline.expired():
                raise PoolClosed("the pool is closing: ask the next one") from None
            raise
        finally:
            del self._under_way[deadline]

    def close(self) -> None:
        """End the reads now. Give each change a moment, so that its caller learns the result."""
        now = asyncio.get_running_loop().time()
        for deadline, request in self._under_way.items():
            deadline.reschedule(now + (0 if request.method == "GET" else GRACE_S))
