"""Calls the sink for the items of one session's outbox, and knows when the sink calls back."""

import logging
from collections.abc import Awaitable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

from worker_pool import _traces
from worker_pool._delivery.client import SinkClient
from worker_pool._delivery.sink import Sink
from worker_pool._delivery.storage import OutboxItem
from worker_pool._store.messages import MessageRow
from worker_pool._store.requests import RequestRow
from worker_pool._store.values import handle_name
from worker_pool._tasks import bounded, error_name

log = logging.getLogger("worker_pool")

_current_item: ContextVar[OutboxItem | None] = ContextVar("current_item", default=None)
"""In the sink's code, and in the tasks that it starts, the item that the sink was called for."""


class OutboxCalls:
    def __init__(self, client: SinkClient, session_id: str) -> None:
        self._client, self._session_id = client, session_id
        self._in_flight: dict[int, OutboxItem] = {}
        """The items that the sink has now, by outbox number: at most a message and a turn end."""

    @property
    def within_sink(self) -> bool:
        """True if the caller is the sink, in a call from this session's outbox."""
        item = _current_item.get()
        return item is not None and self._in_flight.get(item.row.number) is item

    @property
    def within_send(self) -> bool:
        """True if the caller is the sink, in a call for one of this session's posts."""
        item = _current_item.get()
        return item is not None and self.within_sink and item.row.turn is None

    async def call(self, sink: Sink, session: int, item: OutboxItem) -> object:
        """Return or raise what the sink does, or raise `NoAnswer` if it takes too long."""

        def start() -> Awaitable[object]:
            _current_item.set(item)
            return self._client.call(sink, self._session_id, session, item)

        self._in_flight[item.row.number] = item
        try:
            with self._span(item):
                return await bounded(start, self._client.timeout_for(session, item))
        finally:
            del self._in_flight[item.row.number]

    def _span(self, item: OutboxItem) -> AbstractContextManager[None]:
        if not isinstance(message := item.content, MessageRow):
            return nullcontext()
        return _traces.send(message.traceparent, self._session_id, handle_name(message.handle))

    def log_failure(self, item: OutboxItem, error: Exception) -> None:
        what = "discard_preview" if item.preview else "turn_ended"
        if item.row.handle is not None:
            what = f"sending {handle_name(item.row.handle)}"
        elif isinstance(item.content, RequestRow):
            what = "approval_ended" if item.content.has_ended else "approval"
        log.warning("session %r: %s failed with %s", self._session_id, what, error_name(error))
