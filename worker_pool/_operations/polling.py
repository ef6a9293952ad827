"""Reads a streaming operation by long polls, for a transport that may drop any message."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from worker_pool._operations.errors import ApiError, as_api_error
from worker_pool._tasks import Tasks

MAX_STREAMS = 10_000
MAX_BUFFERED = 100
IDLE_S = 60
"""A stream that is not polled for this long is closed."""


@dataclass(frozen=True)
class Batch:
    """The next items of a stream. Give `position` to the next poll."""

    items: list[Any]
    position: int
    ended: bool


@dataclass
class _Stream:
    buffered: list[Any] = field(default_factory=list)
    """The items from `position` on. They stay until a poll names a later position."""
    position: int = 0
    ended: bool = False
    error: ApiError | None = None
    changed: asyncio.Condition = field(default_factory=asyncio.Condition)
    idle: asyncio.Timeout | None = None


class PolledStreams:
    """The open streams, by ids that their callers made. Use it with `async with`."""

    def __init__(self) -> None:
        self._streams: dict[str, _Stream] = {}
        self._readers = Tasks()

    async def __aenter__(self) -> "PolledStreams":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._readers.cancel_all()

    def open(self, id: str, items: AsyncIterator[Any]) -> None:
        """Begin to buffer a stream. Opening an id again changes nothing."""
        if id in self._streams:
            return
        if len(self._streams) >= MAX_STREAMS:
            raise ApiError("queue_full", f"{MAX_STREAMS:,} streams are open already")
        self._streams[id] = _Stream()
        self._readers.spawn(self._read(id, items))

    async def poll(self, id: str, position: int, wait_s: float) -> Batch:
        """Return the items from `position` on. Repeating a poll returns the same items again."""
        stream = self._streams.get(id)
        if stream is None or not 0 <= position - stream.position <= len(stream.buffered):
            raise ApiError("not_found", "this stream has expired: open a new one")
        if stream.idle and not stream.idle.expired():
            stream.idle.reschedule(asyncio.get_running_loop().time() + wait_s + IDLE_S)
        del stream.buffered[: position - stream.position]
        stream.position = position
        async with stream.changed:
            stream.changed.notify_all()
            with suppress(TimeoutError):
                async with asyncio.timeout(wait_s):
                    await stream.changed.wait_for(lambda: stream.buffered or stream.ended)
        if stream.error and not stream.buffered:
            raise stream.error
        ended = stream.ended and not stream.error
        return Batch([*stream.buffered], stream.position + len(stream.buffered), ended)

    async def _read(self, id: str, items: AsyncIterator[Any]) -> None:
        stream = self._streams[id]
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(IDLE_S) as stream.idle:
                    await _fill(stream, items)
                    await asyncio.Future()  # The last poll may be repeated until the timeout.
        finally:
            stream.idle = None
            del self._streams[id]


async def _fill(stream: _Stream, items: AsyncIterator[Any]) -> None:
    try:
        async for item in items:
            async with stream.changed:
                await stream.changed.wait_for(lambda: len(stream.buffered) < MAX_BUFFERED)
                stream.buffered.append(item)
                stream.changed.notify_all()
    except Exception as error:
        stream.error = as_api_error(error)
    async with stream.changed:
        stream.ended = True
        stream.changed.notify_all()
