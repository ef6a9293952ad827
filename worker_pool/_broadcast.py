"""Hands a pool's or a cluster's events to any number of readers, none of which can hold it up."""

import asyncio
from collections import deque
from typing import Self
from weakref import WeakSet

from worker_pool._events import Event, EventsMissed

MAX_UNREAD = 10_000


class Subscription:
    """One reader's events. They end when the pool has closed. Dropping the object unsubscribes."""

    def __init__(self) -> None:
        self._unread: deque[Event] = deque(maxlen=MAX_UNREAD)
        self._missed = 0
        self._ended = False
        self._arrived = asyncio.Event()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._unread:
            if self._ended:
                raise StopAsyncIteration
            self._arrived.clear()
            await self._arrived.wait()
        if self._missed:
            count, self._missed = self._missed, 0
            return EventsMissed(count=count)
        return self._unread.popleft()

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


class Broadcast:
    def __init__(self) -> None:
        self._subscriptions: WeakSet[Subscription] = WeakSet()
        self._ended = False

    @property
    def has_readers(self) -> bool:
        return bool(self._subscriptions)

    def begin(self) -> None:
        self._ended = False

    def subscribe(self) -> Subscription:
        subscription = Subscription()
        if self._ended:
            subscription._end()
        self._subscriptions.add(subscription)
        return subscription

    def publish(self, event: Event) -> None:
        for subscription in self._subscriptions:
            subscription._put(event)

    def end(self) -> None:
        self._ended = True
        for subscription in self._subscriptions:
            subscription._end()
        self._subscriptions.clear()
