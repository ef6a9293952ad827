"""Writes the pool's results as JSON, whole or as server-sent events."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import datetime

from aiohttp import web

from worker_pool import PoolError
from worker_pool.control._refusals import as_refusal

KEEP_ALIVE_S = 15
COMMENT = b":\n\n"


def answer(value: object, status: int = 200) -> web.Response:
    return web.json_response(value, status=status, dumps=_dumps)


def done() -> web.Response:
    return answer({"ok": True})


async def stream(request: web.Request, items: AsyncIterator[object]) -> web.StreamResponse:
    """Each event is named after its item's class."""
    headers = {"Content-Type": "text/event-stream", "Cache-Control": "no-store"}
    response = web.StreamResponse(headers=headers)
    await response.prepare(request)
    keeping_alive = asyncio.create_task(_keep_alive(response))
    try:
        # Once the status is sent, being cancelled can only mean that the stream ends here.
        with suppress(ConnectionError, asyncio.CancelledError):
            await response.write(COMMENT)  # Tells the client that it is subscribed.
            try:
                async for item in items:
                    await response.write(_event(type(item).__name__, item))
            except PoolError as error:
                await response.write(_event("Error", as_refusal(error).body))
    finally:
        keeping_alive.cancel()
    return response


async def _keep_alive(response: web.StreamResponse) -> None:
    with suppress(ConnectionError):
        while True:
            await asyncio.sleep(KEEP_ALIVE_S)
            await response.write(COMMENT)


def _event(name: str, data: object) -> bytes:
    return f"event: {name}\ndata: {_dumps(data)}\n\n".encode()


def _dumps(value: object) -> str:
    return json.dumps(value, default=_plain)


def _plain(value: object) -> object:
    return value.isoformat() if isinstance(value, datetime) else vars(value)
