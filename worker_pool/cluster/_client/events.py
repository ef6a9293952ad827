"""Gathers every node's events for any number of readers, none of which can hold a node up."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import get_args

from worker_pool import Event, EventsMissed, PoolError
from worker_pool._broadcast import Broadcast, Subscription
from worker_pool.cluster._client.link import RETRY_S, Link
from worker_pool.cluster._connection import Unavailable
from worker_pool.cluster._wire import WAIT_S, typed

EVENT_TYPES = {kind.__name__: kind for kind in get_args(Event)}


class EventFeed:
    """Passes the nodes' events to the readers. No node is polled until somebody subscribes."""

    def __init__(self) -> None:
        self._broadcast = Broadcast()
        self._link: Link | None = None
        self._is_following = False

    @contextmanager
    def attached(self, link: Link) -> Iterator[None]:
        self._link, self._is_following = link, False
        self._broadcast.begin()
        if self._broadcast.has_readers:
            self._start(link)
        try:
            yield
        finally:
            self._link = None
            self._broadcast.end()

    def subscribe(self) -> Subscription:
        subscription = self._broadcast.subscribe()
        if self._link and not self._is_following:
            self._start(self._link)
        return subscription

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
                        self._broadcast.publish(EventsMissed(count=0))
                    async for kind, data in link.read_stream(node, stream_id):
                        if kind in EVENT_TYPES:
                            self._broadcast.publish(typed(data, EVENT_TYPES[kind]))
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
