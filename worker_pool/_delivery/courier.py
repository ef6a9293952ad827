"""Carries one session's outbox to the sink, in order, whatever becomes of its workers."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar

from worker_pool._delivery import ledger, rules
from worker_pool._delivery.bounded import NoAnswer, bounded
from worker_pool._delivery.ledger import Parcel, Receipt
from worker_pool._delivery.post import Post, to_message
from worker_pool._delivery.sink import RetryLater
from worker_pool._errors import PoolClosed
from worker_pool._events import DeliverySettled
from worker_pool._results import Delivery, DeliveryStatus, Reply
from worker_pool._store import messages, outbox
from worker_pool._store.messages import MessageRow
from worker_pool._tasks import Changes

log = logging.getLogger("worker_pool")

_in_turn_ended: ContextVar["asyncio.Task[None] | None"] = ContextVar("in_turn_ended", default=None)


class Courier:
    """Later messages wait for a `turn_ended`, unless somebody waits for them: that may be the
    `turn_ended` itself, telling its user something with `send`."""

    def __init__(self, post: Post, session_id: str, on_idle: Callable[[], None]) -> None:
        self._post, self._session_id, self._on_idle = post, session_id, on_idle
        self._session = 0
        self._carrying: asyncio.Task[None] | None = None
        self._turn_ended: asyncio.Task[None] | None = None
        self._has_work = self._paused = False
        self._waiters = 0
        self._settled = 0
        self._changes = Changes()

    @property
    def idle(self) -> bool:
        return not (self._carrying or self._turn_ended or self._has_work)

    def kick(self, session: int) -> None:
        """Look at the outbox of the session with this number."""
        self._session, self._has_work = session, True
        self._resume()

    def announce(self, receipts: list[Receipt]) -> None:
        for receipt in receipts:
            self._post.publish(
                DeliverySettled(
                    session_id=self._session_id, turn_id=receipt.turn_id, delivery=receipt.delivery
                )
            )
        self._settled += len(receipts)
        self._changes.notify()

    async def settled(self, session: int, handles: list[int]) -> list[Delivery]:
        self._waiters += 1
        try:
            while True:
                before = self._settled
                waiting = await self._post.store.run(outbox.waiting_handles, session)
                if not (mine := waiting.intersection(handles)):
                    return await self._post.store.run(messages.deliveries, session, handles)
                self.kick(session)
                await self._wait_for_count(before + len(mine))
        finally:
            self._waiters -= 1

    async def drain(self) -> None:
        """Wait until the sink is owed nothing; from within `turn_ended`, no message."""
        if self._turn_ended and _in_turn_ended.get() is self._turn_ended:
            waiting = await self._post.store.run(outbox.waiting_handles, self._session)
            await self.settled(self._session, list(waiting))
            return
        self._resume()
        await self._changes.until(lambda: self.idle)

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Begins once the send under way has settled."""
        self._paused = True
        self._changes.notify()
        try:
            await self._changes.until(lambda: not self._carrying)
            yield
        finally:
            self._paused = False
            self._resume()

    def abandon(self) -> None:
        self._paused = True
        self._changes.fail(PoolClosed("the pool closed first: its next open sends what is left"))

    async def _wait_for_count(self, settled: int) -> None:
        await self._changes.until(lambda: self._settled >= settled or self.idle)

    def _resume(self) -> None:
        blocked = self._paused or (self._turn_ended and not self._waiters)
        if self._has_work and not (self._carrying or blocked):
            self._carrying = self._post.tasks.spawn(self._carry())
            self._carrying.add_done_callback(self._task_done)

    def _task_done(self, task: "asyncio.Task[None]") -> None:
        self._carrying = None if task is self._carrying else self._carrying
        if task is self._turn_ended:
            self._turn_ended, self._has_work = None, True
        if task.cancelled() or task.exception():
            self._has_work = False  # What is left stays in the outbox, for the next open.
        self._resume()
        self._changes.notify()
        self._on_idle()

    async def _carry(self) -> None:
        store = self._post.store
        while self._has_work and not self._paused and (self._waiters or not self._turn_ended):
            self._has_work = False
            if self._post.sink is None:
                self.announce(await store.insist(ledger.settle_all, self._session))
                continue
            only = self._turn_ended is not None
            if parcel := await store.insist(ledger.take, self._session, messages_only=only):
                self._has_work = True
                await self._hand_over(parcel)

    async def _hand_over(self, parcel: Parcel) -> None:
        if isinstance(parcel.content, Reply):
            self._turn_ended = self._post.tasks.spawn(self._end_turn(parcel, parcel.content))
            self._turn_ended.add_done_callback(self._task_done)
        elif parcel.suppressed:
            await self._settle(parcel, DeliveryStatus.SUPPRESSED)
        else:
            await self._send(parcel, parcel.content)

    async def _send(self, parcel: Parcel, row: MessageRow) -> None:
        sink, owed = self._post.sink, parcel.owed
        assert sink
        message = to_message(self._session_id, row, owed.route, redelivered=bool(owed.offered))
        try:
            platform_id = await bounded(lambda: sink.send(message), self._post.timeout_s)
        except NoAnswer:
            await self._settle(parcel, DeliveryStatus.UNCONFIRMED)
        except Exception as error:
            asked_s = error.after_s if isinstance(error, RetryLater) else None
            delay_s = None if asked_s is None else rules.retry_delay_s(owed.tries + 1, asked_s)
            if delay_s is None:
                self._log(f"sending {message.handle}", error)
                await self._settle(parcel, DeliveryStatus.FAILED)
            else:
                await self._post.store.insist(outbox.put_back, owed)
                with suppress(TimeoutError):  # A transfer ends the wait, as the route changes.
                    async with asyncio.timeout(delay_s):
                        await self._changes.until(lambda: self._paused)
        else:
            known_id = None if platform_id is None else str(platform_id)
            await self._settle(parcel, DeliveryStatus.SENT, known_id)

    async def _end_turn(self, parcel: Parcel, reply: Reply) -> None:
        sink = self._post.sink
        assert sink
        _in_turn_ended.set(self._turn_ended)
        try:
            await bounded(lambda: sink.turn_ended(reply, parcel.owed.route), self._post.timeout_s)
        except Exception as error:
            self._log("turn_ended", error)
        await self._settle(parcel, DeliveryStatus.SENT)

    async def _settle(
        self, parcel: Parcel, status: DeliveryStatus, platform_id: str | None = None
    ) -> None:
        store = self._post.store
        self.announce(await store.insist(ledger.settle, self._session, parcel, status, platform_id))

    def _log(self, what: str, error: Exception) -> None:
        # Not the exception's text, which may hold secrets.
        log.warning("session %r: %s failed with %s", self._session_id, what, type(error).__name__)
