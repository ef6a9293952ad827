"""Gathers every node's events for any number of readers, none of which can hold a node up."""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self, get_args
from weakref import WeakSet

from worker_pool import Event, EventsMissed, PoolError
from worker_pool.cluster._client.link import RETRY_S, Link
from worker_pool.cluster._connection import Unavailable
from worker_pool.cluster._wire import WAIT_S, typed

MAX_UNREAD = 10_000
EVENT_TYPES = {kind.__name__: kind for kind in get_args(Event)}


class EventReader:
    def __init__(self) -> None:
        self._unread: deque[Event] = deque(maxlen=MAX_UNREAD)
        self._missed, self._ended, self._arrived = 0, False, asyncio.Event()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._unread:
            if self._ended:
                raise StopAsyncIteration
            self._arrived.clear()
            await self._arrived.wait()
        missed, self._missed = self._missed, 0
        return EventsMissed(count=missed) if missed else self._unread.popleft()

    async def aclose(self) -> None:
        self._unread.clear()
        self._end()

    def _put(self, event: Event) -> None:
        if not self._ended:
            self._missed += len(self._unread) == MAX_UNREAD
            self._unread.append(event)
            self._arrived.set()

    def _end(self) -> None:
        self._ended = True
        self._arrived.set()


class EventFeed:
    """Passes the nodes' events to the readers. No node is polled until somebody subscribes."""

    def __init__(self) -> None:
        self._readers: WeakSet[EventReader] = WeakSet()
        self._link: Link | None = None
        self._is_following = self._has_ended = False

    @contextmanager
    def attached(self, link: Link) -> Iterator[None]:
        self._link, self._is_following, self._has_ended = link, False, False
        if self._readers:
            self._start(link)
        try:
            yield
        finally:
            self._link, self._has_ended = None, True
            for reader in self._readers:
                reader._end()
            self._readers.clear()

    def subscribe(self) -> EventReader:
        self._readers.add(reader := EventReader())
        if self._has_ended:
            reader._end()
        elif self._link and not self._is_following:
            self._start(self._link)
        return reader

    def _start(self, link: Link) -> None:
        tried: dict[str, asyncio.Event] = {}

        async def follow(node: str) -> None:
            first_try = tried.setdefault(node, asyncio.Event())
            while True:
                with suppress(Unavailable, PoolError):
                    try:
                        stream_id = await link.try_node(node, "events")
                    finally:
                        is_late = first_try.is_set()
                        first_try.set()
                    if is_late:  # Nobody knows how many events the gap holds.
                        self._publish(EventsMissed(count=0))
                    async for kind, data in link.read_stream(node, stream_id):
                        if kind in EVENT_TYPES:
                            self._publish(typed(data, EVENT_TYPES[kind]))
                await asyncio.sleep(RETRY_S)

        async def until_subscribed() -> None:
            with suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(WAIT_S):
                    for node in await link.peers.refresh():
                        if not link.peers.is_evicted(node):
                            await tried.setdefault(node, asyncio.Event()).wait()

        self._is_following = True
        link.follow_nodes(follow)
        link.hold_calls_until = link.tasks.spawn(until_subscribed())

    def _publish(self, event: Event) -> None:
        for reader in self._readers:
            reader._put(event)
