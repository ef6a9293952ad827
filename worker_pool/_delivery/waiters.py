"""Lets callers wait until one session's messages have settled, and tells them when one has."""

import asyncio
from collections.abc import Callable
from weakref import WeakValueDictionary

from worker_pool._delivery import storage
from worker_pool._delivery.calls import OutboxCalls
from worker_pool._delivery.client import SinkClient
from worker_pool._delivery.storage import SettledMessage
from worker_pool._errors import PoolError
from worker_pool._events import DeliverySettled
from worker_pool._results import Delivery
from worker_pool._store.values import handle_name


class DeliveryWaiters:
    """A caller that is about to wait first calls `wake_sender` with the session's number."""

    def __init__(
        self,
        client: SinkClient,
        session_id: str,
        calls: OutboxCalls,
        wake_sender: Callable[[int], None],
    ) -> None:
        self.count = 0
        """How many callers are waiting now."""
        self.failure: PoolError | None = None
        """Once this is set, nothing more will settle, so a caller raises it and does not wait."""
        self._client, self._session_id = client, session_id
        self._calls, self._wake_sender = calls, wake_sender
        self._events: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        """One event for each handle, so that a message wakes only those who wait for it."""

    async def settled(
        self, session: int, handles: list[int], *, later_pieces: bool = True
    ) -> list[Delivery]:
        """Wait until these messages have settled, with the pieces that are yet to be cut from them.

        Inside `Sink.send`, or if the messages need a sink and the pool has none, this returns
        only those that have settled so far.
        """
        self.count += 1
        try:
            watched = handles
            while True:
                # The event comes first, so that a message that settles during the query is seen.
                # A text may have thousands of pieces. They settle in order, so the last will do.
                last = max(watched, default=0)
                has_settled = self._event(last)
                done, waiting = await self._client.store.run(
                    storage.settled_and_waiting, session, handles, later_pieces=later_pieces
                )
                has_sink = self._client.sink is not None
                watched = [h for h, for_sink in waiting.items() if has_sink or not for_sink]
                if not watched or self._calls.within_send:
                    return done
                if self.failure:
                    raise type(self.failure)(*self.failure.args)
                self._wake_sender(session)
                if last in watched:
                    await has_settled.wait()
        finally:
            self.count -= 1

    def announce(self, settled: list[SettledMessage]) -> None:
        """Publish an event for each of these messages, and wake those who wait for them."""
        for one in settled:
            self._client.publish(
                DeliverySettled(
                    session_id=self._session_id, turn_id=one.turn_id, delivery=one.delivery
                )
            )
            if event := self._events.pop(one.delivery.handle, None):
                event.set()

    def wake_all(self) -> None:
        """Make every caller read the store again."""
        while self._events:
            self._events.popitem()[1].set()

    def _event(self, handle: int) -> asyncio.Event:
        return self._events.setdefault(handle_name(handle), asyncio.Event())
