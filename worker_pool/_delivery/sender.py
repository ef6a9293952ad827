"""Carries one session's outbox to the sink, in order, whatever becomes of its workers."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from weakref import WeakValueDictionary

from worker_pool._delivery import rules, storage
from worker_pool._delivery.client import SinkClient, to_message
from worker_pool._delivery.storage import OutboxItem, SettledMessage
from worker_pool._errors import PoolClosed, PoolError
from worker_pool._events import DeliverySettled
from worker_pool._results import Delivery, DeliveryStatus, Reply
from worker_pool._store import messages, outbox
from worker_pool._store.messages import MessageRow
from worker_pool._store.values import handle_name
from worker_pool._tasks import Changes, NoAnswer, bounded

log = logging.getLogger("worker_pool")

_called_for: ContextVar[OutboxItem | None] = ContextVar("called_for", default=None)
"""In the sink's code, and in the tasks that it starts: what it was called for."""


class OutboxSender:
    """The sink may call its own session, and must never be left waiting for itself.

    So later messages wait for a `turn_ended` only while nobody waits for them, as that may be the
    `turn_ended`, telling its user something. And within `send` nothing waits for the outbox.
    """

    def __init__(
        self, sink_client: SinkClient, session_id: str, on_idle: Callable[[], None]
    ) -> None:
        self._client, self._id, self._on_idle = sink_client, session_id, on_idle
        self._session = 0
        self._carrying: asyncio.Task[None] | None = None
        self._turn_ended: asyncio.Task[None] | None = None
        self._with_sink: dict[int, OutboxItem] = {}
        """By their numbers in the outbox: at most a message and a turn's end."""
        self._has_work = self._paused = self._closing = False
        self._patient = True
        self._waiters = 0
        self._awaited: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        """By handle, so that a message that settles wakes only those who wait for it."""
        self._failure: PoolError | None = None
        self._changes = Changes()

    @property
    def idle(self) -> bool:
        return not (self._carrying or self._turn_ended or self._has_work)

    @property
    def held(self) -> bool:
        """Paused, with nothing under way. The sink may itself have paused it, and be busy still."""
        return self._paused and not (self._carrying or self._turn_ended)

    @property
    def within_sink(self) -> bool:
        """Whether the caller is the sink's `send` or `turn_ended` for this session."""
        item = _called_for.get()
        return item is not None and self._with_sink.get(item.row.number) is item

    @property
    def _within_send(self) -> bool:
        item = _called_for.get()
        return item is not None and self.within_sink and isinstance(item.content, MessageRow)

    def wake(self, session: int) -> None:
        """Look at the outbox of the session with this number."""
        self._session, self._has_work = session, True
        self._resume()

    def announce(self, receipts: list[SettledMessage]) -> None:
        for receipt in receipts:
            self._client.publish(
                DeliverySettled(
                    session_id=self._id, turn_id=receipt.turn_id, delivery=receipt.delivery
                )
            )
            if awaited := self._awaited.pop(receipt.delivery.handle, None):
                awaited.set()

    async def settled(self, session: int, handles: list[int]) -> list[Delivery]:
        """Wait for these messages. Within `send`, it gives those that have settled so far."""
        self._waiters += 1
        try:
            while True:
                ends = {
                    h: self._awaited.setdefault(handle_name(h), asyncio.Event()) for h in handles
                }
                waiting = await self._client.store.run(outbox.waiting_among, session, handles)
                if not waiting or self._within_send:
                    done = [handle for handle in handles if handle not in waiting]
                    return await self._client.store.run(messages.deliveries, session, done)
                if self._failure:
                    raise type(self._failure)(*self._failure.args)
                self.wake(session)
                for handle in waiting:
                    await ends[handle].wait()
        finally:
            self._waiters -= 1

    async def drain(self) -> None:
        """Wait until the sink is owed nothing. The sink itself waits for what it can."""
        if self.within_sink:
            waiting = await self._client.store.run(outbox.waiting_handles, self._session)
            await self.settled(self._session, list(waiting))
            return
        self._resume()
        await self._changes.until(lambda: self.idle)

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Begins once the send under way has settled, unless that send is the caller."""
        self._paused = True
        self._changes.notify()
        try:
            await self._changes.until(lambda: not self._carrying or self._within_send)
            yield
        finally:
            self._paused = False
            self._resume()

    @contextmanager
    def without_retries(self) -> Iterator[None]:
        """What asks to be tried later gets one more try at most, and that at once."""
        self._patient = False
        self._changes.notify()
        try:
            yield
        finally:
            self._patient = True

    def expect_close(self) -> None:
        self._closing = True

    def abandon(self) -> None:
        self._paused = True
        self._failure = PoolClosed("the pool closed first: its next open sends what is left")
        self._changes.fail(self._failure)
        self._wake_waiters()

    def _wake_waiters(self) -> None:
        while self._awaited:
            self._awaited.popitem()[1].set()

    def _resume(self) -> None:
        blocked = self._paused or (self._turn_ended and not self._waiters)
        if self._has_work and not (self._carrying or blocked):
            self._carrying = self._client.tasks.spawn(self._carry())
            self._carrying.add_done_callback(self._task_done)

    def _task_done(self, task: "asyncio.Task[None]") -> None:
        self._carrying = None if task is self._carrying else self._carrying
        if task is self._turn_ended:
            self._turn_ended, self._has_work = None, True
        if task.cancelled() or task.exception():
            self._has_work = False
            self._failure = self._failure or PoolError("sending has stopped: see the host's log")
        self._resume()
        if self.idle:
            self._wake_waiters()
        self._changes.notify()
        self._on_idle()

    async def _carry(self) -> None:
        store = self._client.store
        while self._has_work and not self._paused and (self._waiters or not self._turn_ended):
            self._has_work = False
            if self._client.sink is None:
                self.announce(await store.insist(storage.settle_all, self._session))
                continue
            only = self._turn_ended is not None
            if item := await store.insist(storage.take_next, self._session, messages_only=only):
                self._has_work = True
                await self._hand_over(item)

    async def _hand_over(self, item: OutboxItem) -> None:
        if isinstance(item.content, Reply):
            self._turn_ended = self._client.tasks.spawn(self._offer(item))
            self._turn_ended.add_done_callback(self._task_done)
        elif item.suppressed:
            await self._settle(item, DeliveryStatus.SUPPRESSED)
        else:
            await self._offer(item)

    async def _offer(self, item: OutboxItem) -> None:
        try:
            returned = await self._call_sink(item)
        except NoAnswer as error:
            self._log(item, error)
            await self._settle(item, DeliveryStatus.UNCONFIRMED)
        except Exception as error:
            if self._closing and isinstance(error, PoolClosed):
                self.abandon()  # Our own refusal of the sink's call: the next pool asks it again.
                raise
            tries = item.row.tries + 1
            delay_s = rules.retry_delay_s(tries, error)
            if delay_s is None or not self._patient:
                self._log(item, error)
                await self._settle(item, DeliveryStatus.FAILED)
            elif await self._client.store.insist(outbox.put_back, item.row):
                with suppress(TimeoutError):  # A transfer ends the wait, as the route changes.
                    async with asyncio.timeout(delay_s):
                        await self._changes.until(lambda: self._paused or not self._patient)
        else:
            await self._settle(item, DeliveryStatus.SENT, rules.platform_id(returned))

    async def _call_sink(self, item: OutboxItem) -> object:
        sink, owed, content = self._client.sink, item.row, item.content
        assert sink is not None

        def call() -> Awaitable[object]:
            _called_for.set(item)
            if isinstance(content, Reply):
                return sink.turn_ended(content, owed.route)
            again = bool(owed.offered)
            return sink.send(to_message(self._id, content, owed.route, redelivered=again))

        self._with_sink[owed.number] = item
        try:
            return await bounded(call, self._client.timeout_s)
        finally:
            del self._with_sink[owed.number]

    async def _settle(
        self, item: OutboxItem, status: DeliveryStatus, platform_id: str | None = None
    ) -> None:
        store = self._client.store
        self.announce(await store.insist(storage.settle, self._session, item, status, platform_id))

    def _log(self, item: OutboxItem, error: Exception) -> None:
        handle = item.row.handle
        what = "turn_ended" if handle is None else f"sending {handle_name(handle)}"
        # Not the exception's text, which may hold secrets.
        log.warning("session %r: %s failed with %s", self._id, what, type(error).__name__)
