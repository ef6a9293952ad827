"""Keeps the platform's typing indicator up while a turn runs. Its failures are ignored."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from worker_pool._delivery.client import SinkClient
from worker_pool._delivery.sink import Activity, Sink, implements
from worker_pool._tasks import bounded

EVERY_S = 4
"""Platforms show the indicator for about five seconds."""


class TypingIndicator:
    def __init__(self, sink_client: SinkClient, activity: Callable[[str], Activity]) -> None:
        self._client, self._activity = sink_client, activity
        self._key: str | None = None
        self._task: asyncio.Task[None] | None = None

    def show(self, key: str | None) -> None:
        """Show the indicator for the turn with this key. None stops it."""
        sink = self._client.sink
        if key == self._key or sink is None:
            return
        if self._task:
            self._task.cancel()
        self._key, self._task = key, None
        if key is not None and implements(sink, "typing"):
            self._task = self._client.tasks.spawn(self._repeat(sink, self._activity(key)))

    @staticmethod
    async def _repeat(sink: Sink, activity: Activity) -> None:
        while True:
            with suppress(Exception):
                await bounded(lambda: sink.typing(activity), EVERY_S)
            await asyncio.sleep(EVERY_S)
